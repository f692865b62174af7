"""No file is lost, and a model reads nothing outside its folder."""

import shutil
import signal
from pathlib import Path

import numpy as np
import onnx
import pytest

import armconv
from tests.parsers_onnx.models import model_of
from tests.robustness.processes import armconv_after
from tests.support import ROOT

SAMPLES = ROOT / "samples"
HEED_CTRL_C = "signal.signal(signal.SIGINT, signal.default_int_handler)"  # Background jobs inherit ignoring it.


@pytest.mark.parametrize(
    ("setup", "status", "message"),
    [
        ("os.replace = lambda *_: signal.raise_signal(signal.SIGKILL)", -signal.SIGKILL, ""),
        (f"{HEED_CTRL_C}; os.replace = lambda *_: signal.raise_signal(signal.SIGINT)", 130, "interrupted"),
        ("resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))", 3, "cannot write"),
    ],
    ids=["kill", "ctrl-c", "no room"],
)
def test_a_write_that_does_not_finish_leaves_the_old_file(tmp_path, setup, status, message):
    (output := tmp_path / "net.acnn").write_text("old")
    result = armconv_after(setup, "convert", SAMPLES / "digits.onnx", "-o", output)
    assert (result.returncode, output.read_text()) == (status, "old")
    assert message in result.stderr and len(result.stderr.splitlines()) <= 1
    assert list(tmp_path.glob("*.acnn" if status < 0 else "*")) == [output]


def copy_caffe(net="net.prototxt", weights="net.caffemodel"):
    shutil.copy(SAMPLES / "digits.prototxt", net)
    shutil.copy(SAMPLES / "digits.caffemodel", weights)


def assert_kept(cli, file, *command):
    before = Path(file).read_bytes()
    assert f"{file}; choose another name" in cli(*command, status=2).stderr
    assert Path(file).read_bytes() == before


def save_with_external_data(path, location):
    model = model_of("(float[4] x) => (float[4] y) { y = Add(x, w) }", constants={"w": np.ones(4, np.float32)})
    onnx.save(model, path, save_as_external_data=True, location=location, size_threshold=0)


@pytest.mark.parametrize(
    "command",
    [
        *("convert -o", "convert --json", "inspect --dot", "inspect --json", "run -o", "bench --trace"),
        *("validate --junit", "quantize --calibration=x.npy -o"),
        *(f"quantize --calibration=x.npy -oq.acnn {option}" for option in ("--json", "--save-ranges")),
    ],
)
@pytest.mark.parametrize(
    ("model", "found"), [("net.prototxt", "net.caffemodel"), ("net.caffemodel", "net.prototxt"), ("net.onnx", "data")]
)
def test_no_output_overwrites_a_file_that_the_parser_found(cli, command, model, found):
    copy_caffe()
    save_with_external_data("net.onnx", "data")
    np.save("x.npy", np.ones(4 if model == "net.onnx" else (1, 1, 8, 8), np.float32))
    assert_kept(cli, found, *command.split(), found, model)


@pytest.mark.parametrize(
    "command",
    [
        "validate net.onnx -i samples --junit",
        "validate net.onnx -i x=samples --json",
        "validate list.toml --html",
        "quantize net.onnx --calibration samples -o q.acnn --save-ranges",
    ],
)
def test_no_report_overwrites_a_sample(cli, command):
    save_with_external_data("net.onnx", "data")
    Path("list.toml").write_text('[[model]]\npath = "net.onnx"\ninputs = { x = "samples/a.npy" }')
    Path("samples").mkdir()
    np.save("samples/a.npy", np.ones(4, np.float32))
    assert_kept(cli, "samples/a.npy", *command.split(), "samples/a.npy")


def test_a_dump_keeps_external_data(cli):
    save_with_external_data("net.onnx", "y.npy")
    np.save("input.npy", np.ones(4, np.float32))
    assert_kept(cli, "y.npy", "run", "net.onnx", "-i", "input.npy", "--dump", ".")


@pytest.mark.parametrize(
    "tail",
    [
        "y = Add(cut, w)",
        "y = Constant<value = float[2] {1, 2}>()",
        "y = If(c) <then_branch = a () => (float[1] t) <float[1] t = {1}> {}, "
        "else_branch = b () => (float[1] e) { e = Neg(x) }>",
    ],
    ids=["initializer", "attribute", "subgraph"],
)
def test_external_data_behind_a_cut_is_kept_but_not_needed(cli, tail):
    constants = {"w": np.ones(1, np.float32)} if "w)" in tail else {}
    model = model_of(f"(float[1] x, bool c) => (float[n] y) {{ cut = Relu(x) {tail} }}", constants=constants)
    for tensor in onnx.external_data_helper._get_all_tensors(model):
        tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name))
    onnx.save(model, "net.onnx", save_as_external_data=True, location="data", size_threshold=0, convert_attribute=True)
    assert_kept(cli, "data", "convert", "net.onnx", "--output-name", "cut", "-o", "data")
    Path("data").unlink()
    cli("convert", "net.onnx", "--output-name", "cut")


def test_the_api_keeps_external_data_too(tmp_path):
    save_with_external_data(tmp_path / "net.onnx", "data")
    with pytest.raises(armconv.InputError, match="would overwrite"):
        armconv.convert(tmp_path / "net.onnx", tmp_path / "data")


@pytest.mark.parametrize("linked", ["store/data", "store"])
def test_external_data_cannot_leave_through_a_link(tmp_path, linked):
    (tmp_path / "model" / "store").mkdir(parents=True)
    save_with_external_data(source := tmp_path / "model" / "net.onnx", "store/data")
    link = source.parent / linked
    link.symlink_to(link.rename(tmp_path / "elsewhere"))
    with pytest.raises(armconv.ModelError, match="outside the model's folder"):
        armconv.load(source)


@pytest.mark.parametrize("first", [0, 1], ids=["from the net", "from the weights"])
def test_caffe_files_with_awkward_names_find_each_other(cli, first):
    Path("mes modèles").mkdir()
    copy_caffe(*(names := ["mes modèles/réseau 1.PROTOTXT", "mes modèles/réseau 1.CAFFEMODEL"]))
    assert not cli("convert", names[first], "-o", "found.acnn").stderr
    cli("convert", *names, "-o", "named.acnn")
    assert Path("found.acnn").read_bytes() == Path("named.acnn").read_bytes()


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ('layer { name: "a" type: "ReLU" bottom: "nothing" top: "y" }', "nothing"),
        ('layer { type: "ReLU" bottom: "b" top: "a" } layer { type: "ReLU" bottom: "a" top: "b" }', "'b'"),
        ('layer { name: "a" type: "ReLU" bottom: "x" top: "y"', "truncated"),
    ],
    ids=["dangling", "cycle", "truncated"],
)
def test_a_broken_net_gets_one_line(cli, layers, message):
    Path("net.prototxt").write_text(f'input: "x" input_shape {{ dim: 1 }} {layers}')
    (line,) = cli("convert", "net.prototxt", status=3).stderr.splitlines()
    assert message in line


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_embed_refuses_a_negative_index(tmp_path, backend):
    (net := tmp_path / "net.prototxt").write_text(
        'input: "x" input_shape { dim: 1 } layer { name: "e" type: "Embed" bottom: "x" top: "y" '
        "embed_param { num_output: 1 input_dim: 3 weight_filler { value: 5 } } }"
    )
    with pytest.warns(match="fillers"):
        network = armconv.load(net, backend=backend)
    assert network.run({"x": np.float32([2])})["y"] == 5
    with pytest.raises(armconv.InputError, match="index"):
        network.run({"x": np.float32([-1])})
