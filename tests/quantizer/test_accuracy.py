"""Each way in which the quantiser keeps a network's answers, on a model that needs it."""

import numpy as np
import onnxruntime
import pytest

import armconv
from armconv.building import read_graph
from armconv.data import ImageOptions
from armconv.graph import BOOL, TensorType
from armconv.layers import Conv, Pool, Softmax, Unary, Window
from armconv.quantizer import BudgetError
from armconv.quantizer.filters import LayerInputs, filter_scales, nearest_filters
from armconv.quantizer.nesting import all_nodes
from tests.quantizer.models import SAMPLES, Case, conv, dense, snr
from tests.support import graph_of, normal

LEVELS = np.geomspace(1, 300, 16, dtype=np.float32)
PADDED = Window.of((3, 3), pads=[(1, 1)] * 2)


def _inverted_bottleneck(activation):
    """With squeeze-excite, and channels of very different sizes which the next weights even out."""

    def build(g, x):
        def layer(x, weights, groups=1, activations=()):
            window = PADDED if groups > 1 else Window.of((1, 1))
            parts = g.constant(np.float32(weights)), g.constant(np.zeros(len(weights), np.float32))
            return g.add(Conv(window, groups, activations=activations), x, *parts)

        y = layer(x, (normal(16, 1, 1, 3).T * LEVELS).T, activations=(activation,))
        y = layer(y, normal(16, 3, 3, 1) / 3, groups=16, activations=(activation,))
        gate = layer(g.reduce("mean", y, (1, 2)), normal(16, 1, 1, 16) / LEVELS / 4, activations=(Unary("sigmoid"),))
        return layer(g.binary("mul", y, gate), normal(8, 1, 1, 16) / LEVELS)

    return build


@pytest.mark.parametrize("activation", [Unary("silu"), Unary("hard_swish"), Unary("clip", 0, np.inf)], ids=str)
def test_quiet_channels_survive_beside_loud_ones(activation, tmp_path):
    case, x = Case(tmp_path, _inverted_bottleneck(activation), (None, 6, 6, 3)), normal(8, 6, 6, 3, seed=9)
    case.quantize(normal(24, 6, 6, 3), min_snr=-np.inf)
    assert case.kinds.count("QuantizedConv") == 4
    assert case.snr(x) > 24
    armconv.convert(case.output, tmp_path / "int8.onnx")
    (exported,) = onnxruntime.InferenceSession(tmp_path / "int8.onnx").run(None, {"x0": x})
    assert snr(exported, case.outputs(x)[0]) > 40


def test_gains_follow_channels_through_pooling_and_flattening(tmp_path):
    def build(g, x):
        y = g.add(Conv(Window.of((1, 1))), x, g.constant((normal(16, 1, 1, 3).T * LEVELS).T), g.constant(0 * LEVELS))
        y = g.reshape(g.add(Pool("max", Window.of((2, 2), (2, 2))), y), (1, 144))
        return dense(g, y, normal(8, 144) / np.tile(LEVELS, 9))

    case = Case(tmp_path, build, (1, 6, 6, 3)).quantize(normal(32, 6, 6, 3), min_snr=-np.inf)
    assert case.kinds == ["Quantize", "QuantizedConv", "MaxPool", "Reshape", "QuantizedDense"]
    assert case.snr(normal(1, 6, 6, 3, seed=9)) > 30


@pytest.mark.parametrize(("shape", "kept"), [((1, 64), []), ((1, 4, 64), ["loud"])], ids=["vector", "map"])
def test_a_map_gets_more_floats_than_a_vector(shape, kept, tmp_path):
    """The first layer takes away what its inputs share, which leaves about 22 dB."""

    def build(g, x):
        return dense(
            g, g.unary("sin", dense(g, x, (np.eye(64) - np.roll(np.eye(64), 1, 1)) / 8, name="loud")), normal(256, 64)
        )

    rng = np.random.default_rng(0)
    x = np.float32(rng.uniform(-1, 1, (32, *shape[1:])) + rng.uniform(-19, 19, (32, *shape[1:-1], 1)))
    case = Case(tmp_path, build, shape)
    assert 20 < case.quantize(x, min_snr=15, method="minmax", ranges={"x0": (-20, 20)}).report.output_snr["y0"] < 25
    assert case.quantize(x, method="minmax", ranges={"x0": (-20, 20)}).report.kept_for_budget == kept


@pytest.mark.parametrize("seed", range(3))
def test_rounding_errors_cancel_where_inputs_vary_together(seed):
    weights, mixing = normal(8, 48, seed=seed), normal(6, 48, seed=seed + 10)
    (node,) = graph_of(lambda g, x: dense(g, x, weights), (None, 48)).nodes()
    inputs, scales = LayerInputs(node), filter_scales(weights, 64)
    for sample in normal(8, 100, 6, seed=seed + 20):
        inputs.add(sample @ mixing)
    carried = inputs.rounded(weights, scales, 64, np.ones(48, np.float32), is_centered=False)
    x = normal(100, 6, seed=seed + 30) @ mixing
    ratios = [snr(x @ (steps.T * scales), x @ weights.T) for steps in (carried, nearest_filters(weights, scales, 64))]
    assert ratios[0] > ratios[1] + 6


