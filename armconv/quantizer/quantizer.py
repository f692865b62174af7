"""The steps of quantising one graph: calibrate, choose the float layers, rewrite and measure."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np

from armconv.data.agreement import Measure
from armconv.data.answers import Question
from armconv.errors import InputError, UnsupportedError
from armconv.graph import FLOAT32, Graph, Node, Tensor
from armconv.layers import (
    BlockDense,
    Dequantize,
    QuantizedWeighted,
    Reshape,
    Squeeze,
    Transpose,
    Unpack,
    Unsqueeze,
    Weighted,
)
from armconv.layers.movement import Movement
from armconv.quantizer.budget import Budget, Cost, Form
from armconv.quantizer.calibration import Statistics
from armconv.quantizer.for_tflite import fixed_ranges, with_tflite_rounding
from armconv.quantizer.nesting import all_nodes
from armconv.quantizer.noise import Judge
from armconv.quantizer.parts import Parts
from armconv.quantizer.placement import Placement, has_weights, with_separate_activations
from armconv.quantizer.ranges import Range
from armconv.quantizer.report import LayerReport, layer_report
from armconv.quantizer.rewriting import Rewrite
from armconv.quantizer.rounding import Rounder
from armconv.quantizer.samples import Samples
from armconv.quantizer.scales import choose_ranges, quantizations
from armconv.quantizer.settings import Settings

_LEAST_WASTE = 2.5
"""A range this many times as wide as that of a typical sample is better found in each run."""
_ROUNDING_WORK = 24
"""To round a sum takes about as long as this many multiplications, so short filters gain little from integers."""
_LAYOUT_LAYERS = (Transpose, Reshape, Squeeze, Unsqueeze)


class Quantized(NamedTuple):
    graph: Graph
    layers: list[LayerReport]
    output_snr: dict[str, float]
    ranges: dict[str, Range]
    answers: list[Measure]


class Quantizer:
    """`weighted` holds the layers that are to compute on integers, and `shrunk` those with only their weights so."""

    def __init__(
        self,
        graph: Graph,
        samples: Samples,
        settings: Settings,
        ranges: Mapping[str, Range],
        questions: Sequence[Question],
    ) -> None:
        require_float(all_nodes(graph))
        self.graph = with_separate_activations(graph, portable=settings.portable)
        self.parts = Parts(samples, settings.progress, is_sequence=bool(graph.states))
        self.settings, self.dtype = settings, np.dtype(settings.activations)
        nodes = list(all_nodes(self.graph))
        self.warnings: list[str] = []
        self.kept = {node for pattern in settings.keep_float for node in layers_named(nodes, pattern)}
        candidates = list(filter(has_weights, self.graph.nodes() if settings.portable else nodes))
        self.weighted = [node for node in candidates if node not in self.kept]
        if not candidates and any(map(has_weights, nodes)):
            raise UnsupportedError(
                "all the model's weights are inside branches or loops, where layers find their ranges as they run; "
                "write an .acnn file without --portable, or use --weights int8"
            )
        if not candidates:
            raise UnsupportedError(
                "the model has no convolution, dense layer or embedding whose weights can be quantised"
            )
        if not self.weighted:
            raise InputError("every layer with weights is kept in float, which leaves nothing to quantise")
        self.named, self.given_names = _named_tensors(self.graph), list(ranges)
        if unknown := [name for name in ranges if name not in self.named]:
            raise InputError(f"ranges are given for {unknown}, but the optimised model has no such tensors")
        self.given = {x: range for name, range in ranges.items() for x in self.named[name]}
        self.ranged_live: set[Tensor] = set()
        self.shrunk: list[Node] = []
        self.statistics = Statistics(self._placement(self.weighted), settings.threads)
        self.rounder = Rounder(self.statistics, settings)
        self.judge = Judge(self.graph, set(self.weighted), questions, settings.threads)
        self.measured: dict[Tensor, Range] = {}

    def calibrate(self) -> None:
        settings = self.settings
        self.warnings += self.statistics.find_gains(self.parts.for_calibrating("Calibrating"))
        self.statistics.count_values(self.parts.for_calibrating("Choosing ranges"))
        tensors = self.statistics.histograms
        self.measured = {x: self.statistics.range(x, settings.method, settings.percentile) for x in tensors}
        self.ranged_live = {
            x
            for x, histogram in tensors.items()
            if self.measured[x].width > _LEAST_WASTE * histogram.typical_width
            if x not in self.given and self.statistics.placement.can_range_live(x)
        }
        self.measured |= fixed_ranges(self.graph.nodes()) if settings.for_tflite else {}

    def meet_budget(self) -> list[str]:
        """Returns the names of the layers that compute in float for the sake of the outputs."""
        costs = {node: self._cost(node) for node in self.weighted}
        budget = Budget(costs, self._in_forms, self.judge, self.parts, self.settings)
        idle = budget.leave_out_idle(set(self.weighted).difference(self.graph.nodes()))
        if idle:
            self.warnings.append(
                f"{len(idle)} layers in branches or loops stay float, as no sample showed their effect"
            )
        kept = budget.exceptions()
        self.shrunk = [node for node, form in kept.items() if form == Form.SMALL_WEIGHTS]
        self.weighted = [node for node in self.weighted if node not in kept and node not in idle]
        if not self.weighted:
            self.warnings.append(
                "every layer computes in float, and only weights have 8 bits; --min-snr sets another budget"
            )
        return [node.name for node in kept]

    def finish(self) -> Quantized:
        placement = self._placement(self.weighted)
        ranges = choose_ranges(placement, self.measured, self.given, self.dtype)
        named = {name: ranges[x] for name, tensors in self.named.items() for x in tensors if x in ranges}
        if unused := [name for name in self.given_names if name not in named]:
            self.warnings.append(f"the ranges of {unused} are not used, since those tensors are not quantised")
        rewrite = self._rewrite(placement, self.shrunk)
        shown = [
            node
            for node in placement.nodes
            if node.outputs[0].dtype == FLOAT32 and node.outputs[0] in rewrite.results
            if node in placement.weighted or not isinstance(node.layer, Movement)
        ]
        samples = self.parts.for_checking("Measuring noise")
        ratios, outputs, answers = self.judge.compare(rewrite, [node.outputs[0] for node in shown], samples)
        layers = [layer_report(node, rewrite, ratios[node.outputs[0]]) for node in shown]
        reusable = {name: range for name, range in named.items() if range.low < range.high}
        graph = with_tflite_rounding(rewrite.graph) if self.settings.for_tflite else rewrite.graph
        return Quantized(graph, layers, outputs, reusable, answers)

    def _placement(self, weighted: Collection[Node]) -> Placement:
        def floats(ports: Mapping[str, Tensor], wanted: bool) -> list[Tensor]:
            return [x for name, x in ports.items() if wanted and x.dtype == FLOAT32 and name not in self.graph.states]

        inputs = floats(self.graph.inputs, self.settings.integer_inputs)
        outputs = floats(self.graph.outputs, self.settings.integer_outputs)
        return Placement(
            self.graph,
            weighted,
            self.kept,
            inputs,
            outputs,
            portable=self.settings.portable,
            ranged_live=self.ranged_live,
            for_tflite=self.settings.for_tflite,
            full_integer=self.settings.full_integer,
        )

    def _in_forms(self, forms: Mapping[Node, Form]) -> Rewrite:
        integer, shrunk = (
            [node for node in forms if forms[node] == form] for form in (Form.INTEGER, Form.SMALL_WEIGHTS)
        )
        return self._rewrite(self._placement(integer), shrunk)

    def _rewrite(self, placement: Placement, shrunk: Collection[Node]) -> Rewrite:
        ranges = choose_ranges(placement, self.measured, self.given, self.dtype)
        return Rewrite(placement, shrunk, quantizations(ranges, self.dtype), self.dtype, self.rounder)

    def _cost(self, node: Node) -> Cost:
        """The work is known only where the layer's inputs were seen."""
        weights, is_seen = (
            np.asarray(node.inputs[isinstance(node.layer, Weighted)].data),
            node in self.statistics.inputs,
        )
        cells = self.statistics.inputs[node].cells if is_seen else 0
        spared = cells * max(weights.size - len(weights) * _ROUNDING_WORK, weights.size / 4)
        can_shrink = is_seen and len(node.inputs[1].uses) == 1 and not self.settings.portable
        return Cost(
            cells * weights.size, spared, weights.size, list(Form) if can_shrink else [Form.INTEGER, Form.FLOAT]
        )


