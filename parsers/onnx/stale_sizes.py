"""Finds what a model still assumes about its old input size, after the user has given it another."""

from collections.abc import Iterator, Mapping

from armconv.errors import ShapeError
from armconv.graph import UNKNOWN, Shape
from armconv.graph.shapes import differ
from armconv.parsers.onnx.model import Body

_COMBINING = frozenset({"Add", "Concat", "Div", "GridSample", "Mul", "Sub", "Where"})


def stale_constants(
    body: Body, outputs: list[str], old: Mapping[str, Shape], new: Mapping[str, Shape]
) -> Iterator[str]:
    """The constants that suit the `old` shapes of the tensors rather than the `new` ones."""
    resized = {name for name in old.keys() & new.keys() if any(map(differ, old[name][1:], new[name][1:]))}
    if not resized:
        return
    computed = set(body.inputs)
    for node in body.needed(outputs):
        if computed.isdisjoint(node.reads):
            continue
        computed.update(node.outputs)
        constants = [name for name in node.inputs if name and name not in computed]
        if node.op == "Resize" and node.inputs[0] in resized:
            yield from (name for name in node.inputs[3:] if name in constants)
        elif node.op in _COMBINING and (changed := resized.intersection(node.inputs)):
            gone = {a for name in changed for a, b in zip(old[name], new[name], strict=False) if a != b} - {1, UNKNOWN}
            yield from (name for name in constants if gone.intersection(old.get(name, ())))
    yield from (name for name in outputs if name not in computed and old.get(name))


def require_whole_batches(body: Body, old: Mapping[str, Shape], new: Mapping[str, Shape]) -> None:
    """A Reshape with a -1 fits any size, but may do so by mixing the batch axis with the others."""
    batches = {(old[name][0], new[name][0]) for name in body.inputs if old.get(name)}
    for node in body.nodes:
        if node.op == "Reshape" and node.outputs and old.get(y := node.outputs[0]) and new.get(y):
            x = node.inputs[0]
            kept_batch = old.get(x) and new.get(x) and (old[x][0], new[x][0]) in batches and old[x][0] == old[y][0]
            if kept_batch and differ(new[x][0], new[y][0]):
                raise ShapeError(f"node {node.name!r} (Reshape) would turn {list(new[x])} into {list(new[y])}")
