"""Quantisation and the integer operators.

ONNX passes scales and zero points beside plain integers. Constant ones are attached to the tensor for the length
of one operator; those that a run decides stay in the graph as arithmetic.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from armconv.errors import ModelError, ShapeError
from armconv.graph import FLOAT32, INT32, DType, Quantization, Tensor
from armconv.graph.shapes import normalize_axis
from armconv.layers import (
    Builder,
    Conv,
    Dense,
    Dequantize,
    DynamicQuantize,
    Pool,
    Quantize,
    QuantizedBinary,
    QuantizedWeighted,
    Requantization,
    Weighted,
)
from armconv.layers.checks import require_kind, require_same_dtype
from armconv.layers.quant_building import byte_matmul, reinterpret
from armconv.layers.quant_conversion import UINT8
from armconv.parsers.onnx.convolution import AutoPad, kernel_of, window_of
from armconv.parsers.onnx.registry import Ints, onnx_op
from armconv.parsers.onnx.tensors import element_type
from armconv.parsers.onnx.values import arange

MICROSOFT = "com.microsoft"


@dataclass(frozen=True)
class Grid:
    """A scale and zero point: one pair, or one per index of `axis`, or one per `block` of indices along it."""

    scale: Tensor
    zero_point: Tensor
    axis: int = 0
    block: int = 0

    @classmethod
    def of(cls, g: Builder, scale: Tensor | None, zero_point: Tensor | None, dtype: DType, axis: int = 0) -> "Grid":
        scale, zero_point = scale or g.constant(1, FLOAT32), zero_point or g.constant(0, dtype)
        require_kind(scale, "f", "the scale")
        require_kind(zero_point, "iu", "the zero point")
        if zero_point.dtype != dtype:
            raise ShapeError(f"the zero point is {zero_point.type}, but the integers are {dtype}")
        scale, zero_point = (g.reshape(x, []) if x.type.size == 1 else x for x in (g.cast(scale, FLOAT32), zero_point))
        return cls(scale, zero_point, axis)

    @property
    def is_per_tensor(self) -> bool:
        return self.scale.rank == self.zero_point.rank == 0

    def fixed(self, x: Tensor) -> Quantization | None:
        """The quantisation of `x`, if a type can hold it."""
        scales, zero_points = self.scale.data, self.zero_point.data
        if scales is None or zero_points is None or self.block or max(scales.ndim, zero_points.ndim) > 1:
            return None
        scales = scales if scales.ndim else np.broadcast_to(scales, zero_points.shape)
        return Quantization.of(scales, zero_points, normalize_axis(self.axis, x.rank) if scales.ndim else None)

    def spread(self, g: Builder, x: Tensor, dtype: DType = FLOAT32) -> tuple[Tensor, Tensor]:
        """The scale, and the zero point as `dtype`, shaped to broadcast against `x`."""

        def along(values: Tensor) -> Tensor:
            if self.block and values.rank:
                return g.gather(values, g.binary("div", arange(g, g.dim(x, self.axis)), self.block), self.axis)
            if values.rank == 1:
                return g.unsqueeze(values, range(1, x.rank - normalize_axis(self.axis, x.rank)))
            return values

        return along(self.scale), along(g.cast(self.zero_point, dtype))

    def center(self, g: Builder, x: Tensor, dtype: DType = FLOAT32) -> Tensor:
        return g.binary("sub", g.cast(x, dtype), self.spread(g, x, dtype)[1])

    def dequantize(self, g: Builder, x: Tensor) -> Tensor:
        if quant := self.fixed(x):
            return g.add(Dequantize(), reinterpret(g, x, quant))
        return g.binary("mul", self.center(g, x), self.spread(g, x)[0])

    def quantize(self, g: Builder, x: Tensor) -> Tensor:
        if quant := self.fixed(x):
            return reinterpret(g, g.add(Quantize(self.zero_point.dtype, quant), x), None)
        return self.narrow(g, g.binary("div", g.cast(x, FLOAT32), self.spread(g, x)[0]))

    def narrow(self, g: Builder, steps: Tensor) -> Tensor:
        limits = np.iinfo(self.zero_point.dtype)
        shifted = g.binary("add", g.unary("round", steps), self.spread(g, steps)[1])
        return g.cast(g.unary("clip", shifted, limits.min, limits.max), self.zero_point.dtype)

    def requantization(self) -> Requantization | None:
        quant = self.fixed(self.scale) if self.is_per_tensor else None
        return Requantization(self.zero_point.dtype, quant, "half_even") if quant else None


def _blocked(grid: Grid, block_size: int) -> Grid:
    if block_size < 0 or (grid.scale.rank > 1 and not block_size):
        raise ShapeError(f"block_size {block_size} does not suit the scale {grid.scale.type}")
    return replace(grid, block=block_size)


@onnx_op("QuantizeLinear", since=10)
@onnx_op("QuantizeLinear", domain=MICROSOFT)
def import_quantize(
    g: Builder,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: Literal[0, 1] = 0,
    saturate: bool = True,  # It concerns only the 8-bit floats, which are refused.
) -> Tensor:
    dtype = element_type(output_dtype) if output_dtype else zero_point.dtype if zero_point else UINT8
    grid = Grid.of(g, g.cast(scale, FLOAT32), zero_point, dtype, axis)
    return _blocked(grid, block_size).quantize(g, g.cast(x, FLOAT32))


@onnx_op("DequantizeLinear", since=10, stored_types=True)
@onnx_op("DequantizeLinear", domain=MICROSOFT, stored_types=True)
def import_dequantize(
    g: Builder,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    y = _blocked(Grid.of(g, scale, zero_point, x.dtype, axis), block_size).dequantize(g, x)
    return g.cast(y, element_type(output_dtype) if output_dtype else scale.dtype)


@onnx_op("DynamicQuantizeLinear", since=11)
def import_dynamic_quantize(g: Builder, x: Tensor) -> tuple[Tensor, ...]:
    return g.add_many(DynamicQuantize(), x)


def _integer_layer(
    g: Builder, layer: Weighted, x: Tensor, weights: Tensor, bias: Tensor | None, *grids: Grid
) -> Tensor:
    """`grids` are those of `x`, of the weights and, unless the sums are wanted, of the output."""
    x_grid, weight_grid, *output = grids
    if not x_grid.is_per_tensor:
        raise ShapeError("the input needs one scale and one zero point")
    bias = bias or g.expand(g.constant(0, INT32), [g.dim(weights, 0)])
    x_quant, weight_quant = x_grid.fixed(x), weight_grid.fixed(weights)
    if not weight_quant:
        sums = g.add(layer, x_grid.center(g, x, INT32), weight_grid.center(g, weights, INT32), bias)
    else:
        inputs = reinterpret(g, x, x_quant), reinterpret(g, weights, weight_quant), bias
        if x_quant and output and (target := output[0].requantization()):
            return reinterpret(g, g.add(QuantizedWeighted(layer, target), *inputs), None)
        sums = g.add(QuantizedWeighted(layer, "sums"), *inputs, *(() if x_quant else (x_grid.scale, x_grid.zero_point)))
    return _requantized(g, sums, x_grid.scale, weight_grid.scale, *output) if output else sums


def _requantized(g: Builder, sums: Tensor, a_scale: Tensor, b_scale: Tensor, output: Grid) -> Tensor:
    factor = g.binary("div", g.binary("mul", a_scale, b_scale), output.spread(g, sums)[0])
    return output.narrow(g, g.binary("mul", g.cast(sums, FLOAT32), factor))


def _convolve(g: Builder, layer: Conv, x: Tensor, weights: Tensor, bias: Tensor | None, *grids: Grid) -> Tensor:
    x, weights = (g.channels_last(tensor, layer.window.rank + 2) for tensor in (x, weights))
    return g.channels_first(_integer_layer(g, layer, x, weights, bias, *grids))


@onnx_op("ConvInteger", since=10)
def import_conv_integer(
    g: Builder,
    x: Tensor,
    w: Tensor,
    x_zero_point: Tensor | None = None,
    w_zero_point: Tensor | None = None,
    *,
    group: int = 1,
    pads: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    kernel_shape: Ints = (),
    auto_pad: AutoPad = "NOTSET",
) -> Tensor:
    layer = Conv(window_of(kernel_of(w, kernel_shape), strides, dilations, pads, auto_pad), group)
    grids = Grid.of(g, None, x_zero_point, x.dtype), Grid.of(g, None, w_zero_point, w.dtype)
    return _convolve(g, layer, x, w, None, *grids)


@onnx_op("QLinearConv", since=10)
def import_qlinear_conv(
    g: Builder,
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Ints = (),
    kernel_shape: Ints = (),
    dilations: Ints = (),
    auto_pad: AutoPad = "NOTSET",
    pads: Ints = (),
    group: int = 1,
) -> Tensor:
    layer = Conv(window_of(kernel_of(w, kernel_shape), strides, dilations, pads, auto_pad), group)
    grids = Grid.of(g, x_scale, x_zero_point, x.dtype), Grid.of(g, w_scale, w_zero_point, w.dtype)
    return _convolve(g, layer, x, w, bias, *grids, Grid.of(g, y_scale, y_zero_point, y_zero_point.dtype))


def _multiply_matrices(g: Builder, a: Tensor, b: Tensor, rows: Grid, columns: Grid, *output: Grid) -> Tensor:
    """A vector of scales or zero points runs along the rows of `a` and the output, and the columns of `b`."""
    by_column = max(columns.scale.rank, columns.zero_point.rank) < 2
    if b.data is not None and b.rank == 2 and by_column and all(grid.is_per_tensor for grid in (rows, *output)):
        return _integer_layer(g, Dense(), a, g.transpose(b, (1, 0)), None, rows, columns, *output)
    rows, columns = replace(rows, axis=-2), replace(columns, axis=-1)
    sums = byte_matmul(g, rows.center(g, a), columns.center(g, b))
    return _requantized(g, sums, rows.spread(g, a)[0], columns.scale, replace(*output, axis=-2)) if output else sums


@onnx_op("MatMulInteger", since=10)
def import_matmul_integer(
    g: Builder, a: Tensor, b: Tensor, a_zero_point: Tensor | None = None, b_zero_point: Tensor | None = None
) -> Tensor:
    return _multiply_matrices(g, a, b, Grid.of(g, None, a_zero_point, a.dtype), Grid.of(g, None, b_zero_point, b.dtype))


def _operands(g: Builder, *inputs: Tensor | None) -> list[tuple[Tensor, Grid]]:
    """Inputs that come as (integers, scale, zero point) each."""
    triples = [inputs[start : start + 3] for start in range(0, len(inputs), 3)]
    operands = [(x, Grid.of(g, s, z, x.dtype)) for x, s, z in triples if x and s] if len(inputs) % 3 == 0 else []
    if not operands or len(operands) < len(triples):
        raise ModelError("every operand needs its integers, a scale and a zero point")
    return operands


@onnx_op("QLinearMatMul", since=10)
def import_qlinear_matmul(g: Builder, *inputs: Tensor) -> Tensor:
    if len(inputs) != 8:
        raise ModelError(f"the operator takes 8 inputs, not {len(inputs)}")
    (a, rows), (b, columns) = _operands(g, *inputs[:6])
    return _multiply_matrices(g, a, b, rows, columns, Grid.of(g, inputs[6], inputs[7], inputs[7].dtype))


def _arithmetic(op: Literal["add", "mul"]) -> Callable[..., Tensor]:
    def import_arithmetic(
        g: Builder,
        a: Tensor,
        a_scale: Tensor,
        a_zero_point: Tensor | None,
        b: Tensor,
        b_scale: Tensor,
        b_zero_point: Tensor | None,
        y_scale: Tensor,
        y_zero_point: Tensor | None = None,
    ) -> Tensor:
        require_same_dtype(a, b)
        operands = _operands(g, a, a_scale, a_zero_point, b, b_scale, b_zero_point)
        output = Grid.of(g, y_scale, y_zero_point, a.dtype)
        a, b = (reinterpret(g, x, grid.fixed(x)) for x, grid in operands)
        if a.quant and b.quant and (target := output.requantization()):
            return reinterpret(g, g.add(QuantizedBinary(op, target), a, b), None)
        return output.quantize(g, g.binary(op, *(grid.dequantize(g, x) for x, grid in operands)))

    return import_arithmetic


onnx_op("QLinearAdd", domain=MICROSOFT)(_arithmetic("add"))
onnx_op("QLinearMul", domain=MICROSOFT)(_arithmetic("mul"))


@onnx_op("QLinearConcat", domain=MICROSOFT)
def import_qlinear_concat(g: Builder, y_scale: Tensor, y_zero_point: Tensor, *inputs: Tensor, axis: int) -> Tensor:
    output = Grid.of(g, y_scale, y_zero_point, y_zero_point.dtype)
    return g.concat([output.quantize(g, grid.dequantize(g, x)) for x, grid in _operands(g, *inputs)], axis)


def _in_float(name: str, function: Callable[..., Tensor]) -> None:
    """Register the float operator `function(g, x, **attributes)` between two conversions."""

    def import_operator(
        g: Builder,
        x: Tensor,
        x_scale: Tensor,
        x_zero_point: Tensor | None,
        y_scale: Tensor,
        y_zero_point: Tensor | None = None,
        **attributes: object,
    ) -> Tensor:
        y = function(g, Grid.of(g, x_scale, x_zero_point, x.dtype).dequantize(g, x), **attributes)
        return Grid.of(g, y_scale, y_zero_point, x.dtype).quantize(g, y)

    own = inspect.signature(import_operator)
    parameters = [*list(own.parameters.values())[:-1], *list(inspect.signature(function).parameters.values())[2:]]
    vars(import_operator)["__signature__"] = own.replace(parameters=parameters)
    onnx_op(name, domain=MICROSOFT)(import_operator)


def _leaky_relu(g: Builder, x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return g.unary("leaky_relu", x, alpha)


def _global_average(g: Builder, x: Tensor, *, channels_last: bool = False) -> Tensor:
    y = g.reduce("mean", x if channels_last else g.channels_last(x), range(1, x.rank - 1))
    return y if channels_last else g.channels_first(y)


def _average_pool(
    g: Builder,
    x: Tensor,
    *,
    channels_last: bool = False,
    pads: Ints = (),
    kernel_shape: Ints,
    count_include_pad: bool = False,
    strides: Ints = (),
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
) -> Tensor:
    layer = Pool("average", window_of(kernel_shape, strides, (), pads, auto_pad, ceil_mode), count_include_pad)
    return g.add(layer, x) if channels_last else g.channels_first(g.add(layer, g.channels_last(x)))


_in_float("QLinearSigmoid", lambda g, x: g.unary("sigmoid", x))
_in_float("QLinearLeakyRelu", _leaky_relu)
_in_float("QLinearGlobalAveragePool", _global_average)
_in_float("QLinearAveragePool", _average_pool)