def test_a_range_that_varies_between_samples_is_found_in_each_run(tmp_path):
    case = Case(tmp_path, lambda g, x: dense(g, x, normal(8, 256)), (1, 256))
    assert "DynamicQuantize" not in case.quantize(normal(32, 256)).kinds
    case.quantize(normal(32, 256) * np.geomspace(1e-3, 1, 32, dtype=np.float32)[:, None])
    assert case.kinds[-2:] == ["DynamicQuantize", "QuantizedDense"]
    assert case.snr(normal(1, 256, seed=1) / 100) > 30


def test_held_out_samples_set_no_range_but_fail_the_check(tmp_path):
    case, x = Case(tmp_path, lambda g, x: dense(g, x, normal(8, 256)), (1, 256)), normal(40, 256)
    report = case.quantize(x).report
    assert (report.samples, report.held_out) == (40, 8)
    x[4::5] *= 100
    with pytest.raises(BudgetError, match="budget of 15 dB"):
        case.quantize(x, portable=True)
    assert case.quantize(x).kinds == ["Dequantize", "Dense"]
    assert case.quantize(x, min_snr=-np.inf).report.ranges == report.ranges


def test_lost_answers_fail_whatever_the_ratio(tmp_path):
    """Two classes always lie closer than a step, and far above the others."""
    x = normal(32, 8)
    x[:, 0] = np.abs(x[:, 0]) + 3
    x[:, 1] = x[:, 0] + normal(32, seed=1) / 1e4
    case = Case(tmp_path, lambda g, x: g.add(Softmax(-1), dense(g, x, np.eye(8))), (1, 8))
    report = case.quantize(x, min_snr=-np.inf).report
    assert report.output_snr["y0"] > 25
    assert report.answers[0].share < 0.8
    with pytest.raises(BudgetError, match="changes the answers in 'y0'"):
        case.quantize(x, portable=True)
    assert case.quantize(x).report.answers[0].share == 1


def test_a_layer_that_must_compute_in_float_keeps_small_weights_if_it_can(tmp_path):
    """The input's offset swamps its steps. The last layer has a weight that swamps the others, on an idle channel."""
    first, last = normal(256, 256), normal(16, 256, seed=1)
    first -= first.mean(1, keepdims=True)
    first[0], last[:, 0] = 0, 1e4
    case = Case(tmp_path, lambda g, x: dense(g, dense(g, x, first, name="first"), last, name="last"), (None, 256))
    x = normal(2, 2000, 256, seed=2) + np.float32(np.linspace(-300, 300, 2000))[:, None]
    report = case.quantize({"x0": x[0].reshape(20, 100, 256)}).report
    assert [(layer.quantized, layer.bits) for layer in report.layers] == [(False, 8), (False, 32)]
    assert "every layer computes in float" in report.warnings[0]
    assert case.snr(x[1]) > 20
    assert case.output.stat().st_size < 0.4 * case.path.stat().st_size


def _two_branches(g, x, is_first):
    return g.branch(is_first, *(lambda g, seed=seed: [conv(g, x, name=f"conv{seed}", seed=seed)] for seed in (1, 2)))


@pytest.mark.parametrize(("choices", "quantized"), [([True, False], 2), ([True, True], 1)])
def test_layers_in_branches_are_quantised_if_a_sample_takes_them(choices, quantized, tmp_path):
    case = Case(tmp_path, _two_branches, (1, 6, 6, 3), TensorType(BOOL, ()))
    case.quantize([{"x0": normal(1, 6, 6, 3, seed=seed), "x1": choice} for seed, choice in enumerate(choices)])
    kinds = [node.layer.kind for node in all_nodes(read_graph(case.output))]
    assert (kinds.count("QuantizedConv"), kinds.count("Conv")) == (quantized, 2 - quantized)
    assert any("no sample showed" in warning for warning in case.report.warnings) == (quantized == 1)
    for choice in (True, False):
        sample = {"x0": normal(1, 6, 6, 3, seed=5), "x1": choice}
        assert snr(case.network.run(sample)["y0"], armconv.load(case.path).run(sample)["y0"] + 1e-9) > 35


def test_a_portable_result_cannot_have_them(tmp_path):
    case = Case(tmp_path, _two_branches, (1, 6, 6, 3), TensorType(BOOL, ()))
    with pytest.raises(armconv.UnsupportedError, match="inside branches or loops"):
        case.quantize([{"x0": normal(1, 6, 6, 3), "x1": True}], portable=True)


def test_8_bits_throughout_do_not_excuse_a_ruined_model(tmp_path):
    case = Case(tmp_path, lambda g, x: dense(g, x, np.eye(17)[1:] - np.eye(17)[0]), (1, 17))
    with pytest.raises(BudgetError, match="falls below 10 dB"):
        case.quantize(normal(32, 17) + 1e4 * normal(32, 1), full_integer=True)


def test_a_file_that_takes_pixels_is_calibrated_through_them(tmp_path):
    options = {"calibration": SAMPLES / "images", "threads": 1}
    armconv.convert(SAMPLES / "digits.onnx", tmp_path / "rgb.acnn", image=ImageOptions(pixels="rgb", std=[2]))
    stored = armconv.quantize(tmp_path / "rgb.acnn", tmp_path / "q.acnn", **options)
    given = armconv.quantize(SAMPLES / "digits.onnx", tmp_path / "given.acnn", std=[2], **options)
    assert stored.ranges["pool"] == pytest.approx(given.ranges["pool"], rel=0.01)
    assert [(answer.name, answer.share) for answer in stored.answers] == [("top_agreement", 1)]
