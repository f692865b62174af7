"""armconv backends"""

import platform
from pathlib import Path

from armconv.cli.command import Report, command
from armconv.cli.terminal import facts, table
from armconv.errors import UnsupportedError
from armconv.plugins import PluginError
from armconv.runtime.native import NativeBackend
from armconv.runtime.network import backend_names, create_backend

_FEATURES = ("neon", "asimd", "asimddp", "i8mm", "sve", "avx2", "fma", "avx_vnni", "avx512f", "avx512bw", "avx512_vnni")


@command
def backends() -> Report:
    """List the backends, and the CPU features that kernels can use."""
    found = {name: _state(name) for name in backend_names()}
    cpu, features = platform.machine(), _cpu_features()
    rows = (
        (name, ", ".join(f"{key.replace('_', ' ')}: {value}" for key, value in state.items()))
        for name, state in found.items()
    )
    lines = [*table(("Backend", "State"), rows), "", *facts([("CPU", " ".join([cpu, *features]))])]
    return Report(lines, {"backends": found, "cpu": cpu, "cpu_features": features})


def _state(name: str) -> dict[str, object]:
    try:
        backend = create_backend(name)
        return {"available": True, **(backend.describe() if isinstance(backend, NativeBackend) else {})}
    except (PluginError, UnsupportedError) as error:
        return {"available": False, "reason": str(error)}


def _cpu_features() -> list[str]:
    cpuinfo = Path("/proc/cpuinfo")
    words = set(cpuinfo.read_text(errors="replace").split()) if cpuinfo.exists() else set()
    return [feature for feature in _FEATURES if feature in words]
