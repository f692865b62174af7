"""Which layers become integer ones, and whether the result still computes the float model."""

from functools import partial

import numpy as np
import onnx
import pytest

import armconv
from armconv.building import read_graph
from armconv.data.compare import real_values
from armconv.graph import FLOAT32, INT64, TensorType
from armconv.layers import (
    Builder,
    Conv,
    ConvTranspose,
    Pool,
    Quantize,
    QuantizedWeighted,
    TopK,
    Unary,
    Weighted,
    Window,
)
from armconv.layers.elementwise import RELU
from armconv.quantizer import BudgetError
from armconv.runtime import deploy
from armconv.serializer.acnn import write_acnn
from tests.quantizer.models import SAMPLES, Case, conv, dense, snr, snr_of_what_varies
from tests.random_graphs import random_model, reference_outputs
from tests.support import normal

IMAGES = normal(16, 6, 6, 3)
PADDED = Window.of((3, 3), pads=[(1, 1)] * 2)


@pytest.mark.parametrize("method", ["mse", "minmax", "percentile"])
@pytest.mark.parametrize("source", ["digits.onnx", "digits.tflite", "digits.prototxt"])
def test_the_sample_classifier_loses_at_most_one_point(source, method, tmp_path):
    armconv.quantize(SAMPLES / source, tmp_path / "q.acnn", calibration=SAMPLES / "calibration.npz", method=method)
    with np.load(SAMPLES / "held_out.npz") as data:
        images, labels = data["image"], data["labels"]

    def accuracy(network):
        shape = network.inputs[0].shape
        return np.mean([network.run({"image": x.reshape(shape)})["probabilities"].argmax() for x in images] == labels)

    quantized = armconv.load(tmp_path / "q.acnn")
    assert accuracy(quantized) >= accuracy(armconv.load(SAMPLES / source)) - 0.01 > 0.95
    assert {"QuantizedConv", "QuantizedDense"} <= {node.layer.kind for node in read_graph(tmp_path / "q.acnn").nodes()}


@pytest.mark.parametrize(
    ("middle", "kinds"),
    [
        (lambda g, x: g.add(RELU, g.binary("add", x, conv(g, x, seed=2))), ["QuantizedConv", "QuantizedAdd"]),
        (lambda g, x: g.binary("sub", x, normal(6, 1, 4)), ["QuantizedSub"]),
        (lambda g, x: g.add(Pool("max", PADDED), x), ["MaxPool"]),
        (lambda g, x: g.add(Pool("average", PADDED), x), ["QuantizedAveragePool"]),
        (lambda g, x: g.add(Pool("average", PADDED, count_padding=True), x), ["Pad", "QuantizedAveragePool"]),
        (lambda g, x: g.binary("mul", x, g.reduce("mean", x, (1, 2))), ["QuantizedMean", "QuantizedMul"]),
        (lambda g, x: g.concat([x, conv(g, x, seed=2, activations=(RELU,))], 3), ["QuantizedConv", "Concat"]),
        (lambda g, x: g.unary("hard_swish", x), ["Lookup"]),
        (lambda g, x: g.binary("mul", x, g.unary("tanh", g.binary("add", g.unary("abs", x), 1))), ["Lookup"]),
        (lambda g, x: g.pad(x, [(0, 0), (0, 0), (0, 0), (1, 2)]), ["Pad"]),
        (lambda g, x: g.unary("exp", x), ["exp", "mul", "Quantize"]),
    ],
)
@pytest.mark.parametrize("activations", ["int8", "uint8"])
def test_layers_between_convolutions(middle, kinds, activations, tmp_path):
    case = Case(tmp_path, lambda g, x: conv(g, middle(g, conv(g, x)), seed=1), (None, None, None, 3))
    options = {"activations": activations, "method": "minmax"}  # No room is kept for other data.
    case.quantize(IMAGES, portable=True, **options)
    assert case.kinds == ["Quantize", "QuantizedConv", *kinds, "QuantizedConv"]
    assert case.snr(IMAGES) > 28
    assert case.quantize(IMAGES, min_snr=15, **options).snr(IMAGES) > 28


def test_a_table_spends_no_integers_on_flat_tails(tmp_path):
    def build(g, x):
        return dense(g, g.unary("sigmoid", dense(g, x, [[1.0]], [0.5])), [[1.0]])

    x = np.float32([-500, 500, *normal(30)])[:, None]
    case = Case(tmp_path, build, (None, 1)).quantize(x, min_snr=-np.inf, portable=True)
    (table,) = (node for node in read_graph(case.output).nodes() if node.layer.kind == "Lookup")
    assert 12 / 255 < table.inputs[0].quant.scale < 14 / 255  # A sigmoid is within 1/510 of its limits past 6.2.


