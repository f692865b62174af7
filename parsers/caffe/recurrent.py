"""LSTM and RNN, unrolled over time as Caffe does."""

import math

import numpy as np

from armconv import limits
from armconv.errors import ModelError, ShapeError
from armconv.graph import FLOAT32, Array, Tensor
from armconv.layers import Dense
from armconv.parsers.caffe.registry import NetBuilder, caffe_layer, sizes
from armconv.parsers.caffe.text import Positive
from armconv.parsers.caffe.weights import ZEROS, Filler


@caffe_layer("LSTM", "RNN", slot="recurrent_param")
def recurrent(
    g: NetBuilder,
    x: Tensor,
    continues: Tensor,
    *rest: Tensor,
    num_output: Positive,
    expose_hidden: bool = False,
    weight_filler: Filler | None = None,
    bias_filler: Filler = ZEROS,
) -> list[Tensor]:
    """`rest` is an optional input that holds for all time steps, then the initial state if it is exposed."""
    is_lstm = g.layer.type == "LSTM"
    state_count, width = (2, 4 * num_output) if is_lstm else (1, num_output)
    if x.rank < 2 or continues.shape != x.shape[:2]:
        raise ShapeError(f"the flags are {continues.type}, but need the time and batch axes of {x.type}")
    steps, batch, *features = sizes(x)
    limits.TIME_STEPS.check(steps, f"a sequence of {steps}")
    static_count = len(rest) - state_count * expose_hidden
    if static_count not in (0, 1):
        raise ModelError(f"the layer cannot take {2 + len(rest)} bottoms")

    weights = g.blob([width, math.prod(features)], weight_filler)
    driven = _dense(g, g.flatten(x, 2), weights, g.blob([width], bias_filler))
    if static_count:
        static = g.reshape(rest[0], [batch, -1])
        driven = g.binary("add", driven, _dense(g, static, g.blob([width, sizes(static)[1]], weight_filler)))
    feedback = g.constant(g.blob([width, num_output], weight_filler)), g.constant(np.zeros(width, FLOAT32))

    shape = [1, batch, num_output]
    state = [g.reshape(part, shape) for part in rest[static_count:]] or [g.expand(g.like(0, x), shape)] * state_count
    flags, history = g.unsqueeze(continues, [2]), []
    for time in range(steps):
        flag = g.slice(flags, 0, time, time + 1)
        hidden, *cell = (g.binary("mul", part, flag) for part in state)
        total = g.binary("add", g.slice(driven, 0, time, time + 1), g.add(Dense(), hidden, *feedback))
        state = _lstm_unit(g, total, cell[0]) if is_lstm else [g.unary("tanh", total)]
        history.append(state[0])
    y = g.concat(history, 0)
    if not is_lstm:
        weights = g.blob([num_output, num_output], weight_filler)
        y = g.unary("tanh", _dense(g, y, weights, g.blob([num_output], bias_filler)))
    return [y, *state] if expose_hidden else [y]


def _dense(g: NetBuilder, x: Tensor, weights: Array, bias: Array | None = None) -> Tensor:
    return g.add(Dense(), x, g.constant(weights), g.constant(np.zeros(len(weights), FLOAT32) if bias is None else bias))


def _lstm_unit(g: NetBuilder, total: Tensor, cell: Tensor) -> list[Tensor]:
    *gates, candidate = g.split(total, 2, [sizes(cell)[2]] * 4)
    admit, retain, emit = (g.unary("sigmoid", gate) for gate in gates)
    cell = g.binary("add", g.binary("mul", retain, cell), g.binary("mul", admit, g.unary("tanh", candidate)))
    return [g.binary("mul", emit, g.unary("tanh", cell)), cell]
