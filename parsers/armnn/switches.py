"""Which Switch layers each Merge closes. A Switch passes its input to slot 1 if its predicate holds, else to slot 0."""

from collections.abc import Iterable
from dataclasses import dataclass

from armconv.errors import ModelError, UnsupportedError
from armconv.parsers.armnn.network import Network, SourceLayer
from armconv.serializer.armnn import schema
from armconv.serializer.armnn.slots import Connection


@dataclass(frozen=True)
class Choice:
    """What a Merge selects from. `shared` is computed before either side."""

    predicate: Connection
    then: Connection
    otherwise: Connection
    shared: list[Connection]


def choices(network: Network, wanted: Iterable[Connection]) -> dict[SourceLayer, Choice]:
    result = {}
    passed: dict[int, frozenset[Connection]] = {}  # Per layer, the slots of open Switch layers that lead to it.

    def guards(source: Connection) -> frozenset[Connection]:
        opens = isinstance(network.layers[source.layer].table, schema.Switch)
        return passed[source.layer] | {source} if opens else passed[source.layer]

    def predicate(guard: Connection) -> Connection:
        return network.layers[guard.layer].sources[1]

    for layer in network.ordered(wanted, lambda layer: layer.sources):
        sides = list(map(guards, layer.sources))
        passed[layer.index] = frozenset().union(*sides)
        slots = {schema.Switch: (2, 2), schema.Merge: (2, 1)}.get(type(layer.table))
        if slots not in (None, (len(layer.inputs), len(layer.outputs))):
            raise ModelError(f"layer {layer.name!r} ({layer.kind}) has the wrong number of slots")
        if isinstance(layer.table, schema.Merge):
            opposed = {
                (predicate(a), a.slot)
                for a in sides[0]
                for b in sides[1]
                if predicate(a) == predicate(b) and a.slot != b.slot
            }
            if len(opposed) != 1:
                raise UnsupportedError(f"Merge {layer.name!r} does not join the two sides of one Switch predicate")
            ((condition, first_slot),) = opposed
            closed = sorted(guard for guard in passed[layer.index] if predicate(guard) == condition)
            passed[layer.index] = passed[layer.index].difference(closed)
            shared = [condition, *(network.layers[guard.layer].sources[0] for guard in closed)]
            result[layer] = Choice(condition, layer.sources[1 - first_slot], layer.sources[first_slot], shared)
    if unclosed := [network.layers[guard.layer] for source in wanted for guard in guards(source)]:
        raise UnsupportedError(f"an output exists on one side only of Switch {unclosed[0].name!r}")
    return result
