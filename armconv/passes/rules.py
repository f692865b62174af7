"""What a pass is made of: small guarded rules, and sweeps for what no local rule can see."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from armconv.graph import Graph, Layer, Tensor


@dataclass(frozen=True, slots=True)
class Skip:
    """A rule declines, and says why."""

    reason: str


Outcome: TypeAlias = Tensor | Sequence[Tensor] | Skip
Layers: TypeAlias = type[Layer] | tuple[type[Layer], ...]
Sweep: TypeAlias = Callable[[Graph], Counter[str]]


@dataclass(frozen=True)
class Rule:
    """See `rewrite`."""

    apply: Callable[..., Outcome]
    layer: Layers
    producer: Layers | None
    shared: bool

    @property
    def phrase(self) -> str:
        return self.apply.__name__.replace("_", " ")


def rewrite(
    layer: Layers, *, producer: Layers | None = None, shared: bool = False
) -> Callable[[Callable[..., Outcome]], Rule]:
    """Make a rule of `apply(g, node)`, which builds what replaces the node's outputs. Reports use its name.

    With `producer` it is `apply(g, node, producer)`, for a producer of the first input, or of either if the
    layer commutes. Nothing else may read that input's values, unless `shared`.
    """
    return lambda apply: Rule(apply, layer, producer, shared)


@dataclass(frozen=True)
class Pass:
    """The rules run to a fixed point; then each sweep runs once, and the rules again if it changed anything."""

    name: str
    rules: Sequence[Rule] = ()
    sweeps: Sequence[Sweep] = ()
