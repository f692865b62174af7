"""A loaded network."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import takewhile

import numpy as np
from numpy.typing import ArrayLike

from armconv.errors import InputError, ShapeError
from armconv.graph import Array, DType, Graph, Quantization, Tensor, TensorType
from armconv.graph.shapes import UNKNOWN
from armconv.layers import bind
from armconv.plugins import blaming, load_plugin, plugin_names
from armconv.runtime.backend import Backend, NumpyBackend, Runner
from armconv.runtime.lowering import certain_obstacles
from armconv.runtime.native import NativeBackend
from armconv.runtime.plan import Plan
from armconv.serializer.acnn import StoredNetwork

BACKENDS: dict[str, Callable[[int | None], Backend]] = {"native": NativeBackend, "numpy": NumpyBackend}
"""Each built-in backend by name, as a function of the thread count."""

_CACHED_SHAPES = 16


@dataclass(frozen=True)
class TensorInfo:
    """An input or output. A size that only a run decides is None, and so is a shape of unknown rank."""

    name: str
    dtype: DType
    shape: tuple[int | None, ...] | None
    quantization: Quantization | None

    @classmethod
    def of(cls, name: str, type: TensorType) -> "TensorInfo":
        shape = None if type.dims is None else tuple(None if size is UNKNOWN else size for size in type.dims)
        return cls(name, type.dtype, shape, type.quant)

    @property
    def type(self) -> TensorType:
        dims = None if self.shape is None else tuple(UNKNOWN if size is None else size for size in self.shape)
        return TensorType(self.dtype, dims, self.quantization)


def describe_ports(graph: Graph, ports: Mapping[str, Tensor]) -> list[TensorInfo]:
    """The graph's inputs or outputs as users see them: without its variables."""
    return [TensorInfo.of(name, x.type) for name, x in ports.items() if name not in graph.states]


