"""Seeded quantised layers with extreme values. A case adds inputs through `Maker`, and returns its results."""

from dataclasses import replace

import numpy as np

from armconv.graph import FLOAT32, Quantization, TensorType
from armconv.layers import (
    RELU,
    Builder,
    Conv,
    ConvTranspose,
    Dense,
    Dequantize,
    DynamicQuantize,
    Lookup,
    Pool,
    Quantize,
    QuantizedAveragePool,
    QuantizedBinary,
    QuantizedMean,
    QuantizedSoftmax,
    QuantizedWeighted,
    Requantization,
    Rescale,
    Unary,
    Window,
)
from armconv.quantizer.pairing import with_small_fours
from tests.native.cases import pick, sizes

BYTES = [np.dtype(np.int8), np.dtype(np.uint8)]
INT16 = np.dtype(np.int16)
ROUNDINGS = ["double", "double", "double", "half_even", "half_even", "half_away", "q15"]
STRAIGHT_CURVES = [(), (RELU,), (Unary("clip", -1.0, 6.0),), (Unary("leaky_relu", 0.1),)]


def _with_opposite_neighbours(weights):
    """AVX2 can then add two products in 16 bits, but not four."""
    return np.where(np.arange(weights.shape[-1]) % 2, np.maximum(weights, ~weights), np.minimum(weights, ~weights))