@pytest.mark.parametrize("seed", range(24))
def test_random_graphs_stay_close_to_onnx_runtime(seed, tmp_path):
    model, inputs = random_model(seed)
    onnx.save(model, tmp_path / "model.onnx")
    quantize = partial(armconv.quantize, tmp_path / "model.onnx", tmp_path / "q.acnn", calibration=[inputs], threads=1)
    if not any(isinstance(node.layer, Weighted) for node in armconv.load(tmp_path / "model.onnx").graph.nodes()):
        with pytest.raises(armconv.UnsupportedError, match="no convolution, dense layer or embedding"):
            quantize()
        return
    report = quantize()
    got = armconv.load(tmp_path / "q.acnn", threads=1).run(inputs)
    for name, expected in reference_outputs(model, inputs).items():
        if not np.allclose(got[name], expected, rtol=1e-4, atol=1e-4):
            assert snr(got[name], expected) > 20
            assert snr_of_what_varies(got[name], expected) == pytest.approx(report.output_snr[name], abs=0.5)


def test_weights_are_symmetric_per_channel(tmp_path):
    weights = normal(3, 8) * np.float32([[1e-3], [1], [1e3]])
    case = Case(tmp_path, lambda g, x: dense(g, x, weights), (None, 8)).quantize(normal(64, 8))
    (packed,) = (
        node.inputs[1] for node in read_graph(case.output).nodes() if isinstance(node.layer, QuantizedWeighted)
    )
    assert packed.quant.zero_points == (0, 0, 0)
    np.testing.assert_allclose(packed.quant.scales, np.abs(weights).max(1) / 127, rtol=1e-6)


def test_dead_channels_keep_their_bias(tmp_path):
    weights, bias = normal(3, 8) * np.float32([[0], [1e-12], [0]]), [7.0, -1e4, 0.0]
    case = Case(tmp_path, lambda g, x: dense(g, x, weights, bias), (None, 8)).quantize(normal(64, 8))
    np.testing.assert_allclose(case.outputs(normal(1, 8))[0], [bias], rtol=1e-6)


@pytest.mark.parametrize("layer", [Conv(PADDED, groups=2), ConvTranspose(Window.of((3, 3), (2, 2)), groups=2)])
def test_bias_correction_removes_the_shift_of_each_channel(layer, tmp_path):
    case = Case(
        tmp_path, lambda g, x: g.add(layer, x, g.constant(normal(6, 3, 3, 2)), g.constant(normal(6))), (None, 4, 4, 4)
    )
    x = np.random.default_rng(0).integers(0, 256, (8, 4, 4, 4)).astype(np.float32) * np.float32([1, 0, 1, 1])

    def shift(**options):
        case.quantize(x, ranges={"x0": (0, 255)}, **options)
        return np.abs(np.subtract(*case.outputs(x)).mean((0, 1, 2))).max()

    assert shift() < shift(bias_correction=False) / 20


def test_an_embedding_is_stored_in_bytes(tmp_path):
    table = normal(512, 32) * np.geomspace(1e-3, 1, 512, dtype=np.float32)[:, None]
    case = Case(tmp_path, lambda g, ids: g.gather(g.constant(table), ids), TensorType(INT64, (1, 4)))
    case.quantize(np.arange(32).reshape(8, 4))
    assert case.report.weight_bytes_after == table.size + 4 * len(table)
    assert snr(case.network.run({"x0": [[0, 1, 2, 3]]})["y0"][0], table[:4]) > 40


def _three_layers(g, x):
    """The second layer needs a small channel that lies beside a huge one."""
    y = g.unary("abs", dense(g, x, np.diag([1e3, 1, 1, 1]), name="first"))
    y = g.unary("abs", dense(g, y, np.diag([1e-3, 1, 1, 1]), name="second"))
    return dense(g, y, normal(4, 4), name="third")


def _float_layers(case):
    return [layer.name for layer in case.report.layers if layer.kind == "Dense" and not layer.quantized]


@pytest.mark.parametrize(("names", "kept"), [(["second"], ["second"]), ("*ir*", ["first", "third"])])
def test_layers_stay_float_by_name(names, kept, tmp_path):
    case = Case(tmp_path, _three_layers, (None, 4)).quantize(normal(32, 4), keep_float=names, min_snr=-np.inf)
    assert _float_layers(case) == kept
    assert case.kinds.count("Dense") == len(kept)


