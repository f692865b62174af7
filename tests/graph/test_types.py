import numpy as np
import pytest

from armconv.errors import ModelError, ShapeError
from armconv.graph import FLOAT32, INT32, UNKNOWN, Quantization, TensorType, UnknownRankError
from armconv.graph.shapes import broadcast, inverse_permutation, normalize_axes, product, unify


def test_an_unknown_size_absorbs_arithmetic():
    assert (3 - UNKNOWN * 2) // 4 % 2 is UNKNOWN
    assert product((2, UNKNOWN)) is UNKNOWN
    assert unify(UNKNOWN, 3, "sizes") == unify(3, UNKNOWN, "sizes") == 3


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ((2, 1), (3,), (2, 3)),
        ((UNKNOWN,), (1,), (UNKNOWN,)),
        ((UNKNOWN,), (5,), (5,)),
        ((0,), (1,), (0,)),
        ((), (UNKNOWN, 2), (UNKNOWN, 2)),
    ],
)
def test_broadcast(a, b, expected):
    assert broadcast(a, b) == broadcast(b, a) == expected


def test_inverse_permutation_undoes_a_transpose():
    assert np.empty((2, 3, 4)).transpose(1, 2, 0).transpose(inverse_permutation((1, 2, 0))).shape == (2, 3, 4)


@pytest.mark.parametrize(("axes", "message"), [((3,), "out of range"), ((-4,), "out of range"), ((2, -1), "twice")])
def test_bad_axes(axes, message):
    with pytest.raises(ShapeError, match=message):
        normalize_axes(axes, 3)


def test_joining_keeps_only_what_both_types_know():
    matrix = TensorType(FLOAT32, (2, 3))
    assert matrix.join(matrix.with_shape((2, 4))).dims == (2, UNKNOWN)
    assert matrix.join(matrix.with_shape((2,))).dims is None
    with pytest.raises(ShapeError, match="cannot be both"):
        matrix.join(TensorType(INT32, (2, 3)))


def test_a_type_admits_what_it_does_not_contradict():
    rows = TensorType(FLOAT32, (UNKNOWN, 3))
    assert [rows.admits(shape) for shape in [(5, 3), None, (5, 4), (3,)]] == [True, True, False, False]


def test_missing_knowledge_points_to_input_shape():
    with pytest.raises(UnknownRankError, match="--input-shape"):
        _ = TensorType(FLOAT32, None).shape
    with pytest.raises(ShapeError, match="--input-shape"):
        _ = TensorType(FLOAT32, (UNKNOWN,)).static_shape


def test_quantisation():
    assert Quantization.of([0.5], [3], axis=1) == Quantization((0.5,), (3,))
    scales, zero_points = Quantization.of([0.5, 2], 1, axis=1).arrays(3)
    assert (scales.tolist(), zero_points.tolist()) == ([[[0.5], [2]]], [[[1], [1]]])
    with pytest.raises(ModelError, match="2 scales and 3 zero points"):
        Quantization.of([1, 2], [0, 0, 0], axis=0)
