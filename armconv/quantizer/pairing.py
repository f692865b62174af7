"""Weights that AVX2 multiplies fastest.

It adds the products of four weights in 16 bits: of each eight along the input channels, those at 0, 1, 4 and 5, and
the other four. Nothing overflows if the weights of one sign among them add up to at most 128.
"""

import numpy as np

from armconv.graph import Array

_MOST_TOTAL = 128
_AIMED_TOTAL = 125  # Rounding adds to it.
LARGEST_ANYWHERE = _MOST_TOTAL // 2
"""Weights up to this size are safe two at a time, in any order."""


def has_known_fours(weights: Array) -> bool:
    """Otherwise they depend on how the runtime joins the positions of a window."""
    return bool(weights.shape[-1] % 8 == 0 or weights[0].size == weights.shape[-1])


def least_scales(weights: Array) -> Array:
    """For each filter, one at which its fours are small enough."""
    largest: Array = _totals(_in_fours(weights)).reshape(len(weights), -1).max(1)
    return largest / _AIMED_TOTAL


def with_small_fours(steps: Array) -> Array:
    """Shrink the few that rounding has made too large."""
    fours = _in_fours(steps.astype(np.int16))
    shrunk = np.sign(fours) * (np.abs(fours) * _MOST_TOTAL // _totals(fours).clip(_MOST_TOTAL))
    return np.ascontiguousarray(shrunk.reshape(*steps.shape[:-1], -1)[..., : steps.shape[-1]], steps.dtype)


def _in_fours(weights: Array) -> Array:
    """The last axis and the third from last run through a four."""
    padded = np.pad(weights, [(0, 0)] * (weights.ndim - 1) + [(0, -weights.shape[-1] % 8)])
    return padded.reshape(len(weights), -1, 2, 2, 2)


def _totals(fours: Array) -> Array:
    """For each weight, the total size of those in its four that have its sign."""
    above, below = (part[..., :1, :, :] + part[..., 1:, :, :] for part in (fours.clip(0), (-fours).clip(0)))
    return np.asarray(np.where(fours > 0, above[..., :1] + above[..., 1:], below[..., :1] + below[..., 1:]))
