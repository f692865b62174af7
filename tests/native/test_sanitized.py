"""The native library under AddressSanitizer, UndefinedBehaviorSanitizer and ThreadSanitizer, and a round of fuzzing."""

import os
import shutil
import subprocess

import numpy as np
import pytest

from armconv.runtime import deploy
from armconv.runtime.toolchains import cached_build
from armconv.serializer.acnn import write_acnn
from tests.native.cases import generated
from tests.native.sanitized import KINDS, OPTIONS, write_seeds
from tests.support import assert_close, evaluate

pytestmark = [pytest.mark.sanitizers, pytest.mark.skipif(not shutil.which("clang++"), reason="Clang is not installed")]


def run(program, *arguments, **options):
    command = [cached_build("sanitized", OPTIONS) / "bin" / program, *arguments]
    result = subprocess.run(command, capture_output=True, errors="replace", **options)
    assert result.returncode == 0, result.stderr[-4000:]


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_generated_graphs(kind, tmp_path):
    """On x86 this build has the AVX-512 kernels' source and tiles, compiled for AVX2, as its highest level."""
    for seed, (graph, inputs) in enumerate(generated(kind, max(3, KINDS[kind] // 3))):
        write_acnn(tmp_path / "model.acnn", deploy(graph))
        for name, x in inputs.items():
            np.save(tmp_path / name, x)
        files = [*(f"--input={name}.npy" for name in inputs), *(f"--output={name}.npy" for name in graph.outputs)]
        environment = {**os.environ, "ARMCONV_ISA": "generic" if seed % 3 == 1 else ""}
        run("armconv-run", "model.acnn", f"--threads={1 + seed % 2}", *files, cwd=tmp_path, env=environment)
        for name, expected in evaluate(graph, inputs).items():
            assert_close(np.load(tmp_path / f"{name}.npy"), expected, 2e-5)


def test_the_thread_pool_has_no_data_race():
    run("armconv-thread-pool-test")


def test_a_round_of_fuzzing(tmp_path):
    write_seeds(tmp_path)
    run("armconv-fuzz", tmp_path, "-seed=1", "-runs=5000", cwd=tmp_path)
