import shutil
from pathlib import Path

import pytest

from tests.armnn.oracle import UNPACKED, ArmNN


@pytest.fixture(scope="session")
def armnn(tmp_path_factory):
    headers = Path(UNPACKED or "/", "usr/include/armnnTfLiteParser")
    if not (shutil.which("g++") and headers.is_dir()):
        pytest.skip("install g++, libarmnn-dev, libarmnntfliteparser-dev and libarmnn-cpuref-backend22")
    return ArmNN(tmp_path_factory.mktemp("armnn"))
