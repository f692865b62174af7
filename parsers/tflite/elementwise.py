"""Arithmetic, comparisons and activations."""

from functools import partial, reduce

import numpy as np

from armconv.errors import ModelError, ShapeError
from armconv.graph import FLOAT32, INT32, Tensor, TensorType
from armconv.layers import RELU, RELU6, BinaryOp, Builder, Unary
from armconv.parsers.tflite.model import Operator
from armconv.parsers.tflite.options import Activation, activate
from armconv.parsers.tflite.registry import tflite_op

UNARY = {
    "ABS": Unary("abs"),
    "CEIL": Unary("ceil"),
    "COS": Unary("cos"),
    "ELU": Unary("elu", 1.0),
    "EXP": Unary("exp"),
    "FLOOR": Unary("floor"),
    "HARD_SWISH": Unary("hard_swish"),
    "LOG": Unary("log"),
    "LOGICAL_NOT": Unary("not"),
    "LOGISTIC": Unary("sigmoid"),
    "NEG": Unary("neg"),
    "RELU": RELU,
    "RELU6": RELU6,
    "RELU_0_TO_1": Unary("clip", 0.0, 1.0),
    "RELU_N1_TO_1": Unary("clip", -1.0, 1.0),
    "ROUND": Unary("round"),
    "SIGN": Unary("sign"),
    "SIN": Unary("sin"),
    "SQRT": Unary("sqrt"),
    "TANH": Unary("tanh"),
}
BINARY: dict[str, BinaryOp] = {
    "ADD": "add",
    "ATAN2": "atan2",
    "BITWISE_XOR": "xor",
    "DIV": "div",
    "EQUAL": "equal",
    "FLOOR_MOD": "mod",
    "LESS": "less",
    "LESS_EQUAL": "less_equal",
    "LOGICAL_AND": "and",
    "LOGICAL_OR": "or",
    "MAXIMUM": "max",
    "MINIMUM": "min",
    "MUL": "mul",
    "POW": "pow",
    "PRELU": "prelu",
    "SUB": "sub",
}


@tflite_op(*UNARY)
def unary(g: Builder, x: Tensor, *, op: Operator) -> Tensor:
    return g.add(UNARY[op.code], x)


@tflite_op(*BINARY)
def binary(g: Builder, a: Tensor, b: Tensor, *, op: Operator, activation: Activation = "NONE") -> Tensor:
    return activate(g, g.binary(BINARY[op.code], a, b), activation)


@tflite_op("GREATER", "GREATER_EQUAL")
def greater(g: Builder, a: Tensor, b: Tensor, *, op: Operator) -> Tensor:
    return g.binary("less" if op.code == "GREATER" else "less_equal", b, a)


@tflite_op("NOT_EQUAL")
def not_equal(g: Builder, a: Tensor, b: Tensor) -> Tensor:
    return g.unary("not", g.binary("equal", a, b))


@tflite_op("FLOOR_DIV")
def floor_div(g: Builder, a: Tensor, b: Tensor) -> Tensor:
    return g.unary("floor", g.binary("div", a, b)) if a.dtype.kind == "f" else g.binary("floor_div", a, b)


@tflite_op("RIGHT_SHIFT")
def right_shift(g: Builder, x: Tensor, amount: Tensor) -> Tensor:
    return g.binary("shift_right", x, g.unary("clip", amount, 0, 8 * x.dtype.itemsize - 1))


@tflite_op("ADD_N")
def add_n(g: Builder, first: Tensor, *others: Tensor) -> Tensor:
    return reduce(partial(g.binary, "add"), others, first)


@tflite_op("SQUARE")
def square(g: Builder, x: Tensor) -> Tensor:
    return g.binary("mul", x, x)


@tflite_op("SQUARED_DIFFERENCE")
def squared_difference(g: Builder, a: Tensor, b: Tensor) -> Tensor:
    return square(g, g.binary("sub", a, b))


@tflite_op("RSQRT")
def rsqrt(g: Builder, x: Tensor) -> Tensor:
    return g.binary("div", 1, g.unary("sqrt", x))


@tflite_op("LEAKY_RELU")
def leaky_relu(g: Builder, x: Tensor, *, alpha: float = 0.0) -> Tensor:
    return g.unary("leaky_relu", x, alpha)


@tflite_op("GELU")
def gelu(g: Builder, x: Tensor, *, approximate: bool = False) -> Tensor:
    return g.unary("gelu_tanh" if approximate else "gelu", x)


@tflite_op("CAST")
def cast(g: Builder, x: Tensor, *, output: TensorType) -> Tensor:
    """Floats saturate at the ends of an integer type."""
    if x.dtype.kind != "f" or output.dtype.kind not in "iu":
        return g.cast(x, output.dtype)
    limits = np.iinfo(output.dtype)
    y = g.cast(g.unary("clip", x, limits.min, limits.max), output.dtype)
    if int(x.dtype.type(limits.max)) == limits.max:
        return y
    return g.select(g.binary("less_equal", limits.max, x), limits.max, y)  # As a float, the limit is one too high.


@tflite_op("DEQUANTIZE")
def widen_float16(g: Builder, x: Tensor) -> Tensor:
    """float16 has been widened already, as it is for every operator that computes."""
    if x.dtype != FLOAT32:
        raise ShapeError(f"{x.type} has no quantisation to undo")
    return x


@tflite_op("SELECT", "SELECT_V2", moves_data=True)
def select(g: Builder, condition: Tensor, a: Tensor, b: Tensor, *, op: Operator) -> Tensor:
    if op.code == "SELECT" and condition.rank == 1:  # It chooses along the first axis.
        condition = g.unsqueeze(condition, range(1, a.rank))
    return g.select(condition, a, b)


@tflite_op("BUCKETIZE")
def bucketize(g: Builder, x: Tensor, *, boundaries: tuple[float, ...]) -> Tensor:
    x = g.unsqueeze(x if x.dtype.kind == "f" else g.cast(x, FLOAT32), [-1])
    passed = g.unary("not", g.binary("less", x, np.array(boundaries)))
    return g.reduce("sum", g.cast(passed, INT32), [-1], keep=False)


def round_half_away(g: Builder, x: Tensor) -> Tensor:
    size = g.unary("abs", x)
    whole = g.unary("floor", size)
    carry = g.cast(g.binary("less_equal", 0.5, g.binary("sub", size, whole)), x.dtype)
    return g.binary("mul", g.binary("add", whole, carry), g.unary("sign", x))


@tflite_op("FAKE_QUANT")
def fake_quant(g: Builder, x: Tensor, *, min: float, max: float, num_bits: int, narrow_range: bool) -> Tensor:
    """The range is nudged so that zero falls on a step."""
    if not (-np.inf < min < max < np.inf and 2 <= num_bits <= 16):
        raise ModelError(f"{num_bits} bits cannot span the range from {min} to {max}")
    first, last = np.float32(narrow_range), np.float32(2**num_bits - 1)
    scale = (np.float32(max) - np.float32(min)) / (last - first)
    zero = np.float32(np.floor(np.float64(np.clip(first - np.float32(min) / scale, first, last)) + 0.5))
    low, high = float((first - zero) * scale), float((last - zero) * scale)
    steps = g.binary("mul", g.binary("sub", g.unary("clip", x, low, high), low), float(1 / scale))
    return g.binary("add", g.binary("mul", round_half_away(g, steps), float(scale)), low)
