"""Values at the ends of what a type or a shape can hold."""

import numpy as np
import pytest

from armconv.layers import Pool, Range, Resize, Window, run_graph
from tests.support import assert_close, graph_of, normal


def computed(layer, *inputs):
    return run_graph(graph_of(lambda g, *xs: g.add(layer, *xs), *inputs), inputs)[0]


def test_padding_never_wins_a_maximum_unless_it_fills_the_window():
    x = np.array([-np.inf, -np.inf, 1], np.float32).reshape(1, 3, 1)
    y = computed(Pool("max", Window.of([2], pads=[(2, 1)])), x)
    assert y.ravel().tolist() == [np.finfo(np.float32).min, -np.inf, -np.inf, 1, 1]


@pytest.mark.parametrize("bounds", [(0, 2**60 + 1, 2**59), (5, -(2**60), -(2**59)), (7, 2, -2), (2, 7, -1), (1, 7, 3)])
def test_a_range_of_integers_is_counted_exactly(bounds):
    assert computed(Range(), *map(np.array, bounds)).tolist() == list(range(*bounds))


def test_an_empty_batch_can_be_resized_to_sizes():
    assert_close(computed(Resize((0, 1), "linear"), normal(0, 3), np.array([0, 6])), normal(0, 6))
