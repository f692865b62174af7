"""Choose the integers of each layer's weights and bias, once for all the placements that are tried."""

import math

import numpy as np

from armconv.graph import FLOAT32, Array, Node, Tensor
from armconv.quantizer import pairing
from armconv.quantizer.calibration import Statistics
from armconv.quantizer.filters import filter_scales, nearest_filters, without_gains
from armconv.quantizer.ranges import STEPS
from armconv.quantizer.settings import Settings

_LARGEST_WEIGHT = 127
_FEWEST_QUICK_CHANNELS = 16
_LARGEST_SUM = 2**30  # Half of what int32 holds, as rounding may enlarge the weights.


class Rounder:
    def __init__(self, statistics: Statistics, settings: Settings) -> None:
        self._statistics, self._settings = statistics, settings
        self._integers: dict[tuple[Tensor, bytes], Array] = {}
        self._shifts: dict[tuple[Node, bytes], Array] = {}

    @property
    def gains(self) -> dict[Tensor, Array]:
        return self._statistics.gains

    def nearest(self, weights: Tensor) -> tuple[Array, Array]:
        """Symmetric int8, and a scale for each output channel."""
        reals = np.asarray(weights.data)
        scales = filter_scales(reals, _LARGEST_WEIGHT)
        if (key := (weights, scales.tobytes())) not in self._integers:
            self._integers[key] = nearest_filters(reals, scales, _LARGEST_WEIGHT)
        return self._integers[key], scales

    def calibrated(self, node: Node, step: float | None) -> tuple[Array, Array, Array]:
        """The same and the real bias, for the layer's input with its gains. In its `step`s, the sums fit 32 bits.

        Without a step, the layer computes in float, and its input has no gains.
        """
        (x, weights, bias), inputs = node.inputs, self._statistics.inputs[node]
        reals, offsets = np.asarray(weights.data), np.asarray(bias.data, np.float64)
        ones = np.ones(reals.shape[-1] * inputs.groups, FLOAT32)
        gains = self.gains.get(x, ones) if step else ones
        aims, corrects = without_gains(reals, gains), self._settings.bias_correction
        is_quick = bool(step) and reals.shape[-1] >= _FEWEST_QUICK_CHANNELS and not self._settings.portable
        has_fours = is_quick and pairing.has_known_fours(aims)
        largest = pairing.LARGEST_ANYWHERE if is_quick and not has_fours else _LARGEST_WEIGHT
        largest_sums = STEPS * np.abs(aims).reshape(len(aims), -1).sum(1, np.float64) + np.abs(offsets) / (
            step or math.inf
        )
        least_scales = np.maximum(largest_sums / _LARGEST_SUM, pairing.least_scales(aims) if has_fours else 0)
        scales = filter_scales(aims, largest, least_scales)
        if (key := (weights, scales.tobytes())) not in self._integers:
            is_shared = len(weights.uses) > 1
            steps = (
                nearest_filters(aims, scales, largest)
                if is_shared
                else inputs.rounded(aims, scales, largest, gains, is_centered=corrects)
            )
            self._integers[key] = pairing.with_small_fours(steps) if has_fours else steps
        integers = self._integers[key]
        if corrects and (node, key[1]) not in self._shifts:
            errors = without_gains((integers.T * scales).T - aims, 1 / gains)
            self._shifts[node, key[1]] = inputs.shift(errors)
        return integers, scales, offsets - self._shifts.get((node, key[1]), 0)
