"""Seeded random inputs, for when a user gives none."""

from collections.abc import Mapping

import numpy as np

from armconv.errors import InputError
from armconv.graph import Array, TensorType


def random_inputs(types: Mapping[str, TensorType], seed: int = 0) -> dict[str, Array]:
    for name, type in types.items():
        if not type.is_static:
            raise InputError(f"input {name!r} is {type}; give a file with -i, or its shape with --input-shape")
    rng = np.random.default_rng(seed)
    return {name: np.asarray(_random(rng, type), type.dtype) for name, type in types.items()}


def _random(rng: "np.random.Generator", type: TensorType) -> Array:
    if type.dtype.kind == "f":
        return rng.standard_normal(type.static_shape)
    if type.quant or type.dtype == np.uint8:
        limits = np.iinfo(type.dtype)
        return rng.integers(limits.min, limits.max, type.static_shape, endpoint=True)
    return rng.integers(0, 2, type.static_shape)  # Such inputs are indices or masks, for which 0 and 1 are valid.
