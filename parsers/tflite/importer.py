"""Walks a model's operators and hands each to its handler."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import numpy as np

from armconv.errors import ModelError, UnsupportedError, located
from armconv.graph import FLOAT32, Graph, Origin, Tensor, TensorType
from armconv.layers import Builder, Reinterpret
from armconv.parsers.request import Refusals, Request, UnsupportedOperatorsError
from armconv.parsers.tflite.model import Operator, SourceTensor, Subgraph
from armconv.parsers.tflite.reader import read_model
from armconv.parsers.tflite.registry import handler_for

NESTING_LIMIT = 16

Call: TypeAlias = Callable[[Builder, int, Sequence[Tensor]], list[Tensor]]
"""Applies the subgraph of that index to inputs."""


def parse(request: Request) -> Graph:
    subgraphs = read_model(request.path)
    main, g = subgraphs[0], Builder()
    by_name = {tensor.name: tensor for tensor in main.tensors}
    outputs = [by_name[name] for name in request.output_names([y.name for y in main.outputs], by_name)]
    types = request.input_types({x.name: x.type for x in main.inputs})
    frame = _Frame(g, subgraphs, depth=0)
    for x in main.inputs:
        frame.assign(x, g.input(x.name, types[x.name]))
    frame.run(_needed(main, outputs))
    for tensor in (*main.inputs, *outputs):
        if tensor.problem:
            raise UnsupportedError(f"{tensor.name!r}: {tensor.problem} are not implemented")
    results = {y.name: frame.read(y) for y in outputs}
    return g.finish(results | {name: frame.read(variable) for name, variable in frame.variables.items()})


def _needed(subgraph: Subgraph, outputs: Iterable[SourceTensor]) -> list[Operator]:
    """The operators that `outputs` depend on, in this run or through a variable in the next."""
    writers = defaultdict(list)
    for op in subgraph.operators:
        for tensor in op.written:
            writers[tensor].append(op)
    needed, pending = set(), list(outputs)
    while pending:
        for op in writers.pop(pending.pop(), ()):
            if op not in needed:
                needed.add(op)
                pending.extend(filter(None, op.inputs))
    return [op for op in subgraph.operators if op in needed]


class _Frame:
    """One application of a subgraph: what each of its tensors currently holds."""

    def __init__(self, g: Builder, subgraphs: Sequence[Subgraph], depth: int) -> None:
        self.g = g
        self.subgraphs = subgraphs
        self.depth = depth
        self.values: dict[SourceTensor, Tensor] = {}
        self.variables: dict[str, SourceTensor] = {}

    def assign(self, source: SourceTensor, value: Tensor) -> None:
        self.values[source] = value
        if not self.depth and not source.is_variable:
            self.g.label(value, Origin(source.name))

    def read(self, source: SourceTensor) -> Tensor:
        if source not in self.values:
            with located(f"tensor {source.name!r}"):
                self.assign(source, self._stored(source))
        return self.values[source]

    def _stored(self, source: SourceTensor) -> Tensor:
        if not source.load:
            raise ModelError("it is read, but is no input, has no data, and no earlier operator writes it")
        if not source.is_variable:
            return self.g.constant(source.load(), quant=source.type.quant)
        if self.depth:
            raise UnsupportedError("a variable inside a branch or loop")
        name = f"{source.name} (state)"
        self.variables[name], self.g.states[name] = source, source.load()
        return self.g.input(name, source.type)

    def run(self, operators: Iterable[Operator]) -> None:
        """Import the operators. What follows a refused one is still checked by name, so one error lists all."""
        refusals, lost = Refusals(), set[SourceTensor | None]()
        for op in operators:
            try:
                handler_for(op)
                if lost.isdisjoint(op.inputs):
                    self._apply(op)
                    continue
            except UnsupportedOperatorsError as inner:
                for what, names in inner.nodes.items():
                    refusals.nodes[what] += names
            except UnsupportedError as cause:
                refusals.add(f"{op.code} ({cause})" if str(cause) else op.code, op.name)
            except ModelError as error:
                raise type(error)(f"node {op.name!r} ({op.code}): {error}") from error
            lost.update(op.written)
        refusals.raise_if_any()

    def _apply(self, op: Operator) -> None:
        g, handler = self.g, handler_for(op)
        g.sources = (op.name,)
        output = op.written[0].type
        inputs = [x and self.read(x) for x in op.inputs]
        if handler.moves_data:
            inputs = [x and _reinterpreted(g, x, output) for x in inputs]
        else:
            inputs = [g.cast(x, FLOAT32) if x and x.dtype == np.float16 else x for x in inputs]
        results = handler(g, op, inputs, output=output, op=op, call=self._call)
        if len(results) != len(op.written):
            raise ModelError(f"it has {len(op.written)} outputs and states, but yields {len(results)}")
        for source, result in zip(op.written, results, strict=True):
            self.assign(source, _as_declared(g, result, source.type))

    def _call(self, g: Builder, index: int, inputs: Sequence[Tensor]) -> list[Tensor]:
        if not 0 < index < len(self.subgraphs):
            raise ModelError(f"there is no subgraph {index} to call")
        if self.depth >= NESTING_LIMIT:
            raise ModelError(f"subgraphs nest deeper than the limit of {NESTING_LIMIT}, or call themselves")
        subgraph, frame, sources = self.subgraphs[index], _Frame(g, self.subgraphs, self.depth + 1), g.sources
        if len(inputs) != len(subgraph.inputs):
            raise ModelError(f"subgraph {index} takes {len(subgraph.inputs)} inputs, not {len(inputs)}")
        frame.values.update(zip(subgraph.inputs, inputs, strict=True))
        frame.run(_needed(subgraph, subgraph.outputs))
        g.sources = sources
        return [frame.read(y) for y in subgraph.outputs]


def _reinterpreted(g: Builder, x: Tensor, output: TensorType) -> Tensor:
    """LiteRT moves integers as they are, even where the scales on the two sides differ."""
    return g.add(Reinterpret(output.quant), x) if x.dtype == output.dtype and x.quant != output.quant else x


def _as_declared(g: Builder, result: Tensor, declared: TensorType) -> Tensor:
    """Shapes are inferred, since a file's may be stale; element types must agree."""
    if declared.dtype == np.float16 and result.dtype == FLOAT32:
        return g.cast(result, declared.dtype)
    if (result.dtype, result.quant) != (declared.dtype, declared.quant):
        raise ModelError(f"it yields {result.type}, but its output is declared as {declared}")
    return result
