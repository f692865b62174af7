"""Whole kits, built as users build them and run under qemu and Wine. Each takes minutes: `make test-kits`."""

import math
import os
import re
import shutil
import subprocess
from functools import cache

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import armconv
from armconv.cli import main
from armconv.emulation.cores import describe_cores
from armconv.emulation.network import CPUS
from armconv.kits.zig import find_zig
from benchmarks.neon import CPU, armconv_per_inference, counting_plugin, instructions, output_of, per_inference
from tests.emulation.test_instruction_counts import MILLIONS, TOLERANCE
from tests.native.streams import choices, reference, tally
from tests.native.streams import converted as converted_stream
from tests.networks import converted
from tests.support import CORPUS, ROOT, RUNNER, assert_close, evaluate, needs_corpus, normal, sample

SAMPLES = ROOT / "samples"
SOURCES = [["digits.onnx"], ["digits.tflite"], ["digits.prototxt", "digits.caffemodel"]]
LABELS = (SAMPLES / "labels.txt").read_text().split()
MACHINES = {
    ("aarch64-linux", "cortex-a53"): "neon",
    ("aarch64-linux", "neoverse-n1"): "dotprod",
    ("aarch64-linux", "max"): "i8mm",
    ("aarch64-linux-musl", "neoverse-n1"): "dotprod",
    ("armv7-linux", "cortex-a7"): "neon",
    ("x86_64-linux", "Nehalem"): "generic",
    ("x86_64-linux", "Haswell"): "avx2",
    ("x86_64-windows", None): None,
}
"""The kernels that each must choose. Wine runs on this CPU."""
WINE = {"WINEDEBUG": "-all", "WINEPREFIX": str(ROOT / "build" / "wine"), "LC_ALL": "C.UTF-8"}

pytestmark = [pytest.mark.kits, pytest.mark.skipif(not find_zig(), reason="install armconv[kit]")]


def built(folder, target, *arguments):
    """Moved afterwards, as a kit is."""
    words = "kit", *arguments, "--target", target, "-o", folder / "first"
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return (folder / "first").rename(folder / "a kit")


@pytest.fixture(scope="module")
def kit_for(tmp_path_factory):
    arguments = SAMPLES / "digits.onnx", "--labels", SAMPLES / "labels.txt"
    return cache(lambda target: built(tmp_path_factory.mktemp(target), target, *arguments))


def launcher(kit, cpu):
    """A function that runs one of the kit's programs, checks its exit status, and gives its text."""
    if missing := CPUS[cpu].missing_packages() if cpu else [] if shutil.which("wine") else ["wine"]:
        pytest.skip(f"install {', '.join(missing)}")
    start = [CPUS[cpu].emulator, "-L", f"/usr/{CPUS[cpu].triple}", "-cpu", cpu] if cpu else ["wine"]

    def run(program, *arguments, status=0):
        command = [*start, kit / "bin" / (program if cpu else f"{program}.exe"), *map(str, arguments)]
        result = subprocess.run(command, env=os.environ | WINE, capture_output=True, text=True)
        assert result.returncode == status, result.stdout + result.stderr
        return result.stderr + result.stdout  # qemu may warn.

    return run


def assert_computes(run, network, inputs, expected, *options, tolerance=1e-4):
    files = [network.with_name(f"{index}.npy") for index in range(len(inputs) + len(expected))]
    for file, x in zip(files, inputs, strict=False):
        np.save(file, x)
    ports = [f"--{'input' if index < len(inputs) else 'output'}={file}" for index, file in enumerate(files)]
    run("armconv-run", network, *ports, *options)
    for file, y in zip(files[len(inputs) :], expected, strict=True):
        assert_close(np.load(file), y, tolerance)


def assert_agrees_with_numpy(run, network):
    graph = armconv.load(network, backend="numpy").graph
    inputs = {name: sample(x.type) for name, x in graph.inputs.items()}
    assert_computes(run, network, inputs.values(), evaluate(graph, inputs).values(), "--threads=2")


@pytest.mark.parametrize(("target", "cpu"), MACHINES)
def test_the_runner_computes_the_samples_and_larger_networks(kit_for, target, cpu, tmp_path):
    run = launcher(kit_for(target), cpu)
    for source, *weights in SOURCES:
        armconv.convert(SAMPLES / source, tmp_path / "a.acnn", weights=SAMPLES / weights[0] if weights else None)
        assert_agrees_with_numpy(run, tmp_path / "a.acnn")
    for name in MILLIONS:
        assert_agrees_with_numpy(run, converted(name, tmp_path))
    model, states = choices()
    x = normal(5, 3)
    assert_computes(run, converted_stream(tmp_path, model, states), [x], reference(model)({"x": x}))


@pytest.mark.parametrize(("target", "cpu"), MACHINES)
def test_the_runner_finds_the_best_kernels(kit_for, target, cpu):
    network = kit_for(target) / "models" / "digits.acnn"
    best = MACHINES[target, cpu] or re.search(r"kernels: (\w+)", output_of(RUNNER, network, "--runs=1"))[1]
    assert f"kernels: {best}," in launcher(kit_for(target), cpu)("armconv-run", network, "--runs=1")


