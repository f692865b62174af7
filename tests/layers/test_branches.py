import numpy as np
import pytest

from armconv import InputError, ModelError
from armconv.runtime import Network, deploy
from tests.support import graph_of


def reshaping(first, second):
    def build(g, x, condition):
        return g.branch(condition, lambda g: [g.reshape(x, first)], lambda g: [g.reshape(x, second)])

    return graph_of(build, (6,), np.array(True))


@pytest.mark.parametrize("fitting", [True, False])
def test_a_side_that_does_not_fit_fails_only_when_taken(fitting):
    network = Network(deploy(reshaping([2, 3], [4]) if fitting else reshaping([4], [2, 3])))
    x = np.arange(6, dtype=np.float32)
    assert network.run({"x0": x, "x1": np.array(fitting)})["y0"].tolist() == [[0, 1, 2], [3, 4, 5]]
    with pytest.raises(InputError, match=r"cannot reshape \[6\] to \[4\]"):
        network.run({"x0": x, "x1": np.array(not fitting)})


def test_a_model_in_which_neither_side_fits_is_invalid():
    with pytest.raises(ModelError, match="cannot reshape"):
        reshaping([4], [5])
