"""Files of one layer or a few give what Arm NN computes from them."""

import pytest

import armconv
from tests.armnn.files import single_layer
from tests.armnn.layer_cases import OF_20_08, OF_23_08
from tests.armnn.oracle import assert_same_outputs, with_23_08

CASES = [
    pytest.param(*case, id=name, marks=mark)
    for cases, mark in ((OF_20_08, pytest.mark.armnn), (OF_23_08, with_23_08))
    for name, case in cases.items()
]


@pytest.mark.filterwarnings("ignore:.*biases are left out")
@pytest.mark.parametrize(("table", "inputs", "outputs", "steps"), CASES)
def test_a_layer_gives_the_result_of_arm_nn(armnn, table, inputs, outputs, steps, tmp_path):
    path = tmp_path / "layer.armnn"
    values = single_layer(path, table, inputs, outputs)
    assert_same_outputs(armconv.load(path, backend="numpy").run(values), armnn.run(path, values.values()), steps=steps)
