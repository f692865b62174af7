"""Quantised layers give exactly the values of their NumPy definitions, on every CPU and thread count."""

import platform
from functools import cache

import numpy as np
import pytest

from armconv.emulation.network import EmulatedNetwork
from armconv.layers import Unary
from armconv.program.integer_steps import Activated, ProductToBytes
from armconv.runtime import Network, deploy
from tests.emulation.cpus import on
from tests.native.int8_cases import CASES, Maker, activated, float_result, gated, generated
from tests.support import evaluate

ARM_LEVELS = ["generic", "neon", "dotprod", "i8mm"]
X86_LEVELS = ["generic", "avx2", "emulatedvnni", "avxvnni", "avx512vnni"]
LEVELS = ARM_LEVELS if platform.machine() == "aarch64" else X86_LEVELS

every_case = pytest.mark.parametrize("kind", CASES, ids=lambda kind: kind.__name__)


@cache
def prepared(kind):
    graph, inputs = generated(kind)
    stored = deploy(graph)
    assert stored.executable, stored.obstacle
    return stored, inputs, evaluate(graph, inputs)


def assert_identical(network, kind):
    stored, inputs, expected = prepared(kind)
    for name, got in network.run(inputs).items():
        np.testing.assert_array_equal(got, expected[name], str(stored.graph.outputs[name].producer.layer), strict=True)


@every_case
@pytest.mark.parametrize("level", LEVELS)
def test_this_cpu_agrees_with_numpy(kind, level, monkeypatch):
    monkeypatch.setenv("ARMCONV_ISA", level)
    for threads in (1, 2, 3):
        assert_identical(Network(prepared(kind)[0], threads=threads), kind)


@every_case
@pytest.mark.parametrize(
    ("cpu", "threads"),
    [on("cortex-a53", 1), on("cortex-a55", 1), on("neoverse-n1", 2), on("max", 3), on("cortex-a7", 2)],
)
def test_emulated_cpus_agree_with_numpy(kind, cpu, threads):
    assert_identical(EmulatedNetwork(prepared(kind)[0], cpu, threads=threads), kind)


def operations(stored):
    return [step.operation for step in stored.executable.decoded().steps]


def test_rounding_joins_the_step_before_it():
    assert sum(isinstance(getattr(op, "result", None), Activated) for op in operations(prepared(activated)[0])) > 15
    assert sum(isinstance(op, ProductToBytes) for op in operations(prepared(gated)[0])) > 15


@cache
def smooth_activations():
    m, curves = Maker(0), [(Unary(op),) for op in ("silu", "hard_swish", "gelu")]
    results = [activated(m, curves)[0] for _ in range(30)] + [float_result(m, curves) for _ in range(20)]
    results += [activated(m, curves[1:2], step=1e-12)[0] for _ in range(3)]  # Their steps overflow int32.
    graph = m.g.finish({f"y{i}": y for i, y in enumerate(results)})
    return deploy(graph), m.inputs, evaluate(graph, m.inputs)


def assert_only_ties_differ(network):
    _, inputs, expected = smooth_activations()
    results = network.run(inputs)
    for name in [name for name, got in results.items() if got.dtype.kind == "f"]:
        np.testing.assert_allclose(results.pop(name), expected[name], rtol=2e-5, atol=1e-6)
    errors = np.hstack([(got.astype(int) - expected[name]).ravel() for name, got in results.items()])
    assert np.abs(errors).max() <= 1
    assert np.mean(errors != 0) < 1e-3


@pytest.mark.parametrize("level", LEVELS)
def test_smooth_activations_on_this_cpu(level, monkeypatch):
    monkeypatch.setenv("ARMCONV_ISA", level)
    assert_only_ties_differ(Network(smooth_activations()[0], threads=2))


@pytest.mark.parametrize("cpu", [on("neoverse-n1"), on("cortex-a7")])
def test_smooth_activations_on_emulated_cpus(cpu):
    assert_only_ties_differ(EmulatedNetwork(smooth_activations()[0], cpu))
