"""Which value each layer reads. Caffe's blobs are variables, which in-place layers overwrite."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from armconv.errors import ModelError, located
from armconv.parsers.caffe.prototxt import LayerSpec

DATA_LAYERS = frozenset({"AnnotatedData", "Data", "DummyData", "HDF5Data", "ImageData", "MemoryData", "WindowData"})
ALIAS = "shared memory"
"""The type of the step that gives its first bottom the shape of its second."""

_VIEWS = frozenset({"Concat", "Flatten", "Reshape", "Slice", "Split"})


@dataclass(eq=False)
class Value:
    """One state of a blob. `views` names the blobs that share its memory, its own included."""

    blob: str
    layer: LayerSpec
    views: list[str]
    is_read: bool = False


@dataclass(frozen=True)
class Step:
    layer: LayerSpec
    inputs: Sequence[Value]
    outputs: Sequence[Value]


@dataclass
class Wiring:
    """`given` names blobs that the caller supplies, even if only a layer for training produces them."""

    given: Collection[str]
    steps: list[Step] = field(default_factory=list)
    newest: dict[str, Value] = field(default_factory=dict)
    dropped: list[str] = field(default_factory=list)

    def connect(self, layers: Iterable[LayerSpec]) -> None:
        for layer in layers:
            with located(layer.place):
                if layer.type.endswith("Loss") or layer.type in ("Accuracy", "DetectionEvaluate", "HDF5Output"):
                    self.dropped.append(layer.name)
                else:
                    self._add(layer)

    def _add(self, layer: LayerSpec) -> None:
        inputs = [self._bottom(blob) for blob in layer.bottom]
        is_view = layer.type in _VIEWS and len(inputs) == 1 and (len(layer.top) == 1 or layer.type == "Split")
        step = Step(layer, inputs, outputs := list[Value]())
        self.steps.append(step)
        for position, blob in enumerate(layer.top):
            in_place = layer.bottom[position : position + 1] == (blob,)
            if blob in self.newest and not in_place:
                raise ModelError(f"blob {blob!r} already comes from layer {self.newest[blob].layer.name!r}")
            if in_place and inputs[position].is_read:
                raise ModelError(f"blob {blob!r} cannot be overwritten, because an earlier layer reads it")
            views = inputs[position].views if in_place else inputs[0].views if is_view else []
            outputs.append(Value(blob, layer, views))
            self.newest[blob] = outputs[-1]
            if not in_place:
                views.append(blob)
            elif not is_view:
                self._write_through(outputs[-1])
        for value in inputs:
            value.is_read = True

    def _bottom(self, blob: str) -> Value:
        if blob not in self.newest:
            if blob not in self.given:
                raise ModelError(f"no earlier layer produces {blob!r}; if it is an input, give it an --input-shape")
            self._add(LayerSpec(type="Input", name=blob, top=(blob,)))
        return self.newest[blob]

    def _write_through(self, written: Value) -> None:
        """An in-place layer also changes every other view of its blob's memory."""
        alias = LayerSpec(type=ALIAS, name=written.layer.name)
        for blob in written.views:
            if blob != written.blob:
                old = self.newest[blob]
                self.newest[blob] = Value(blob, alias, old.views, old.is_read)
                self.steps.append(Step(alias, [written, old], [self.newest[blob]]))

    def outputs(self) -> list[str]:
        """The blobs that nothing reads, except those that come from a training net's labels alone."""
        fed: set[Value] = set()
        for step in self.steps:
            if step.layer.type in DATA_LAYERS:
                fed.update(value for i, value in enumerate(step.outputs) if i == 0 or value.blob in self.given)
            elif not step.inputs or fed.intersection(step.inputs):
                fed.update(step.outputs)
        unread = (value for value in self.newest.values() if value in fed and not value.is_read)
        return [value.blob for value in unread if value.layer.type not in DATA_LAYERS]

    def names(self) -> dict[str, Value]:
        """A blob's name means its newest value. An older one goes by its layer's name, or as blob@layer."""
        named = dict(self.newest)
        for step in self.steps:
            for value in step.outputs:
                if value is not self.newest[value.blob] and step.layer.type != ALIAS:
                    name = step.layer.name or value.blob
                    named.setdefault(f"{value.blob}@{name}" if name in named else name, value)
        return named

    def steps_for(self, outputs: Iterable[Value]) -> tuple[list[Step], set[Value]]:
        """The steps, in order, and the values that the outputs depend on."""
        needed, steps = set(outputs), []
        for step in reversed(self.steps):
            if needed.intersection(step.outputs):
                needed.update(step.inputs)
                steps.append(step)
        return steps[::-1], needed
