"""Files of every format version must keep running. Never regenerate or remove one.

Each NAME.acnn has its inputs and its expected outputs, from the source format's own runtime, in two .npz files.
"""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import armconv
from armconv.runtime.toolchains import cached_build
from armconv.serializer.records import FORMAT_VERSION
from tests.support import assert_close

HERE = Path(__file__).parent
FILES = sorted(HERE.glob("version*/*.acnn"))


def arrays(path, kind):
    return dict(np.load(path.with_suffix(f".{kind}.npz")))


def test_every_version_has_files():
    expected = {
        f"version{n}/{kind}.acnn" for n in range(1, FORMAT_VERSION + 1) for kind in ("float", "int8", "dynamic")
    }
    assert expected <= {path.relative_to(HERE).as_posix() for path in FILES}


@pytest.mark.parametrize("backend", ["native", "numpy"])
@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_python_runs_it(path, backend):
    outputs = armconv.load(path, backend=backend).run(arrays(path, "inputs"))
    for name, expected in arrays(path, "expected").items():
        assert_close(outputs[name], expected)


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_the_c_library_runs_it_or_says_that_it_needs_python(path, tmp_path):
    options = []
    for flag, kind in (("--input", "inputs"), ("--expect", "expected")):
        for name, array in arrays(path, kind).items():
            np.save(file := tmp_path / f"{len(options)}.npy", array)
            options.append(f"{flag}={name}={file}")
    result = subprocess.run(
        [cached_build("host", []) / "bin" / "armconv-run", path, *options], capture_output=True, text=True
    )
    assert (result.returncode, "needs Python" in result.stderr) == ((4, True) if path.stem == "dynamic" else (0, False))
