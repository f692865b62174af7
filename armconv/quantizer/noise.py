"""How far the integer graph's tensors lie from the float graph's."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from armconv.compare import real_values
from armconv.graph import Array, Tensor
from armconv.quantizer.calibration import Probe
from armconv.quantizer.rewriting import Rewrite
from armconv.quantizer.samples import Sample


class _Powers:
    def __init__(self) -> None:
        self.signal = self.noise = 0.0

    def add(self, expected: Array, got: Array) -> None:
        if expected.shape != got.shape:  # The values decide the shape, as with a list of detections.
            self.noise = math.nan
            return
        counted = np.isfinite(expected) | (expected != got)  # A mask's infinities are neither signal nor noise.
        truth = expected[counted].astype(np.float64)
        errors = got[counted] - truth
        self.signal += float(truth @ truth)
        self.noise += float(errors @ errors)

    @property
    def decibels(self) -> float:
        with np.errstate(all="ignore"):
            return math.inf if self.noise == 0 else float(10 * np.log10(self.signal / self.noise))


def measure(
    rewrite: Rewrite, tensors: Sequence[Tensor], samples: Iterable[Sample], threads: int | None
) -> tuple[dict[Tensor, float], dict[str, float]]:
    """The signal-to-noise ratios of these tensors of the float graph, and of the outputs. NaN if there is none."""
    source, graph = rewrite.placement.graph, rewrite.graph
    ports = {name: (y, graph.outputs[name]) for name, y in source.outputs.items() if name not in source.states}
    powers = {pair: _Powers() for pair in (*((x, rewrite.results[x]) for x in tensors), *ports.values())}
    floats = Probe(source, dict.fromkeys(old for old, _ in powers), threads)
    integers = Probe(graph, dict.fromkeys(new for _, new in powers), threads)
    for sample in samples:
        expected, got = floats(sample), integers(rewrite.inputs_for(sample))
        for (old, new), power in powers.items():
            truth = expected[old]
            if new.quant and old in rewrite.placement.saturable:
                limits = np.iinfo(new.dtype)
                truth = truth.clip(*real_values(np.array([limits.min, limits.max], new.dtype), new.quant))
            power.add(truth, real_values(got[new], new.quant))
    layers = {x: powers[x, rewrite.results[x]].decibels for x in tensors}
    return layers, {name: powers[pair].decibels for name, pair in ports.items()}
