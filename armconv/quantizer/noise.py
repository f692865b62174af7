"""How far the integer graph's tensors lie from the float graph's."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from armconv.data.agreement import Agreement, Measure
from armconv.data.answers import Question, real_outputs
from armconv.data.compare import real_values
from armconv.graph import FLOAT32, Array, Graph, Node, Tensor
from armconv.layers import DetectionOutput, DetectionPostProcess, NonMaxSuppression, NonZero, TopK
from armconv.quantizer.calibration import Probe
from armconv.quantizer.samples import Sample

_CHOOSERS = (DetectionOutput, DetectionPostProcess, NonMaxSuppression, NonZero, TopK)
_FEWEST_SCORES = 8
_SMALLEST_MASK = 9e3
_MOST_CHANGED, _TIES = 0.1, 1.5
_SAFE_FOR_VECTORS, _SAFE_FOR_SEQUENCES, _SAFE_FOR_MAPS = 20.0, 25.0, 30.0

Case: TypeAlias = tuple[Sample, Mapping[Tensor, Array]]
"""A sample, and what the float graph's tensors hold for it."""


class Rewritten(Protocol):
    """A quantised `graph`, in which `results` stand for the tensors of its float `source`."""

    source: Graph
    graph: Graph

    @property
    def results(self) -> Mapping[Tensor, Tensor]: ...

    @property
    def saturable(self) -> Collection[Tensor]: ...

    @property
    def gains(self) -> Mapping[Tensor, Array]:
        """By which the channels of a result are amplified, if it is quantised."""

    def inputs_for(self, sample: Sample) -> Sample: ...


class _Powers:
    """The signal is what varies. A bias that every sample has is none, nor is an offset that all its scores share."""

    def __init__(self) -> None:
        self.within = self.between = self.noise = 0.0
        self.items = 0
        self.mean: Array | None = None  # Of the items so far, as long as they have one shape.

    def add(self, expected: Array, got: Array) -> None:
        if expected.shape != got.shape:  # The values decide the shape, as with a list of detections.
            self.noise = math.nan
            return
        # Neither signal nor noise.
        is_mask = (expected == got) & (np.abs(expected) >= _SMALLEST_MASK)
        truth = np.where(is_mask, 0, expected).astype(np.float64)
        errors = (np.where(is_mask, 0, got) - truth).ravel()
        self.noise += float(errors @ errors)
        for item in np.atleast_2d(truth) if truth.size else ():
            self._add_signal((item - item.mean() if item.size >= _FEWEST_SCORES else item).ravel())

    def _add_signal(self, item: Array) -> None:
        """Welford's running variance."""
        self.items += 1
        self.within += float(item @ item)
        if self.items == 1:
            self.mean = item
        elif self.mean is not None and self.mean.shape == item.shape:
            step = item - self.mean
            self.mean = self.mean + step / self.items
            self.between += float(step @ (item - self.mean))
        else:
            self.mean, self.between = None, 0.0

    @property
    def decibels(self) -> float:
        with np.errstate(all="ignore"):
            return math.inf if self.noise == 0 else float(10 * np.log10((self.between or self.within) / self.noise))


class Comparison(NamedTuple):
    """The signal-to-noise ratios of some tensors and of the outputs, NaN if there is none, and the answers kept."""

    tensors: dict[Tensor, float]
    outputs: dict[str, float]
    answers: list[Measure]