class Network:
    """Runs a graph. Several threads may call `run` at once."""

    def __init__(
        self, stored: StoredNetwork, *, backend: str = "native", threads: int | None = None, stateful: bool = False
    ) -> None:
        if threads is not None and threads < 1:
            raise InputError(f"threads must be at least 1, not {threads}")
        self.graph = graph = stored.graph
        self.backends = _backends(backend, threads)
        self._types = {name: x.type for name, x in graph.inputs.items() if name not in graph.states}
        self._stateful = stateful and bool(graph.states)
        self._state = dict(graph.states) if self._stateful else {}
        self._state_lock = threading.Lock()
        self._output_names = [name for name in graph.outputs if self._stateful or name not in graph.states]
        self._planner = _Planner(graph, self.backends, self._stateful)
        self._plan_for = lru_cache(_CACHED_SHAPES)(self._planner.plan)
        self._fixed: Runner | None = None
        first = self.backends[0]
        if stored.executable and isinstance(first, NativeBackend) and not self._stateful:
            self._fixed = program = first.load(stored.executable)
            program.require_ports(list(self._types.values()), len(self._output_names))
            self._planner.fallbacks = []
        elif all(x.type.is_static for x in graph.inputs.values()):
            self._fixed = self._plan_for(())

    @property
    def inputs(self) -> list[TensorInfo]:
        return describe_ports(self.graph, self.graph.inputs)

    @property
    def outputs(self) -> list[TensorInfo]:
        return describe_ports(self.graph, self.graph.outputs)

    @property
    def fallbacks(self) -> list[str]:
        """The layers left to NumPy for the shapes planned last; before any, those that no shape would change."""
        if self._planner.fallbacks is not None:
            return list(self._planner.fallbacks)
        nodes = self.graph.nodes()
        for backend in takewhile(lambda backend: not isinstance(backend, NumpyBackend), self.backends):
            is_native = isinstance(backend, NativeBackend)
            declined = set(certain_obstacles(self.graph) if is_native else filter(backend.declines, nodes))
            nodes = [node for node in nodes if node in declined]
        return list(dict.fromkeys(node.name for node in nodes))

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """The outputs by name, in the source model's order. The caller owns the arrays."""
        arrays = self.fitted(inputs)
        if not self._stateful:
            return self._run(arrays)
        with self._state_lock:
            outputs = self._run({name: arrays.get(name, self._state.get(name)) for name in self.graph.inputs})  # type: ignore[misc]
            self._state = {name: outputs.pop(name) for name in self._state}
        return outputs

    def fitted(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """The inputs in the model's order and types. Raises InputError if they do not fit."""
        if inputs.keys() != self._types.keys():
            raise InputError(f"the model takes inputs {list(self._types)}, but was given {list(inputs)}")
        return {name: fitted_input(name, inputs[name], type) for name, type in self._types.items()}

    def runner_for(self, arrays: Mapping[str, Array]) -> Runner:
        """What runs fitted inputs of these shapes."""
        return self._fixed or self._plan_for(tuple((name, x.shape) for name, x in arrays.items()))

    def _run(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        try:
            return dict(zip(self._output_names, self.runner_for(arrays)(list(arrays.values())), strict=True))
        except ShapeError as error:
            raise InputError(f"the inputs do not fit the model: {error}") from error

    def reset(self) -> None:
        """Give the variables of a stateful network their initial values again."""
        with self._state_lock:
            self._state = {name: self.graph.states[name] for name in self._state}


class _Planner:
    def __init__(self, graph: Graph, backends: Sequence[Backend], stateful: bool) -> None:
        self.graph, self.backends, self.stateful = graph, backends, stateful
        self.fallbacks: list[str] | None = None

    @cached_property
    def unpacked(self) -> Graph:
        """Folded as far as no shape matters, so that the plans for all shapes share their constants."""
        return bind(self.graph, {}, stateful=self.stateful)

    def plan(self, shapes: tuple[tuple[str, tuple[int, ...]], ...]) -> Plan:
        graph = bind(self.unpacked, dict(shapes), stateful=self.stateful) if shapes else self.unpacked
        plan = Plan(graph, self.backends)
        self.fallbacks = list(dict.fromkeys(node.name for node in plan.numpy_nodes))
        return plan


def _backends(names: str, threads: int | None) -> list[Backend]:
    """In order of preference. NumPy always comes last."""
    order = dict.fromkeys([*(name.strip() for name in names.split(",")), "numpy"])
    return [create_backend(name, threads) for name in order]


def backend_names() -> list[str]:
    return list(dict.fromkeys([*BACKENDS, *plugin_names("backends")]))


def create_backend(name: str, threads: int | None = None) -> Backend:
    if name in BACKENDS:
        return BACKENDS[name](threads)
    if name not in backend_names():
        raise InputError(f"there is no backend {name!r}; choose from {', '.join(backend_names())}")
    with blaming("backends", name):
        backend = load_plugin("backends", name)(threads)
        if not isinstance(backend, Backend):
            raise TypeError("a backend needs name, declines and compile")
    return backend


def fitted_input(name: str, value: ArrayLike, type: TensorType) -> Array:
    """`value` as a dense array of the input's type. Nothing is reshaped, and no integer changes."""
    array = np.asarray(value)
    if array.shape != type.dims and not type.admits(array.shape):
        raise InputError(f"input {name!r} must be {type}, but has shape {list(array.shape)}{_layout_hint(array, type)}")
    if array.dtype != type.dtype:
        is_exact = array.dtype.kind in "biu" and np.array_equal(array, array.astype(type.dtype))
        if not (is_exact or array.dtype.kind == type.dtype.kind == "f"):
            raise InputError(f"input {name!r} must be {type}, but holds {array.dtype} values")
    return array if array.dtype == type.dtype and array.flags.aligned else array.astype(type.dtype)


def _layout_hint(array: Array, type: TensorType) -> str:
    if array.ndim == 4 and type.admits(array.transpose(0, 3, 1, 2).shape):
        return "; it looks channels-last (NHWC), and the model takes NCHW"
    if array.ndim == 4 and type.admits(array.transpose(0, 2, 3, 1).shape):
        return "; it looks channels-first (NCHW), and the model takes NHWC"
    return "; it lacks the batch axis" if type.admits((1, *array.shape)) else ""
