"""Values and shapes at the limits of their types, where a native shortcut could differ from a layer's definition."""

import numpy as np
import pytest

from armconv.layers import Pool, Window
from armconv.runtime import Network, deploy
from tests.support import evaluate, graph_of


def run_natively(build, *inputs):
    stored = deploy(graph_of(build, *inputs))
    assert stored.executable, stored.obstacle
    return Network(stored).run({f"x{i}": x for i, x in enumerate(inputs)})["y0"]


def padded_pool(op, rank):
    return Pool(op, Window.of([1] * rank, pads=[(1, 0)] * rank))


@pytest.mark.parametrize("axes", [(0, 2), (2,)])
@pytest.mark.parametrize("value", [np.int8(100), np.int32(2e9), np.uint32(4e9), np.float16(6e4)], ids=repr)
def test_a_mean_survives_sums_that_its_type_cannot_hold(value, axes):
    y = run_natively(lambda g, x: g.reduce("mean", x, axes), np.full((3, 2, 5), value))
    assert np.unique(y).tolist() == [value]


def test_a_sum_is_rounded_to_its_type_only_once():
    x = np.broadcast_to(np.float16([6e4, -6e4, 1]), (2, 4, 3))
    assert run_natively(lambda g, x: g.reduce("sum", x, (0, 2)), x).ravel().tolist() == [2] * 4


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize(
    ("value", "lowest"),
    [(np.True_, False), (np.int8(-3), -128), (np.int16(-3), -32768), (np.uint16(3), 0), (np.float16("-inf"), -65504)],
    ids=repr,
)
def test_the_maximum_of_no_cells_is_the_lowest_finite_value(value, lowest, rank):
    y = run_natively(lambda g, x: g.add(padded_pool("max", rank), x), np.full([1] * (rank + 2), value))
    assert y.ravel().tolist() == [lowest] * (2**rank - 1) + [value]


def test_an_empty_image_is_pooled_by_numpy():
    x = np.zeros((1, 0, 1), np.float32)
    stored = deploy(graph_of(lambda g, x: g.add(padded_pool("max", 1), x), x))
    assert "its input is empty" in stored.obstacle
    assert Network(stored).run({"x0": x})["y0"].item() == np.finfo(np.float32).min


@pytest.mark.parametrize(
    ("op", "size", "factor"), [("mul", 1e4, 1e36), ("mul", 1e-20, 1e-30), ("mul", 1, np.inf), ("div", 1, 0)]
)
def test_an_extreme_factor_scales_the_product_and_not_its_operand(op, size, factor):
    a, b = np.tile(np.float32([2 * size, -size]), (8, 1)), np.full((2, 8), 1 / size, np.float32)
    y = run_natively(lambda g, a, b: g.binary(op, g.matmul(a, b), factor), a, b)
    np.testing.assert_allclose(y, factor if op == "mul" else np.inf, rtol=1e-6)


@pytest.mark.parametrize(
    ("build", "x", "expected"),
    [
        (lambda g, x: g.binary("pow", x, g.constant(np.int32(-(2**31)))), np.int32([-1, 1, 2]), [1, 1, 0]),
        (lambda g, x: g.add(Pool("average", Window.of([2])), x), np.full((1, 2, 1), 6e4, np.float16), [6e4]),
    ],
    ids=["the-lowest-exponent", "a-float16-average"],
)
def test_both_backends_avoid_an_overflow_on_the_way(build, x, expected):
    assert run_natively(build, x).ravel().tolist() == expected
    assert evaluate(graph_of(build, x), {"x0": x})["y0"].ravel().tolist() == expected
