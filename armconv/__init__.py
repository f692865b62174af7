"""Convert ONNX, TFLite and Caffe models to one deployable file, and run it on the CPU."""

from armconv.api import Conversion, convert, load
from armconv.errors import Error, InputError, ModelError, UnsupportedError
from armconv.runtime import Network, TensorInfo

__all__ = [
    "Conversion",
    "Error",
    "InputError",
    "ModelError",
    "Network",
    "TensorInfo",
    "UnsupportedError",
    "convert",
    "load",
]