@pytest.mark.parametrize(("target", "cpu"), [machine for machine in MACHINES if "musl" not in machine[0]])
def test_the_c_program_names_a_digit_and_a_failure(kit_for, target, cpu, tmp_path):
    """Debian has no loader of musl for other CPUs."""
    kit, pixels = kit_for(target), tmp_path / "pixels.bin"
    run, network = launcher(kit, cpu), kit / "models" / "digits.acnn"
    for label in LABELS:
        np.asarray(Image.open(SAMPLES / "images" / f"{label}.png"), np.float32).tofile(pixels)
        assert run("run-digits", network, pixels).split()[-1] == label
    assert "not an .acnn file" in run("run-digits", pixels, pixels, status=3)


def test_the_windows_runner_checks_and_guards_files(kit_for, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run, network = launcher(kit_for("x86_64-windows"), None), converted_stream(tmp_path, *tally())
    (tmp_path / "données 数").mkdir()
    np.save("données 数/x.npy", np.float32([1.5, 2]))
    np.save("passes.npy", np.int64(3))
    start = "armconv-run", network.name, "-i", "données 数\\x.npy", "-i", "passes.npy"
    assert "5 4.5" in run(*start, "--save-state", "total=données 数\\total.npy")
    run(*start, "--load-state", "total=données 数/total.npy", "--save-state", "total=données 数\\total.npy")
    assert np.load("données 数/total.npy") == 7
    assert "FAIL" in run(*start, "--expect", "données 数/x.npy", status=1)
    assert "would overwrite" in run(*start, "-o", ".\\PASSES.npy", status=2)
    assert "would overwrite" in run(*start, "-o", "new.npy", "-o", "NEW.npy", status=2)
    assert not list(tmp_path.rglob("*.part"))


@pytest.mark.parametrize("target", ["aarch64-linux", "armv7-linux", "x86_64-linux"])
def test_a_kit_needs_only_glibc_2_17(kit_for, target):
    for file in ("lib/libarmconv.so", "bin/armconv-run", "bin/run-digits"):
        text = output_of("readelf", "--dynamic", "--version-info", kit_for(target) / file)
        needed = set(re.findall(r"Shared library: \[(?:lib)?([a-z+_]+)", text))
        assert {"c"} <= needed <= {"armconv", "c", "dl", "ld", "m", "pthread"}
        assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", text))) <= 17


def test_the_macos_kit_is_for_apple_silicon(kit_for):
    for file in ("lib/libarmconv.dylib", "bin/armconv-run", "bin/run-digits"):
        assert (kit_for("aarch64-macos") / file).read_bytes()[:8] == bytes.fromhex("cffaedfe0c000001")
    assert b"@rpath/libarmconv.dylib" in (kit_for("aarch64-macos") / "bin/run-digits").read_bytes()


@pytest.mark.parametrize("name", MILLIONS)
def test_a_kit_executes_hardly_more_instructions_than_the_build_by_gcc(kit_for, name, tmp_path):
    plugin, network = counting_plugin(tmp_path), converted(name, tmp_path)
    describe_cores(tmp_path, [CPU])
    (tmp_path / "lib").symlink_to(f"/usr/{CPUS[CPU].triple}/lib")
    runner = kit_for("aarch64-linux") / "bin" / "armconv-run"
    command = [CPUS[CPU].emulator, "-L", tmp_path, "-cpu", CPU, runner, network, "--threads=1", "--runs="]
    runs = math.ceil(1 / MILLIONS[name])
    count = per_inference(command, plugin, None, instructions, runs)
    assert count <= armconv_per_inference(network, plugin, runs=runs) * (1 + TOLERANCE)


def test_a_trimmed_kit_runs_its_models_and_refuses_others(digits, tmp_path):
    networks = [converted(name, tmp_path) for name in ("mobile-int8", "residual-int8")]
    kit = built(tmp_path, "aarch64-linux", networks[0], "--with", networks[1], "--trim")
    for cpu in ("cortex-a53", "neoverse-n1", "max"):
        for network in networks:
            assert_agrees_with_numpy(launcher(kit, cpu), kit / "models" / network.name)
    assert "this library was built without" in launcher(kit, CPU)("armconv-run", digits, "--info", status=4)


@needs_corpus
def test_the_library_for_an_int8_mobilenet_is_under_400_kb(tmp_path):
    case = CORPUS / "tflite" / "mobilenet_v2_int8"
    kit = built(tmp_path, "aarch64-linux", case / "model.tflite", "--trim")
    assert (kit / "lib" / "libarmconv.so").stat().st_size < 400_000
    inputs, expected = (dict(np.load(case / name)).values() for name in ("inputs.npz", "expected.npz"))
    assert_computes(launcher(kit, CPU), kit / "models" / "model.acnn", inputs, expected)
