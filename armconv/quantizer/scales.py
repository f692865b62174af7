"""Turn the ranges of single tensors into the quantisation of every tensor in a placement."""

from collections.abc import Mapping

import numpy as np

from armconv.graph import Array, DType, Quantization, Tensor
from armconv.layers import Quantize
from armconv.layers.interpreter import run_nodes
from armconv.quantizer.placement import Placement
from armconv.quantizer.ranges import Range

_CURVE_POINTS = 4096


def choose_ranges(
    placement: Placement, measured: Mapping[Tensor, Range], given: Mapping[Tensor, Range], dtype: DType
) -> dict[Tensor, Range]:
    """A range that is `given` for one tensor holds for all that share its scale."""

    def own(x: Tensor) -> Range:
        return measured[x] if x.data is None else Range(float(x.data.min()), float(x.data.max()))

    chosen: dict[Tensor, Range] = {}
    for group in reversed(placement.groups.values()):  # A table's output comes before its input.
        if group[0] in chosen:
            continue
        needs = [given[x] for x in group if x in given] or [
            _sloping_part(placement, x, own(x), chosen, dtype) if x in placement.saturable else own(x)
            for x in group
            if x not in placement.saturable or placement.tabulated.get(x, group)[0] not in group
        ]
        chosen.update(dict.fromkeys(group, Range.covering(needs)))
    return chosen


def quantizations(ranges: Mapping[Tensor, Range], dtype: DType) -> dict[Tensor, Quantization]:
    return {x: range.quantization(dtype) for x, range in ranges.items()}


def through_curve(placement: Placement, y: Tensor, values: Array) -> Array:
    """What the table that gives `y` makes of these real values."""
    x, steps = placement.curves[y]
    return run_nodes(steps, {x: values}, [y])[0].ravel()


def _sloping_part(placement: Placement, x: Tensor, whole: Range, chosen: Mapping[Tensor, Range], dtype: DType) -> Range:
    """The range of a table's input without the ends where its output no longer changes, such as a sigmoid's tails."""
    (y,) = placement.tabulated[x]
    if y not in chosen:
        return whole
    values = np.linspace(*whole, _CURVE_POINTS, dtype=np.float32)
    steps = Quantize(dtype, chosen[y].quantization(dtype)).evaluate(through_curve(placement, y, values))
    (changes,) = np.diff(steps).nonzero()
    if not changes.size:
        return whole
    low, high = float(values[changes[0]]), float(values[changes[-1] + 1])
    margin = (high - low) / 64  # So that the outermost integers still reach the flat parts.
    return Range(max(whole.low, low - margin), min(whole.high, high + margin))
