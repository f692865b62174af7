"""A pass must mean something, and say so where it does not."""

import json
from pathlib import Path

import numpy as np
import pytest

import armconv
from armconv.layers import Transpose
from armconv.validate import Job, validate
from armconv.validate.lists import read_list
from tests.support import normal
from tests.validate.models import ONNX, SAMPLES, npz, onnx_file

CHAOTIC = "(float[4, 256] x) => (float[4, 64] y) { a = MatMul(x, w) b = Tanh(a) c = Mul(b, gain) y = Sin(c) }"


def test_equal_values_of_another_type_fail(tmp_path):
    armconv.convert(onnx_file(tmp_path, "(int32[4] x) => (int32[4] y) { y = Abs(x) }"), tmp_path / "other.acnn")
    source = onnx_file(tmp_path, "(int32[4] x) => (float[4] y) { y = Cast<to=1>(x) }")
    result = validate(Job(source, network=tmp_path / "other.acnn"))
    assert (result.exit_code, result.divergence.stage) == (1, "file")
    assert result.outputs[0].problem == "it is int32[4], but float32[4] is expected"


def test_a_fault_in_a_change_of_layout_that_the_outputs_hide(monkeypatch, tmp_path):
    text = """(float[1, 1, 4, 4] x) => (float[1, 3, 4, 4] y) {
        a = Conv(x, w) b = Softmax<axis=1>(a) c = Abs(b) y = Sign(c)
    }"""
    evaluate = Transpose.evaluate

    def spoil_channels_first(self, x):
        y = evaluate(self, x)
        return y * np.float32(2) if y.shape == (1, 3, 4, 4) else y

    source = onnx_file(tmp_path, text, w=normal(3, 1, 1, 1))
    monkeypatch.setattr(Transpose, "evaluate", spoil_channels_first)
    job = Job(source, backend="numpy", optimize=False)
    result = validate(job)
    assert (result.exit_code, result.outputs[0].problem) == (1, "")
    assert result.divergence.tensor == "a"


def test_budgets_hold_for_the_largest_sample(tmp_path):
    source = onnx_file(tmp_path, "(float[n, 8] x) => (float[n, 4] y) { y = MatMul(x, w) }", w=normal(8, 4))
    (tmp_path / "samples").mkdir()
    for name, rows in {"a": 1, "b": 9, "c": 2}.items():
        npz(tmp_path / "samples" / f"{name}.npz", x=normal(rows, 8))
    result = validate(Job(source, inputs=[str(tmp_path / "samples")], max_multiply_adds=100))
    assert (result.exit_code, result.budgets[0].measured) == (1, 9 * 8 * 4)


def test_a_stored_network_is_rounded_to_float16_before_it_is_checked(cli, tmp_path):
    armconv.convert(ONNX, "whole.acnn")
    size = armconv.convert("whole.acnn", "half.acnn", fp16=True).file_bytes
    result = validate(Job("whole.acnn", fp16=True, max_file_bytes=size))
    assert (result.passed, result.budgets[0].measured) == (True, size)


def test_a_network_with_quantised_ports_is_held_to_its_float_source(cli):
    images = SAMPLES / "images"
    armconv.quantize(ONNX, "q.acnn", calibration=images, integer_inputs=True, integer_outputs=True)
    arguments = "validate", ONNX, "--network=q.acnn", "-i", images, "--no-layers"
    cli(*arguments, "--atol=0.01")
    cli(*arguments, "--atol=1e-7", status=1)


def test_every_report_says_that_a_limit_is_too_wide(cli, tmp_path):
    source = onnx_file(tmp_path, CHAOTIC, w=normal(256, 64) / 16, gain=np.array(1e5, np.float32))
    kinds = "json", "junit", "markdown", "html"
    Path("m.toml").write_text(f'[[model]]\npath = "{source.name}"')
    texts = [cli("validate", path, *(f"--{kind}={kind}" for kind in kinds)).stdout for path in (source, "m.toml")]
    assert all("proves nothing: it may be off" in text for text in (*texts, *map(Path.read_text, map(Path, kinds))))
    assert json.loads(Path("json").read_text())["models"][0]["doubts"][0].startswith("output 'y'")


@pytest.mark.parametrize(
    ("settings", "doubts"), [({}, 0), ({"atol": 0.01}, 0), ({"atol": 0.5}, 1), ({"rtol": 0.5}, 1)], ids=str
)
def test_a_wide_tolerance_of_the_user_is_doubted(settings, doubts):
    result = validate(Job(ONNX, **settings))
    assert (result.passed, len(result.doubts)) == (True, doubts)


def test_the_limit_that_is_reported_includes_the_default_atol():
    assert validate(Job(ONNX, rtol=1e-6)).outputs[0].allowed == pytest.approx(1e-4 + 1e-6)


@pytest.mark.parametrize(
    "text",
    [
        "(float[4] x) => (int64[1, n] y) { a = Greater(x, big) y = NonZero(a) }",
        "(float[4] x) => (float[4] y) { a = Sub(x, big) y = Sqrt(a) }",
    ],
    ids=["empty", "nan"],
)
def test_an_output_without_finite_values_proves_nothing(text, tmp_path):
    job = Job(onnx_file(tmp_path, text, big=np.float32([99])), equal_nan=True)
    (doubt,) = validate(job).doubts
    assert "never held a finite value" in doubt
    (tmp_path / "samples").mkdir()
    for name, value in {"a": 100, "b": 0}.items():
        npz(tmp_path / "samples" / f"{name}.npz", x=np.full(4, value, np.float32))
    assert validate(Job(job.path, inputs=[str(tmp_path / "samples")], equal_nan=True)).doubts == []


def test_convert_says_that_an_export_was_not_checked(cli):
    assert "not its export" in cli("convert", ONNX, "-o", "out.onnx", "--validate").stderr
    assert not cli("convert", ONNX, "-o", "out.acnn", "--validate").stderr


def test_a_folder_of_models_leaves_out_hidden_files_and_folders_named_like_models(tmp_path):
    for name in ("a.onnx", "._a.onnx", ".venv/b.onnx", "c.onnx/model.onnx"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    found = [job.path.resolve() for job in read_list(Job(tmp_path))]
    assert found == [tmp_path / "a.onnx", tmp_path / "c.onnx/model.onnx"]
