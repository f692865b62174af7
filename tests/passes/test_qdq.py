import numpy as np
import pytest

from armconv.graph import Quantization
from armconv.layers import Dequantize, Reinterpret
from tests.passes.harness import describe, optimized

UNIT = Quantization.of(1)


@pytest.mark.parametrize(
    ("depth", "weight", "expected"),
    [
        (2**15, 64, "Reinterpret QuantizedDense"),
        (2**18, 64, "Reinterpret Dequantize Dequantize MatMul"),
        (2**18, -64, "Reinterpret Dequantize Dequantize MatMul"),
        (2**18, 1, "Reinterpret QuantizedDense"),
    ],
)
def test_products_stay_float_if_their_sums_could_overflow(depth, weight, expected):
    def build(g, x):
        weights = g.constant(np.full((depth, 1), weight, np.int8), quant=UNIT)
        return g.matmul(g.add(Dequantize(), g.add(Reinterpret(UNIT), x)), g.add(Dequantize(), weights))

    assert describe(optimized(build, np.full((1, depth), 192, np.uint8))) == expected
