import os
from pathlib import Path

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Cross builds last from one test run to the next, but stay out of the user's own cache.
os.environ["XDG_CACHE_HOME"] = str(Path(__file__).parent.parent / "build" / "cache")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """A test may not skip if it has one of the markers in ARMCONV_REQUIRE, as in "qemu,armnn"."""
    report = yield
    required = [name for name in os.environ.get("ARMCONV_REQUIRE", "").split(",") if item.get_closest_marker(name)]
    if required and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"ARMCONV_REQUIRE has {required[0]}, but: {report.longrepr[2]}"
    return report
