"""The weights that the quantiser writes take AVX2's quickest path."""

import numpy as np
import pytest

from armconv.building import read_graph
from armconv.layers import QuantizedWeighted
from armconv.quantizer.pairing import with_small_fours
from tests.quantizer.models import Case, dense
from tests.support import normal


def largest_sum(weights):
    """Of the products that meet in 16 bits, with the worst bytes."""
    rows = [row.tolist() + [0] * 8 for row in weights.reshape(-1, weights.shape[-1])]
    starts = [k for k in range(weights.shape[-1]) if k % 8 in (0, 2)]
    fours = [[row[k + i] for i in (0, 1, 4, 5)] for row in rows for k in starts]
    return max(255 * sum(max(sign * weight, 0) for weight in four) for four in fours for sign in (1, -1))


@pytest.mark.parametrize("shape", [(5, 16), (3, 21), (4, 3, 3, 24)])
def test_only_fours_that_could_overflow_are_shrunk(shape):
    weights = np.random.default_rng(0).integers(-128, 128, shape, np.int8)
    assert largest_sum(weights) > 2**15 > largest_sum(with_small_fours(weights)) > 31000
    np.testing.assert_array_equal(with_small_fours(weights // 4), weights // 4, strict=True)


def test_a_lone_large_weight_gets_all_eight_bits(tmp_path):
    weights = normal(8, 64)
    weights[0, 5] = 100
    case = Case(tmp_path, lambda g, x: dense(g, x, weights), (None, 64)).quantize(normal(64, 64))
    (steps,) = (
        node.inputs[1].data for node in read_graph(case.output).nodes() if isinstance(node.layer, QuantizedWeighted)
    )
    assert largest_sum(steps) < 2**15
    assert steps[0, 5] > 120
