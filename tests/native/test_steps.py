"""The native backend against the layers' NumPy definitions, on every instruction set that this CPU has."""

import platform

import pytest

from armconv.runtime import Network, deploy
from tests.native.cases import CASES, generated
from tests.native.tangles import TANGLES
from tests.support import assert_close, evaluate

KINDS = {**CASES, **TANGLES}
LEVELS = ["generic", "neon"] if platform.machine() in ("aarch64", "arm64") else ["generic", "avx2", "avx512"]


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_native_agrees_with_numpy(kind, monkeypatch):
    for seed, (graph, inputs) in enumerate(generated(kind, KINDS[kind])):
        expected, stored = evaluate(graph, inputs), deploy(graph)
        assert stored.executable, stored.obstacle
        for level, threads in zip([*LEVELS, ""], [2, 1, 3, 2], strict=False):
            monkeypatch.setenv("ARMCONV_ISA", level)
            for name, got in Network(stored, threads=threads).run(inputs).items():
                print(f"seed {seed}, {level}, {graph.outputs[name]}")
                assert_close(got, expected[name], 2e-5)
