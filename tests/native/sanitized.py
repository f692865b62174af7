"""The sanitized build and its fuzzer's seeds. To fuzz: python -m tests.native.sanitized FOLDER -max_total_time=600"""

import subprocess
import sys
from pathlib import Path

import armconv
from armconv.runtime import deploy
from armconv.runtime.toolchains import cached_build
from armconv.serializer.acnn import write_acnn
from tests.deploy.detectors import DETECTORS
from tests.native.cases import CASES, generated
from tests.support import ROOT

KINDS = {**CASES, **DETECTORS}
OPTIONS = [
    "-DARMCONV_SANITIZE=ON",
    "-DARMCONV_WERROR=ON",
    "-DCMAKE_CXX_COMPILER=clang++",
    "-DCMAKE_BUILD_TYPE=MinSizeRel",
]
LARGEST_SEED = 24_000


def write_seeds(folder):
    armconv.convert(ROOT / "samples" / "digits.onnx", folder / "digits.acnn")
    for kind in KINDS:
        for seed, (graph, _) in enumerate(generated(kind, 4)):
            path = folder / f"{kind.__name__}-{seed}.acnn"
            write_acnn(path, deploy(graph))
            if path.stat().st_size > LARGEST_SEED:
                path.unlink()


if __name__ == "__main__":
    corpus = Path(sys.argv[1])
    corpus.mkdir(parents=True, exist_ok=True)
    write_seeds(corpus)
    sys.exit(subprocess.call([cached_build("sanitized", OPTIONS) / "bin" / "armconv-fuzz", *sys.argv[1:]]))