class Judge:
    """Holds the quantised forms of a graph to it. `weighted` are the layers that may be quantised."""

    def __init__(
        self, graph: Graph, weighted: Collection[Node], questions: Sequence[Question], threads: int | None
    ) -> None:
        self._graph, self._threads = graph, threads
        self._questions = [question for question in questions if not question.is_guess]
        self._outputs = {name: y for name, y in graph.outputs.items() if name not in graph.states}
        self._names, self._tensors = _judged_tensors(graph, weighted)

    @property
    def safe_snr(self) -> float:
        """A best class outlasts more noise than a map of scores, where some always lie near a threshold."""
        judged = [*self._tensors, *(self._outputs[name] for name in self._names)]
        are_vectors = all(y.type.dims is not None and sum(size != 1 for size in y.shape[1:]) <= 1 for y in judged)
        has_maps = any(y.type.dims is not None and y.rank > 3 for y in judged)
        return _SAFE_FOR_VECTORS if are_vectors else _SAFE_FOR_MAPS if has_maps else _SAFE_FOR_SEQUENCES

    def cases(self, samples: Iterable[Sample]) -> Iterator[Case]:
        self._floats.network.reset()
        return ((sample, self._floats(sample)) for sample in samples)

    def verdict(self, rewrite: Rewritten, cases: Iterable[Case]) -> tuple[float, list[Measure]]:
        """The worst ratio that counts, and the measures by which answers were lost."""
        inner, outputs, answers = self._compared(rewrite, self._tensors, cases)
        ratios = [*inner.values(), *(outputs[name] for name in self._names)]
        return min(-math.inf if math.isnan(ratio) else ratio for ratio in ratios), list(filter(_is_lost, answers))

    def compare(self, rewrite: Rewritten, tensors: Sequence[Tensor], samples: Iterable[Sample]) -> Comparison:
        floats = self._probe(tensors)
        return self._compared(rewrite, tensors, ((sample, floats(sample)) for sample in samples))

    @cached_property
    def _floats(self) -> Probe:
        return self._probe(self._tensors)

    def _probe(self, tensors: Sequence[Tensor]) -> Probe:
        return Probe(self._graph, dict.fromkeys([*tensors, *self._outputs.values()]), self._threads)

    def _compared(self, rewrite: Rewritten, tensors: Sequence[Tensor], cases: Iterable[Case]) -> Comparison:
        ports = {name: (y, rewrite.graph.outputs[name]) for name, y in self._outputs.items()}
        powers = {pair: _Powers() for pair in (*((x, rewrite.results[x]) for x in tensors), *ports.values())}
        integers = Probe(rewrite.graph, dict.fromkeys(new for _, new in powers), self._threads)
        agreement = Agreement(self._questions)
        for sample, expected in cases:
            got = integers(rewrite.inputs_for(sample))
            for (old, new), power in powers.items():
                truth, gains = expected[old], rewrite.gains.get(old, 1) if new.quant else 1
                if new.quant and old in rewrite.saturable:
                    limits = np.iinfo(new.dtype)
                    low, high = real_values(np.array([limits.min, limits.max], new.dtype), new.quant)
                    truth = truth.clip(low / gains, high / gains)
                power.add(truth, real_values(got[new], new.quant) / gains)
            ours = real_outputs(rewrite.graph, {name: got[new] for name, (_, new) in ports.items()})
            agreement.add(ours, real_outputs(self._graph, {name: expected[old] for name, (old, _) in ports.items()}))
        layers = {x: powers[x, rewrite.results[x]].decibels for x in tensors}
        return Comparison(layers, {name: powers[pair].decibels for name, pair in ports.items()}, agreement.measures())


def _is_lost(measure: Measure) -> bool:
    """Answers near a tie change at any noise, so a few may."""
    if measure.share is None:
        return False
    changed = measure.share if measure.name == "boxes_added" else 1 - measure.share
    return changed * measure.total > _MOST_CHANGED * measure.total + _TIES


def _judged_tensors(graph: Graph, weighted: Collection[Node]) -> tuple[list[str], list[Tensor]]:
    """The outputs whose noise counts, and the tensors that stand in for the others.

    A list of detections or best classes changes its order and length at the slightest noise. Unless weights follow
    the choice, what is judged is what it is made from.
    """
    outputs = {name: y for name, y in graph.outputs.items() if name not in graph.states}
    chosen, sources = set[Tensor](), dict[Tensor, None]()
    for node in graph.nodes():
        if isinstance(node.layer, _CHOOSERS) or not chosen.isdisjoint(node.inputs):
            if node in weighted:
                return list(outputs), []
            chosen.update(node.outputs)
            sources.update({x: None for x in node.inputs if x.producer and x not in chosen and x.dtype == FLOAT32})
    return [name for name, y in outputs.items() if y not in chosen or not sources], list(sources)
