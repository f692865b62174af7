"""What quantising did. A signal-to-noise ratio is in decibels, against the float model on the samples checked."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from armconv.api import Conversion
from armconv.data.agreement import Measure
from armconv.graph import Node
from armconv.quantizer.nesting import with_inner_nodes
from armconv.quantizer.ranges import Range
from armconv.quantizer.rewriting import Rewrite


@dataclass(frozen=True)
class LayerReport:
    """`snr` is that of the layer's output, so it includes the noise of all layers before. NaN if not measured.

    `bits` are those of its weights, which may be 8 in a layer that is not `quantized`. `weight_snr` is that of the
    weights themselves, where only they are quantised.
    """

    name: str
    kind: str
    quantized: bool
    weight_bytes: int
    snr: float
    bits: int = 32
    weight_snr: float = math.nan


@dataclass(frozen=True)
class QuantizationReport:
    """`kept_for_budget` names the layers that compute in float for the sake of the outputs, the noisiest first.

    `held_out` of the `samples` served only to check the result. If none did, it was checked on the others.
    `answers` says how many of the float model's top classes, boxes or masks were kept there.
    """

    conversion: Conversion
    samples: int
    weight_bytes_before: int
    weight_bytes_after: int
    layers: Sequence[LayerReport]
    output_snr: Mapping[str, float]
    kept_for_budget: Sequence[str]
    ranges: Mapping[str, Range]
    warnings: Sequence[str]
    held_out: int = 0
    answers: Sequence[Measure] = ()


def layer_report(node: Node, rewrite: Rewrite, snr: float) -> LayerReport:
    placement = rewrite.placement
    quantized = node in placement.integer or not placement.weighted.isdisjoint(with_inner_nodes(node))
    size = weight_bytes(part for outer in rewrite.replacements[node] for part in with_inner_nodes(outer))
    return LayerReport(
        node.name, node.layer.kind, quantized, size, snr, 8 if quantized or node in rewrite.shrunk else 32
    )


def weight_bytes(nodes: Iterable[Node]) -> int:
    return sum({id(x.data): x.data.nbytes for node in nodes for x in node.inputs if x.data is not None}.values())
