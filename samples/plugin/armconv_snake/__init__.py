"""An armconv plug-in for the Snake activation: a layer with its ONNX operator, a pass and a backend."""
