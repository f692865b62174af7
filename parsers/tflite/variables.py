"""Resource variables, restated as the variable tensors that recurrent operators use."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from armconv.errors import ModelError, UnsupportedError
from armconv.graph import Tensor
from armconv.layers import Builder
from armconv.parsers.tflite.model import Operator, SourceTensor, Subgraph
from armconv.parsers.tflite.registry import tflite_op
from armconv.parsers.tflite.storage import initial_value

Key: TypeAlias = tuple[object, object]


def with_variable_tensors(main: Subgraph, subgraphs: Sequence[Subgraph]) -> Subgraph:
    """`main`, with each READ_VARIABLE a copy from a variable tensor, and each ASSIGN_VARIABLE a copy to one."""
    initial: dict[Key, SourceTensor] = {}
    for op in main.operators:
        if op.code == "CALL_ONCE":
            if not 0 < (index := op.options.get("init_subgraph_index", 0)) < len(subgraphs):
                raise ModelError(f"there is no subgraph {index} for CALL_ONCE to run")
            initial |= {key: value for op, key, _, value in _accesses(subgraphs[index]) if not op.outputs}
    variables: dict[Key, SourceTensor] = {}
    copies: dict[Operator, Operator] = {}
    for op, key, handle, value in _accesses(main):
        if key not in variables:
            variables[key] = _variable(handle.name, initial.get(key), value)
        variable = variables[key]
        copies[op] = replace(op, inputs=(variable if op.outputs else value,), outputs=op.outputs or (variable,))
    return replace(main, operators=tuple(copies.get(op, op) for op in main.operators))


def _accesses(subgraph: Subgraph) -> Iterator[tuple[Operator, Key, SourceTensor, SourceTensor]]:
    """Each read and write: the operator, the variable's key and handle, and the value."""
    keys: dict[SourceTensor, Key] = {}
    for op in subgraph.operators:
        tensors = list(op.tensors)
        if op.code == "VAR_HANDLE":
            keys |= dict.fromkeys(op.outputs, (op.options.get("container"), op.options.get("shared_name")))
        elif op.code in ("READ_VARIABLE", "ASSIGN_VARIABLE") and len(tensors) == 2 and tensors[0] in keys:
            yield op, keys[tensors[0]], tensors[0], tensors[1]


def _variable(name: str, initial: SourceTensor | None, value: SourceTensor) -> SourceTensor:
    if initial is None:
        return SourceTensor(name, value.type, partial(initial_value, value.type), True, value.problem)
    problem = None if initial.load else "a variable whose initial value is computed"
    return replace(initial, name=name, is_variable=True, problem=initial.problem or problem)


@tflite_op("READ_VARIABLE", "ASSIGN_VARIABLE", moves_data=True)
def copy(g: Builder, x: Tensor) -> Tensor:
    return x


@tflite_op("VAR_HANDLE", "CALL_ONCE")
def misplaced(g: Builder, **options: object) -> Tensor:
    """In the main graph, `with_variable_tensors` leaves nothing that reads these."""
    raise UnsupportedError("inside a branch or loop")
