"""Convert ONNX, TFLite and Caffe models to one deployable file, and run it on the CPU."""

from armconv.errors import Error, InputError, ModelError, UnsupportedError

__all__ = ["Error", "InputError", "ModelError", "UnsupportedError"]
