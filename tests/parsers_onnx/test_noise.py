"""Noise cannot match another runtime's, so it is held to its distribution."""

import math

import numpy as np
import pytest

from armconv.errors import UnsupportedError
from armconv.parsers.onnx import parse
from armconv.parsers.request import Request
from tests.parsers_onnx.models import model_of, saved
from tests.support import evaluate

COUNT = 40_000
CHANCE = 4 / math.sqrt(COUNT)


def test_each_node_gives_independent_normal_values(tmp_path):
    text = f"""(float[n,m] x) => (float[n,m] a, float[n,m] b, double[{COUNT}] c) {{
        a = RandomNormalLike(x)
        b = RandomNormalLike(x)
        c = RandomNormal<shape=[{COUNT}], mean=3.0, scale=0.5, dtype=11, seed=1.0>()
    }}"""
    request, x = Request(saved(tmp_path, model_of(text))), np.zeros((COUNT // 8, 8), np.float32)
    a, b, c = evaluate(parse(request), {"x": x}).values()
    assert (a.shape, a.dtype, c.dtype) == (x.shape, np.float32, np.float64)
    draws = np.stack([a.ravel(), b.ravel(), (c - 3) / 0.5, np.roll(a.ravel(), 1)])
    np.testing.assert_allclose(np.corrcoef(draws), np.eye(4), atol=CHANCE)
    for bound in (-2, -1, 0, 0.5, 2):
        np.testing.assert_allclose((draws < bound).mean(1), (1 + math.erf(bound / math.sqrt(2))) / 2, atol=CHANCE / 2)
    assert [warning.split()[1] for warning in request.warnings] == ["'a'", "'b'", "'c'"]


def test_noise_that_every_pass_of_a_loop_would_repeat_is_refused(tmp_path):
    text = """(int64 n) => (float[n,2] y) {
        y = Loop<body = body (int64 i, bool c) => (bool again, float[2] z) {
            again = Identity(c)
            z = RandomNormal<shape=[2]>()
        }>(n, "")
    }"""
    with pytest.raises(UnsupportedError, match="noise inside a branch or loop"):
        parse(Request(saved(tmp_path, model_of(text))))
