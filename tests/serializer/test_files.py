import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import armconv
from armconv import ModelError
from armconv.files import replacing
from armconv.graph import UNKNOWN, Origin, Quantization, TensorType
from armconv.layers import Builder, Dequantize
from armconv.runtime import deploy
from armconv.serializer.acnn import StoredNetwork, read_acnn, write_acnn
from armconv.serializer.schemas import generated_files
from tests.support import ROOT, RUNNER, assert_close, evaluate, graph_of, normal


def write_sum(path, constant, **options):
    write_acnn(path, deploy(graph_of(lambda g, x: g.binary("add", x, g.constant(constant)), constant)), **options)
    return path


@pytest.fixture
def path(tmp_path):
    return write_sum(tmp_path / "net.acnn", normal(3))


def test_types_names_and_order_survive(path):
    types = {
        "é": TensorType(np.dtype(np.int8), (UNKNOWN, 2), Quantization.of([0.1, 0.2], [1, -2], axis=1)),
        "b": TensorType(np.dtype(np.bool_), ()),
        "a": TensorType(np.dtype(np.float16), None),
    }
    g = Builder()
    inputs = {name: g.input(name, type) for name, type in types.items()}
    g.label(inputs["é"], Origin("source", (1, 0)))
    write_acnn(path, StoredNetwork(g.finish(inputs), obstacle="why"))
    stored = read_acnn(path)
    assert [(name, y.type) for name, y in stored.graph.outputs.items()] == list(types.items())
    assert (stored.graph.inputs["é"].origins, stored.obstacle) == ((Origin("source", (1, 0)),), "why")


@pytest.mark.parametrize(("source", "bytes_each"), [(np.float16, 2), (np.float32, 4)])
def test_weights_are_stored_once_and_halved_only_if_exact(path, source, bytes_each):
    constant = normal(100, 100).astype(source).astype(np.float32)
    assert write_sum(path, constant, halve=True).stat().st_size // constant.size == bytes_each
    assert_close(evaluate(read_acnn(path).graph, {"x0": np.zeros_like(constant)})["y0"], constant, 0)


def test_every_truncation_and_flipped_bit_is_noticed(path):
    content = path.read_bytes()
    for position in [*range(0, len(content), 7), *range(len(content) - 16, len(content))]:
        flipped = bytearray(content)
        flipped[position] ^= 1 << position % 8
        for damaged in (content[:position], flipped):
            path.unlink()
            path.write_bytes(damaged)
            with pytest.raises(ModelError):
                read_acnn(path)


def test_a_newer_file_asks_for_an_upgrade(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("armconv.serializer.acnn.FORMAT_VERSION", 99)
        write_sum(path, normal(3))
    with pytest.raises(ModelError, match=r"version 99.*upgrade"):
        read_acnn(path)


def test_an_interrupted_write_leaves_the_old_file(path):
    content = path.read_bytes()
    with pytest.raises(KeyboardInterrupt), replacing(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], content)


def test_the_committed_schemas_are_current():
    for name, text in generated_files().items():
        assert (ROOT / name).read_text() == text, "run `make schemas`"


@pytest.mark.skipif(not shutil.which("flatc"), reason="flatc is not installed")
def test_flatc_reads_a_file_and_its_program(path):
    def decoded(schema, file):
        options = ["--json", "--strict-json", "-o", file.parent]
        subprocess.run(["flatc", *options, ROOT / "serializer" / schema, "--", file], check=True)
        return json.loads(file.with_suffix(".json").read_text())

    network = decoded("acnn.fbs", path)
    assert (network["version"], network["layers"][0]["text"]) == (2, "Binary")
    (program := path.with_name("program.bin")).write_bytes(bytes(network["program"]))
    assert [(port["name"], port["shape"]) for port in decoded("program.fbs", program)["inputs"]] == [("x0", [3])]


@pytest.mark.skipif(not Path("/usr/include/flatbuffers").is_dir(), reason="install libflatbuffers-dev")
@pytest.mark.parametrize("schema", ["acnn", "program"])
def test_the_header_that_flatc_writes_compiles(schema, tmp_path):
    subprocess.run(["flatc", "--cpp", "-o", tmp_path, ROOT / "serializer" / f"{schema}.fbs"], check=True)
    subprocess.run(["c++", "-fsyntax-only", "-xc++", tmp_path / f"{schema}_generated.h"], check=True)


@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize(("zero_point", "bytes_each"), [(0, 1), (3, 5)])
def test_symmetric_int8_weights_of_float_layers_are_stored_once(path, axis, zero_point, bytes_each):
    rng = np.random.default_rng(0)
    codes, scales = (
        rng.integers(-128, 128, (256, 256), np.int8),
        np.float32(rng.uniform(1, 2, 1 if axis is None else 256)),
    )
    quant = Quantization.of(scales, zero_point, axis)
    graph = graph_of(lambda g, x: g.binary("add", x, g.add(Dequantize(), g.constant(codes, quant=quant))), codes.shape)
    write_acnn(path, deploy(graph))
    assert path.stat().st_size // codes.size == bytes_each
    expected = (codes - np.float32(zero_point)) * (scales[:, None] if axis == 0 else scales)
    zeros = np.zeros(codes.shape, np.float32)
    np.testing.assert_array_equal(armconv.load(path).run({"x0": zeros})["y0"], expected)
    np.save(path.with_name("x.npy"), zeros)
    subprocess.run([RUNNER, path, "-i", path.with_name("x.npy"), "-o", path.with_name("y.npy")], check=True)
    np.testing.assert_array_equal(np.load(path.with_name("y.npy")), expected)


def test_a_file_that_is_written_again_is_the_same(path, tmp_path):
    def build(g, x):
        codes = g.constant(np.int8(normal(40, 40) * 20), quant=Quantization.of(0.3, 0))
        halves = g.constant(np.float32(np.float16(normal(40, 40, seed=1))))
        for term in (g.add(Dequantize(), codes), halves, g.constant(normal(40, 40, seed=2)), g.constant(normal(40))):
            x = g.unary("sin", g.binary("add", x, term))
        return x

    armconv.convert(graph_of(build, (40, 40)), path)
    armconv.convert(path, tmp_path / "again.acnn")
    assert (tmp_path / "again.acnn").read_bytes() == path.read_bytes()