class Maker:
    """One graph with many independent results, so that an emulator starts only once."""

    def __init__(self, seed):
        self.rng, self.g, self.inputs = np.random.default_rng(seed), Builder(), {}

    def pick(self, *options):
        return pick(self.rng, options)

    def integers(self, shape, low, high):
        """Anywhere in the range, only at its ends, or mostly small."""
        spread = self.rng.integers(low, high + 1, shape)
        ends = self.rng.choice([low, high], shape, p=self.pick([0.5, 0.5], [0.02, 0.98], [0.98, 0.02]))
        bell = np.clip(self.rng.normal((low + high) / 2, (high - low) / 6, shape).round(), low, high)
        return self.pick(spread, ends, bell)

    def quant(self, dtype, scale=None):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        scale = scale or self.rng.uniform(0.01, 0.1)
        scale = self.pick(scale, scale, 2.0 ** np.round(np.log2(scale)))  # Powers of two make ties.
        return Quantization.of(scale, self.pick(low, high, *self.rng.integers(low, high, 2)))

    def input(self, value, quant=None):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = value
        return self.g.input(name, TensorType(value.dtype, value.shape, quant))

    def quantized(self, *shape, dtype=None):
        dtype = dtype or self.pick(*BYTES)
        values = self.integers(shape, np.iinfo(dtype).min, np.iinfo(dtype).max)
        return self.viewed(values.astype(dtype), self.quant(dtype))

    def viewed(self, values, quant):
        """Often a view that runs backwards along an axis, is part of a larger input, or has its axes reversed."""
        g, axis = self.g, int(self.rng.integers(values.ndim))
        views = [
            lambda: g.flip(self.input(values, quant), axis),
            lambda: g.slice(self.input(np.concatenate([values] * 2, axis), quant), axis, values.shape[axis]),
            lambda: g.transpose(self.input(values.T.copy(), quant), range(values.ndim)[::-1]),
        ]
        return self.pick(*views)() if self.rng.random() < 0.3 else self.input(values, quant)

    def housed(self, y):
        """Often written into a part of a larger output."""
        can_join = y.rank and not (y.quant and y.quant.axis is not None)
        return self.g.concat([y, y], int(self.rng.integers(y.rank))) if can_join and self.rng.random() < 0.3 else y

    def floats(self, *shape):
        """With ties for a scale that is a power of two."""
        return (self.rng.standard_normal(shape) * 256).round().astype(np.float32) / self.pick(64, 77)

    def output(self, scale, dtype=None, rounding=None):
        dtype = dtype or self.pick(*BYTES, *BYTES, INT16)
        output = Requantization(dtype, self.quant(dtype, scale), rounding or self.pick(*ROUNDINGS))
        return self.pick(output, output.clipped(0, np.inf), output.clipped(-20 * scale, 50 * scale))

    def window(self, rank=2):
        kernel, strides, dilations = (sizes(self.rng, rank, 1, most) for most in (4, 2, self.pick(1, 1, 2)))
        return Window.of(kernel, strides, dilations, padding=self.pick("same_upper", "same_lower"))

    def weighted(self, layer, x, filters, kernel=(), groups=1, live=()):
        shape, count = (filters, *kernel, x.shape[-1] // groups), self.pick(1, filters)
        dtype, low, high, zero_points = self.pick(
            (np.int8, -128, 127, 0),
            (np.int8, -64, 64, 0),
            (np.int8, -64, 64, 0),
            (np.uint8, 0, 255, 128),
            (np.uint8, 0, 255, self.rng.integers(0, 256, count)),
        )
        scales = self.pick(self.rng.uniform(0.002, 0.01, count), 2.0 ** self.rng.integers(-9, -6, count))
        quant = Quantization.of(scales, zero_points, 0 if count > 1 else None)
        values = self.integers(shape, low, high).astype(dtype)
        if low == -128:
            values = self.pick(values, with_small_fours(values), _with_opposite_neighbours(values))
        weights = self.g.constant(values, quant=quant) if self.rng.random() < 0.9 else self.input(values, quant)
        limit = self.pick(1000, 1000, 1000, 2**31 - 1)
        bias = self.rng.integers(-limit, limit, filters).astype(np.int64 if x.dtype == INT16 else np.int32)
        scale = np.sqrt(values[0].size) * self.pick(0.02, 0.02, 0.1, 1e-4) * 256 ** (x.dtype.itemsize - 1)
        output = self.pick("sums", "float", *([] if live else [self.output(scale)] * 6))
        if output == "float":
            layer, bias = self.pick((layer, bias), (replace(layer, activations=(RELU,)), self.floats(filters)))
        return self.g.add(QuantizedWeighted(layer, output), x, weights, self.g.constant(bias), *live)


def convolution(m):
    window, groups = m.window(m.pick(1, 2, 2, 2, 2, 3)), m.pick(1, 1, 1, 3)
    x = m.quantized(m.pick(1, 2), *sizes(m.rng, window.rank, 1, 7), groups * m.pick(1, 3, 8, 13, 32))
    layer = m.pick(Conv, Conv, ConvTranspose)(window, groups)
    return [m.weighted(layer, x, groups * m.pick(1, 7, 16, 24, 43), window.kernel, groups)]


def unpadded_convolution(m):
    kernel, depth = m.pick((1, 1), (1, 1), (2, 3)), m.pick(8, 24, 64)
    x = m.g.slice(m.quantized(1, *sizes(m.rng, 2, 3, 17), m.pick(depth, depth + 5)), -1, 0, depth)
    return [m.weighted(Conv(Window.of(kernel, sizes(m.rng, 2, 1, 2))), x, m.pick(8, 40), kernel)]


def square_convolution(m):
    """Most of these take Winograd's algorithm."""
    window = Window.of((3, 3), pads=[sizes(m.rng, 2, 0, 1)] * 2)
    x = m.quantized(m.pick(1, 2), *sizes(m.rng, 2, 8, 15), m.pick(24, 27, 96, 256))
    return [m.weighted(Conv(window), x, m.pick(24, 37, 96), window.kernel)]


def depthwise(m):
    window, channels = m.pick(m.window(), Window.of((3, 3), padding="same_upper")), m.pick(1, 8, 16, 35, 96, 171)
    window = m.pick(window, window, replace(window, strides=(1, 3), dilations=(1, m.pick(1, 3))))
    x = m.quantized(m.pick(1, 2), *sizes(m.rng, 2, 1, 14), channels)
    return [m.weighted(Conv(window, channels), x, channels * m.pick(1, 1, 1, 2), window.kernel, channels)]


def dense(m):
    x = m.quantized(*sizes(m.rng, m.pick(0, 1, 2), 1, 9), m.pick(1, 5, 64, 250, 1024))
    return [m.weighted(Dense(), x, m.pick(1, 10, 33, 130))]


def several_blocks(m):
    window, groups = Window.of((3, 3), (1, m.pick(1, 2)), padding="same_upper"), m.pick(1, 1, 24)
    x = m.quantized(1, *m.pick((60, 41), (2, 2200), (8, 500)), 24)
    return [m.weighted(Conv(window, groups), x, 24, window.kernel, groups)] if m.rng.random() < 0.25 else []


def sixteen_bits(m):
    window = m.window()
    return [m.weighted(Conv(window, 2), m.quantized(2, 5, 4, 6, dtype=INT16), 4, window.kernel, 2)]


def dynamic_quantization(m):
    values = m.floats(*m.pick((7,), (5, 37), (90, 264)))
    x, *live = m.g.add_many(DynamicQuantize(), m.input(m.pick(values, values, np.abs(values), 0 * values)))
    return [x, *live, m.weighted(Dense(), x, 19, live=live)]


def arithmetic(m):
    shape, dtype = [*sizes(m.rng, 2, 1, 5), m.pick(1, 7, 32, 75)], m.pick(*BYTES, *BYTES, INT16)
    operands = [m.quantized(*own, dtype=dtype) for own in (shape, [m.pick(size, size, 1) for size in shape])]
    op = m.pick("add", "add", "sub", "mul")
    output = m.output(0.5 if op == "mul" else 0.08, dtype, m.pick(*ROUNDINGS[:-1]))
    return [m.g.add(QuantizedBinary(op, output), *m.pick(operands, operands[::-1]))]


def reductions(m):
    window = m.window(m.pick(1, 2, 2))
    x = m.quantized(2, *sizes(m.rng, window.rank, 1, 8), m.pick(1, 11, 75), dtype=m.pick(*BYTES, INT16))
    axes = m.pick((1,), (1, 2), (0, 2), (-1,))
    mean = QuantizedMean(axes, m.output(0.04, x.dtype, "double"))
    return [m.g.add(layer, x) for layer in (Pool("max", window), QuantizedAveragePool(window), mean)]


def softmax(m):
    layer = QuantizedSoftmax(m.pick(*BYTES, INT16), m.pick(1.0, 0.1, 9.0))
    return [m.g.add(layer, m.quantized(3, m.pick(1, 2, 10, 1001)))]


def tables(m):
    x = m.quantized(3, m.pick(5, 200), dtype=m.pick(*BYTES, *BYTES, INT16))
    table = m.rng.permutation(Lookup.keys(x.dtype)).astype(m.pick(*BYTES, *BYTES, FLOAT32))
    factors = tuple(2.0 ** m.rng.uniform(-9, 3, m.pick(1, x.shape[-1])))
    return [m.g.add(Lookup(), x, m.g.constant(table)), m.g.add(Rescale(factors, m.output(1.0)), x)]


def conversions(m):
    values, dtype = m.floats(3, m.pick(4, 32, 101)), m.pick(*BYTES, *BYTES, INT16)
    values[0, :4] = np.nan, np.inf, -np.inf, 3e9
    per_row = Quantization.of([0.5, 0.03, 0.125], [0, 3, 100], 0)
    layer = Quantize(dtype, m.pick(per_row, *[m.quant(dtype)] * 3), m.pick("half_even", "half_away"))
    y = m.g.add(layer, m.input(values))
    return [y, m.g.add(Dequantize(), y)]


def near_ties(m):
    """Any other way to divide would show here."""
    dtype = m.pick(*BYTES)
    quant = m.quant(dtype, m.rng.uniform(1, 2) * m.pick(1e-30, 1e-3, 1, 1e30))
    ties = np.float32(np.arange(-255.5, 256) * quant.scale)
    values = np.stack([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    return [m.g.add(Quantize(dtype, quant), m.input(values))]


def _rounded(m, y, scale):
    """Scales and gains are powers of two, so that it is all the same in which order they multiply."""
    dtype, gains = m.pick(*BYTES), (2.0 ** m.rng.integers(0, 3, y.shape[-1])).astype(np.float32)
    quant = m.quant(dtype, 2.0 ** np.round(np.log2(scale)))
    return m.g.add(Quantize(dtype, quant), m.pick(y, *[m.g.binary("mul", y, gains)] * 2))


def float_result(m, curves):
    window, channels, activations = m.window(), m.pick(3, 16, 24, 35), m.pick(*curves)
    groups = m.pick(1, 1, channels)
    layer = m.pick(Conv, Conv, Conv, ConvTranspose)(window, groups, activations=activations)
    x, shape = m.quantized(m.pick(1, 2), *sizes(m.rng, 2, 1, 7), channels), [*window.kernel, channels // groups]
    if m.rng.random() < 0.2:
        layer, groups, shape = Dense(activations=activations), 1, [channels]
    values = m.integers((m.pick(1, 16, 43) if groups == 1 else groups, *shape), -64, 64).astype(np.int8)
    scales = m.rng.uniform(0.01, 0.03, len(values)) / np.sqrt(values[0].size)
    weights = m.g.constant(values, quant=Quantization.of(scales, 0, 0))
    bias = m.g.constant(m.rng.integers(-1000, 1000, len(values)).astype(np.int32))
    return m.g.add(QuantizedWeighted(layer, "float"), x, weights, bias)


def activated(m, curves=STRAIGHT_CURVES, step=0.05):
    return [_rounded(m, float_result(m, curves), step)]


def gated(m):
    shape = m.pick(1, 2), *sizes(m.rng, 2, 1, 9), m.pick(8, 16, 24, 75, 600)
    values = m.floats(*shape)
    values[0, 0, 0, :4] = np.nan, np.inf, -np.inf, 3e9
    gate = m.input(m.floats(shape[0], m.pick(1, 1, shape[1]), 1, shape[3]) + np.float32(0.001))
    return [_rounded(m, m.g.binary("mul", *m.pick(list, reversed)((m.viewed(values, None), gate))), 0.25)]


CASES = [
    convolution,
    unpadded_convolution,
    square_convolution,
    depthwise,
    dense,
    several_blocks,
    sixteen_bits,
    dynamic_quantization,
    arithmetic,
    reductions,
    softmax,
    tables,
    conversions,
    activated,
    gated,
    near_ties,
]


def generated(kind, seed=0, count=40):
    """A graph and its inputs."""
    m = Maker([seed, CASES.index(kind)])
    results = [m.housed(y) for _ in range(count) for y in kind(m)]
    return m.g.finish({f"y{i}": y for i, y in enumerate(results)}), m.inputs