def test_the_budget_keeps_only_the_noisy_layer_in_float(tmp_path):
    case, x = Case(tmp_path, _three_layers, (None, 4)), normal(32, 4)
    assert case.quantize(x, min_snr=-np.inf).snr(x) < 15 < case.quantize(x).snr(x)
    assert case.quantize(x, min_snr=30).snr(x) >= 30
    assert case.report.kept_for_budget == _float_layers(case) == ["second"]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"min_snr": 120, "portable": True}, BudgetError, "budget of 120 dB"),
        ({"keep_float": ["fourth"]}, armconv.InputError, "no layer 'fourth'"),
        ({"keep_float": ["*"]}, armconv.InputError, "nothing to quantise"),
        ({"ranges": {"z": [0, 1]}}, armconv.InputError, "no such tensors"),
        ({"method": "best"}, armconv.InputError, "one of mse, minmax, percentile"),
        ({"method": "percentile", "percentile": 0.99}, armconv.InputError, "above 50"),
        ({"percentile": 99}, armconv.InputError, "the method is mse"),
    ],
)
def test_what_cannot_be_done_writes_nothing(options, error, message, tmp_path):
    case = Case(tmp_path, _three_layers, (None, 4))
    with pytest.raises(error, match=message):
        case.quantize(normal(8, 4), **options)
    assert not case.output.exists()


def test_a_quantised_model_is_refused(tmp_path):
    case = Case(tmp_path, conv, (1, 6, 6, 3)).quantize(IMAGES)
    with pytest.raises(armconv.InputError, match="quantised already"):
        armconv.quantize(case.output, tmp_path / "again.acnn", calibration={"x0": IMAGES})


@pytest.mark.parametrize("activations", ["int8", "uint8"])
def test_integer_inputs_and_outputs(activations, tmp_path):
    case = Case(tmp_path, lambda g, x: conv(g, x, activations=(Unary("tanh"),)), (None, 6, 6, 3))
    _, expected = case.quantize(IMAGES).outputs(IMAGES)
    network = case.quantize(
        IMAGES, activations=activations, integer_inputs=True, integer_outputs=True, portable=True
    ).network
    (x,), (y,) = network.inputs, network.outputs
    assert (x.dtype, y.dtype, case.kinds) == (activations, activations, ["QuantizedConv", "Lookup"])
    got = network.run({"x0": Quantize(x.dtype, x.quantization).evaluate(IMAGES)})["y0"]
    assert (
        30
        < snr_of_what_varies(real_values(got, y.quantization), expected)
        == pytest.approx(case.report.output_snr["y0"], abs=0.01)
    )


def test_variables_carry_over_between_samples_and_stay_float(tmp_path):
    g = Builder()
    x, total = (g.input(name, TensorType(FLOAT32, (1, 1))) for name in ("x", "total"))
    g.states["total"], total = np.zeros((1, 1), np.float32), g.binary("add", total, x)
    write_acnn(tmp_path / "sum.acnn", deploy(g.finish({"y": dense(g, total, [[2.0]]), "total": total})))
    steps = np.float32([[1], [2], [3], [4]])
    armconv.quantize(tmp_path / "sum.acnn", tmp_path / "q.acnn", calibration={"x": steps})
    network = armconv.load(tmp_path / "q.acnn")
    np.testing.assert_allclose([network.run({"x": [x]})["y"].item() for x in steps], [2, 6, 12, 20], atol=0.05)


@pytest.mark.parametrize("offset", [0, 1e3, 1e3 * normal(16)], ids=["none", "shared", "per class"])
def test_a_ruined_model_is_not_written_even_if_a_bias_hides_it(offset, tmp_path):
    """The layer takes away what all features share, beside which their differences round to zero."""
    x, picks = normal(32, 17), np.eye(17)[1:] - np.eye(17)[0]
    case = Case(tmp_path, lambda g, x: dense(g, x, picks, np.zeros(16) + offset), (1, 17))
    assert case.quantize(x).report.output_snr["y0"] > 30
    before, swamped = case.output.read_bytes(), x + 1e4 * np.float32([[1], [-1]] * 16)
    with pytest.raises(BudgetError, match="budget of 15 dB"):
        case.quantize(swamped, portable=True)
    assert case.output.read_bytes() == before
    assert case.quantize(swamped).kinds == ["Dequantize", "Dense"]


def test_a_choice_of_classes_is_judged_by_its_scores(tmp_path):
    def build(g, x):
        return g.add_many(TopK(1), _three_layers(g, x), g.vector([2]))[1]

    case, x = Case(tmp_path, build, (None, 4)), normal(64, 4)
    assert case.quantize(x).report.kept_for_budget == ["second"]
    assert np.mean(np.equal(*case.outputs(x))) > 0.9
