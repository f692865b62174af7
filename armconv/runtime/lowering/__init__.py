"""Lowering: from nodes with fixed shapes to a program.

A layer's rule, registered with `@lowers`, reads views, and either emits steps or makes its output a new view.
"""

from armconv.runtime.lowering import (  # noqa: F401
    detection,
    elementwise,
    indexing,
    linear,
    movement,
    quantized_elementwise,
    quantized_linear,
    quantized_reduction,
    reduction,
)
from armconv.runtime.lowering.driver import Lowered, deploy, lower
from armconv.runtime.lowering.rules import certain_obstacles, obstacle

__all__ = ["Lowered", "certain_obstacles", "deploy", "lower", "obstacle"]
