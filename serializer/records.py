"""The tables of an .acnn file. Stored files depend on their order, so only ever append, with a default of zero."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

from armconv.program.views import DataType

FORMAT_VERSION = 2


class ValueKind(IntEnum):
    NONE = 0
    BOOL = 1
    INTEGER = 2
    REAL = 3
    TEXT = 4
    DATA_TYPE = 5
    GRAPH = 6
    TUPLE = 7
    INTEGERS = 8
    REALS = 9
    RECORD = 10


@dataclass(frozen=True)
class Value:
    """A layer or one of its attributes. A RECORD has its class in `text` and its fields in `names` and `items`."""

    kind: ValueKind
    integers: tuple[int, ...] = ()
    reals: tuple[float, ...] = ()
    text: str = ""
    names: tuple[str, ...] = ()
    items: tuple["Value", ...] = ()


@dataclass(frozen=True)
class TypeRecord:
    """An unknown size is -1. `axis` is -1 unless there are several scales."""

    type: DataType
    unranked: bool
    shape: tuple[int, ...]
    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int


@dataclass(frozen=True)
class OriginRecord:
    """The source model's name for a tensor, which equals it after this transpose."""

    name: str
    permutation: tuple[int, ...]


@dataclass(frozen=True)
class TensorRecord:
    """`type` indexes the network's types. A constant has the index of its blob, and any other tensor -1."""

    type: int
    blob: int
    origins: tuple[OriginRecord, ...]


@dataclass(frozen=True)
class NodeRecord:
    """`layer` indexes the network's layers; inputs and outputs index the graph's tensors."""

    layer: int
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    sources: tuple[str, ...]


@dataclass(frozen=True)
class Binding:
    """A name for one of the graph's tensors."""

    name: str
    tensor: int


@dataclass(frozen=True)
class GraphRecord:
    """Nodes come after those that they read from. `states` binds variables to their initial values."""

    tensors: tuple[TensorRecord, ...]
    nodes: tuple[NodeRecord, ...]
    inputs: tuple[Binding, ...]
    outputs: tuple[Binding, ...]
    states: tuple[Binding, ...]


@dataclass(frozen=True)
class Scaling:
    """`scales` are float32. Each serves `run` elements in turn, and then they start again."""

    scales: bytes
    run: int


@dataclass(frozen=True)
class Blob:
    """A constant's bytes, at an offset from the start of the weights.

    `halved` float32 is stored as float16. With a `scaling`, float32 is stored as the int8 of another blob.
    """

    offset: int
    bytes: int
    halved: bool
    scaling: Scaling | None = None


@dataclass(frozen=True)
class Alias:
    """Another `name` for the input or output `port`.

    Without a port, it is the name of an input that only steers training, and that the conversion has `held` at a value.
    """

    name: str
    port: str
    held: float = 0.0


def aliases_of(ports: Container[str], aliases: Iterable[Alias]) -> dict[str, str]:
    """Which of these inputs, or outputs, each alias stands for. A port's own name comes first."""
    return {alias.name: alias.port for alias in aliases if alias.port in ports and alias.name not in ports}


@dataclass(frozen=True)
class Labels:
    """The names of an output's classes. Those of the output "" serve every output that has none of its own."""

    output: str
    names: tuple[str, ...]


def labels_of(labels: Mapping[str, Sequence[str]], output: str) -> Sequence[str]:
    return labels.get(output, labels.get("", ()))


@dataclass(frozen=True)
class Property:
    """Something that the source model says about itself."""

    key: str
    value: str


@dataclass(frozen=True)
class Normalization:
    """The source model wants (pixel - mean) / std in this input, for pixels of 0 to 255."""

    input: str
    mean: tuple[float, ...]
    std: tuple[float, ...]


@dataclass(frozen=True)
class Head:
    """Layers to append: a `softmax` or `sigmoid` of the scores, then their `top_k` best, or a list of boxes.

    `boxes` names the layout of a detector's raw outputs. `anchors` has the numbers of its anchors, row by row.
    `relative` says that its boxes are in fractions of the input, not pixels. A box must score above `min_score`,
    and overlap no better one of its class by more than `max_overlap`, as intersection over union.
    """

    softmax: bool = False
    sigmoid: bool = False
    top_k: int = 0
    boxes: str = ""
    anchors: tuple[float, ...] = ()
    relative: bool = False
    min_score: float = 0.25
    max_overlap: float = 0.45
    max_boxes: int = 100


@dataclass(frozen=True)
class AppendedHead:
    """A head that the graph ends in, with the names of its `outputs` and the number of its `classes`.

    `inputs` names the source's outputs that it reads. With a `background`, no box is of class 0.
    """

    options: Head
    outputs: tuple[str, ...]
    classes: int
    inputs: tuple[str, ...] = ()
    background: bool = False


@dataclass(frozen=True)
class Description:
    """What explains a network, and no run needs."""

    labels: tuple[Labels, ...] = ()
    properties: tuple[Property, ...] = ()
    normalizations: tuple[Normalization, ...] = ()
    head: AppendedHead | None = None


@dataclass(frozen=True)
class Header:
    """The part of a NetworkRecord that every version shares."""

    version: int


@dataclass(frozen=True)
class NetworkRecord(Header):
    """`program` is a nested Program whose constants are the first blobs. If it is empty, `obstacle` says why.

    The last graph is the network; a subgraph comes before any graph that uses it. Whoever runs the file is to be
    shown its `warning`.
    """

    blobs: tuple[Blob, ...]
    program: bytes
    obstacle: str
    types: tuple[TypeRecord, ...]
    layers: tuple[Value, ...]
    graphs: tuple[GraphRecord, ...]
    warning: str = ""
    aliases: tuple[Alias, ...] = ()
    description: Description | None = None
