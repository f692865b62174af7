"""A backend that computes Snake layers in a single buffer, and declines everything else."""

from collections.abc import Sequence

import numpy as np

from armconv.graph import Array, Node
from armconv.runtime.backend import Runner, Segment
from armconv_snake.layer import Snake


class SnakeBackend:
    name = "snake"

    def __init__(self, threads: int | None) -> None:
        """Raising UnsupportedError here would say that the backend is not available on this machine."""

    def declines(self, node: Node) -> str | None:
        if not isinstance(node.layer, Snake):
            return "it is no Snake"
        return "its input is a constant" if node.inputs[0].data is not None else None

    def compile(self, segment: Segment) -> Runner:
        def run(inputs: Sequence[Array]) -> list[Array]:
            values = dict(zip(segment.inputs, inputs, strict=True))
            for node in segment.nodes:
                values[node.output] = _snake(node.layer_as(Snake), values[node.inputs[0]])
            return [values[y] for y in segment.outputs]

        return run


def _snake(layer: Snake, x: Array) -> Array:
    y = np.multiply(x, layer.frequency, out=np.empty_like(x))
    np.square(np.sin(y, out=y), out=y)
    y /= layer.frequency
    y += x
    y *= layer.gain
    return y
