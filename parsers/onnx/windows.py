"""The attributes that convolutions and pools share."""

from typing import Literal, TypeAlias

from armconv.errors import ShapeError, UnsupportedError
from armconv.graph import Tensor
from armconv.graph.shapes import is_static
from armconv.layers import Window
from armconv.layers.window import Padding
from armconv.parsers.onnx.registry import Ints

AutoPad: TypeAlias = Literal["NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"]

_SAME: dict[str, Padding] = {"SAME_UPPER": "same_upper", "SAME_LOWER": "same_lower"}


def window_of(
    kernel: Ints, strides: Ints, dilations: Ints, pads: Ints, auto_pad: AutoPad, ceil_mode: bool = False
) -> Window:
    """The window that ONNX's attributes describe; an empty tuple stands for the default."""
    rank = len(kernel)
    if len(pads) not in (0, 2 * rank):
        raise ShapeError(f"pads {list(pads)} do not suit a kernel of {rank} axes")
    if any(pads) and auto_pad not in ("NOTSET", ""):
        raise ShapeError(f"pads {list(pads)} contradict auto_pad {auto_pad}")
    pairs = list(zip(pads[:rank], pads[rank:], strict=True))
    return Window.of(
        kernel, strides, dilations, pairs, _SAME.get(auto_pad, "explicit"), "ceil" if ceil_mode else "floor"
    )


def kernel_of(weights: Tensor, kernel_shape: Ints) -> Ints:
    """The declared kernel, or else that of weights in ONNX's layout."""
    kernel = kernel_shape or weights.shape[2:]
    if not is_static(kernel):
        raise UnsupportedError("a kernel whose size is computed at run time")
    return kernel
