"""Arm NN's spatial layers have a data layout, and list their sizes width first."""

from typing import Any

from armconv.graph import Tensor
from armconv.layers import Builder
from armconv.layers.checks import require_rank
from armconv.serializer.armnn.enums import DataLayout


def channels_last(g: Builder, x: Tensor, descriptor: Any, rank: int = 4) -> Tensor:
    require_rank(x, rank)
    return g.channels_last(x, rank) if is_planar(descriptor.data_layout) else x


def in_layout(g: Builder, y: Tensor, descriptor: Any) -> Tensor:
    """The inverse of `channels_last`."""
    return g.channels_first(y) if is_planar(descriptor.data_layout) else y


def is_planar(layout: DataLayout) -> bool:
    return layout in (DataLayout.NCHW, DataLayout.NCDHW)


def per_axis(descriptor: Any, attribute: str, rank: int = 2) -> list[int]:
    return [getattr(descriptor, f"{attribute}_{axis}") for axis in "zyx"[-rank:]]


def pads(descriptor: Any, rank: int = 2) -> list[list[int]]:
    sides = ("front", "back"), ("top", "bottom"), ("left", "right")
    return [[getattr(descriptor, f"pad_{side}") for side in pair] for pair in sides[-rank:]]
