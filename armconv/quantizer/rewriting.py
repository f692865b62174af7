"""Build the integer graph that a placement describes."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from armconv.graph import FLOAT32, INT32, Array, DType, Graph, Node, Quantization, Tensor, verify
from armconv.layers import (
    Binary,
    Builder,
    Dequantize,
    DynamicQuantize,
    Lookup,
    Pad,
    Pool,
    Quantize,
    QuantizedAveragePool,
    QuantizedBinary,
    QuantizedMean,
    QuantizedWeighted,
    Reduce,
    Requantization,
    ShapeOf,
    Weighted,
)
from armconv.quantizer.channels import operands
from armconv.quantizer.for_tflite import between_conversions, has_tflite_form
from armconv.quantizer.nesting import replaced_inside
from armconv.quantizer.placement import Placement
from armconv.quantizer.rounding import Rounder
from armconv.quantizer.samples import Sample
from armconv.quantizer.scales import through_curve


class Rewrite:
    """`graph` is the result, in which `results` and `replacements` stand for the float graph's tensors and nodes."""

    def __init__(
        self,
        placement: Placement,
        shrunk: Collection[Node],
        quants: Mapping[Tensor, Quantization],
        dtype: DType,
        rounder: Rounder,
    ) -> None:
        """The `shrunk` layers compute in float, on weights that are stored in 8 bits."""
        self.shrunk = shrunk
        self.placement, self.quants, self.dtype, self.rounder = placement, quants, dtype, rounder
        self.gains = rounder.gains
        self.g = g = Builder()
        self.results: dict[Tensor, Tensor] = {}
        self.replacements: dict[Node, list[Node]] = {}
        self._converted: dict[Tensor, Tensor] = {}
        self._live: dict[Tensor, tuple[Tensor, ...]] = {}
        self._weights: dict[tuple[Builder, int, Quantization], Tensor] = {}
        self.source = source = placement.graph
        self.saturable = placement.saturable
        g.states = dict(source.states)
        for name, x in source.inputs.items():
            type = replace(x.type, dtype=dtype, quant=quants[x]) if x in placement.integer_inputs else x.type
            self._record(x, g.input(name, type))
        for node in placement.nodes:
            g.sources, first = node.sources, len(g.nodes)
            for y, result in zip(node.outputs, self._rewritten(node), strict=False):
                self._record(y, result)
            self.replacements[node] = g.nodes[first:]
        outputs = {}
        for name, y in source.outputs.items():
            g.sources = y.producer.sources if y.producer else ()
            is_integer = y in placement.integer_outputs and name not in source.states
            outputs[name] = self._integers(y) if is_integer else self._reals(y)
        self.graph: Graph = g.finish(outputs)
        verify(self.graph)

    def inputs_for(self, sample: Sample) -> Sample:
        """The float graph's inputs as this graph takes them."""
        inputs, integer = self.placement.graph.inputs, self.placement.integer_inputs
        return {
            name: Quantize(self.dtype, self.quants[inputs[name]]).evaluate(x) if inputs[name] in integer else x
            for name, x in sample.items()
        }

    def _record(self, old: Tensor, new: Tensor) -> None:
        self.results[old] = new
        if not (new.quant and (old in self.saturable or old in self.gains)):  # Or it no longer equals the source's.
            self.g.label(new, *old.origins)

    def _result(self, x: Tensor) -> Tensor:
        if x not in self.results:
            self.results[x] = self.g.constant(np.asarray(x.data), quant=x.quant)
        return self.results[x]

    def _integers(self, x: Tensor) -> Tensor:
        if (result := self._result(x)).quant:
            return result
        if x not in self._converted:
            self._converted[x] = self.g.add(Quantize(self.dtype, self.quants[x]), self._amplified(x))
        return self._converted[x]

    def _amplified(self, x: Tensor) -> Tensor:
        return self.g.binary("mul", self._result(x), self.gains[x]) if x in self.gains else self._result(x)

    def _reals(self, x: Tensor) -> Tensor:
        if (result := self._result(x)).dtype == x.dtype:
            return result
        if x not in self._converted:
            reals = self.g.add(Dequantize(), result)
            self._converted[x] = self.g.binary("mul", reals, 1 / self.gains[x]) if x in self.gains else reals
        return self._converted[x]

    def _rewritten(self, node: Node) -> tuple[Tensor, ...]:
        """Nothing for a layer in the middle of a table."""
        if isinstance(node.layer, ShapeOf):
            (x,) = node.inputs
            return (self.g.add(node.layer, self._result(self.placement.curves.get(x, (x, []))[0])),)
        if node in self.placement.weighted:
            if isinstance(node.layer, Weighted):
                return (self._weighted(node),)
            return (self._embedding(self.g, node, self._reals(node.inputs[1])),)
        if node in self.shrunk:
            integers, scales, bias = self.rounder.calibrated(node, None)
            weights = self.g.add(Dequantize(), self._filters(self.g, integers, scales))
            return (self.g.add(node.layer, self._reals(node.inputs[0]), weights, self.g.constant(bias, FLOAT32)),)
        if node not in self.placement.integer:
            return self.g.add_many(replaced_inside(node.layer, self._nested, {}), *map(self._reals, node.inputs))
        if node.output in self.placement.curves:
            return (self._table(node.output),) if node.output in self.quants else ()
        return (self._on_integers(node),)

    def _on_integers(self, node: Node) -> Tensor:
        g, quant = self.g, self.quants[node.output]
        parts = [self._integers(x) for x in operands(node)]
        controls = [self._reals(x) for x in node.inputs[len(parts) :]]
        if has_tflite_form(node):
            return between_conversions(g, node.layer, parts, controls, Quantize(self.dtype, quant))
        match node.layer:
            case Binary(op="add" | "sub" | "mul" as op):
                return g.add(QuantizedBinary(op, Requantization(self.dtype, quant, "half_even")), *parts)
            case Reduce(op="mean", axes=axes):
                return g.add(QuantizedMean(axes, Requantization(self.dtype, quant, "double")), *parts)
            case Pool(op="average", window=window, count_padding=count_padding):
                if count_padding and np.any(window.pads):
                    parts = [g.pad(parts[0], [(0, 0), *window.pads, (0, 0)], quant.zero_point)]
                    window = replace(window, pads=((0, 0),) * window.rank)
                return g.add(QuantizedAveragePool(window), *parts)
            case Pad():
                controls[-1] = g.like(quant.zero_point, parts[0])
        return g.add(node.layer, *parts, *controls)

    def _table(self, y: Tensor) -> Tensor:
        x, quant = self._integers(self.placement.curves[y][0]), self.quants[y]
        keys = Lookup.keys(self.dtype)
        reals = Dequantize().evaluate_typed([x.type], [keys])
        table = Quantize(self.dtype, quant).evaluate(through_curve(self.placement, y, reals))
        if x.quant == quant and np.array_equal(table, keys):
            return x
        return self.g.add(Lookup(), x, self.g.constant(table, quant=quant))

    def _weighted(self, node: Node) -> Tensor:
        g, layer, source = self.g, node.layer_as(Weighted), node.inputs[0]
        if source in self.placement.ranged_live:
            if source not in self._live:
                self._live[source] = g.add_many(DynamicQuantize(), self._amplified(source))
            (x, *live), (integers, scales, bias) = self._live[source], self.rounder.calibrated(node, math.inf)
            weights = self._filters(g, integers, scales)
            return g.add(QuantizedWeighted(layer, "float"), x, weights, g.constant(bias, FLOAT32), *live)
        x, step = self._integers(source), self.quants[source].scale
        integers, scales, bias = self.rounder.calibrated(node, step)
        bias = np.rint(bias / step / scales)
        if output := self._requantization(node):
            weights = self._filters(g, integers, scales * self.gains.get(node.output, 1))
            return g.add(QuantizedWeighted(replace(layer, activations=()), output), x, weights, g.constant(bias, INT32))
        return g.add(QuantizedWeighted(layer, "float"), x, self._filters(g, integers, scales), g.constant(bias, INT32))

    def _requantization(self, node: Node) -> Requantization | None:
        """How the layer's sums become its integers, if its activations are one clamp for all channels."""
        activations, y = node.layer_as(Weighted).activations, node.output
        if self.placement.gives_floats(node) or any(activation.op != "clip" for activation in activations):
            return None
        outputs = []
        for gain in (np.min(self.gains.get(y, 1)), np.max(self.gains.get(y, 1))):
            output = Requantization(self.dtype, self.quants[y], "half_even")
            for clip in activations:
                output = output.clipped(clip.alpha * gain, clip.beta * gain)
            outputs.append(output)
        return outputs[0] if outputs[0] == outputs[1] else None

    def _nested(self, g: Builder, node: Node, inputs: list[Tensor]) -> Tensor | None:
        """No probe sees into branches and loops, so a layer there finds the range of its input as it runs."""
        if node not in self.placement.weighted:
            return None
        if not isinstance(node.layer, Weighted):
            return self._embedding(g, node, inputs[1])
        x, *live = g.add_many(DynamicQuantize(), inputs[0])
        weights = self._filters(g, *self.rounder.nearest(node.inputs[1]))
        return g.add(QuantizedWeighted(node.layer, "float"), x, weights, inputs[2], *live)

    def _embedding(self, g: Builder, node: Node, indices: Tensor) -> Tensor:
        """Only the rows that a run picks are unpacked, each by its own scale."""
        integers, scales = self.rounder.nearest(node.inputs[0])
        rows = g.cast(g.add(node.layer, g.constant(integers), indices), FLOAT32)
        return g.binary("mul", rows, g.gather(g.constant(scales[:, None]), indices))

    def _filters(self, g: Builder, integers: Array, scales: Array) -> Tensor:
        """Layers that share weights still do."""
        quant = Quantization.of(scales, 0, axis=0)
        return self._weights.setdefault((g, id(integers), quant), g.constant(integers, quant=quant))
