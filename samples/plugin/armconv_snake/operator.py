"""Reads the ONNX operator com.example.Snake. The keyword parameters are its attributes."""

from armconv.graph import Tensor
from armconv.layers import Builder
from armconv.parsers.onnx.registry import onnx_op
from armconv_snake.layer import Snake


@onnx_op("Snake", domain="com.example")
def import_snake(g: Builder, x: Tensor, *, frequency: float = 1.0) -> Tensor:
    return g.add(Snake(float(frequency)), x)