def require_float(nodes: Iterable[Node]) -> None:
    if any(isinstance(node.layer, QuantizedWeighted | Dequantize | BlockDense | Unpack) for node in nodes):
        raise InputError("the model is quantised already; convert it, or quantise its float original")


def layers_named(nodes: Sequence[Node], pattern: str) -> list[Node]:
    def names(node: Node) -> list[str]:
        return [node.name, *node.sources, *(origin.name for y in node.outputs for origin in y.origins)]

    exact = [node for node in nodes if pattern in names(node)]
    if found := exact or [node for node in nodes if any(fnmatchcase(name, pattern) for name in names(node))]:
        return found
    raise InputError(f"the model has no layer {pattern!r} to keep in float; `armconv inspect` lists its layers")


def _named_tensors(graph: Graph) -> dict[str, list[Tensor]]:
    """Each of the source's names, with its tensor in every layout that the graph has."""
    names = {x: [name] for name, x in graph.inputs.items()}
    for node in graph.nodes():
        inherited = names.get(node.inputs[0], []) if isinstance(node.layer, _LAYOUT_LAYERS) else []
        for y in node.outputs:
            names[y] = [*inherited, *(origin.name for origin in y.origins), *y.output_names]
    tensors: dict[str, list[Tensor]] = {}
    for x, aliases in names.items():
        for name in aliases:
            tensors.setdefault(name, []).append(x)
    return tensors
