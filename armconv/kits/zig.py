"""Compile for a target with the Zig that pip installs: the library by its own CMake project, and C programs."""

import hashlib
from collections.abc import Callable
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from armconv.emulation.toolchains import cached_build, find_program, run_tool, sources
from armconv.errors import UnsupportedError
from armconv.kits.selection import Selection
from armconv.kits.targets import Target


def find_zig() -> Path | None:
    """None unless the tools that drive it are there too."""
    spec = find_spec("ziglang")
    is_whole = find_program("cmake") and find_program("ninja")
    return Path(spec.origin).with_name("zig") if spec and spec.origin and is_whole else None


def _zig() -> Path:
    if zig := find_zig():
        return zig
    raise UnsupportedError("a kit needs the packages ziglang, cmake and ninja: pip install 'armconv[kit]'")


def installation(target: Target, selection: Selection, announce: Callable[[str], None] | None = None) -> Path:
    """The prefix that holds the library, its header and armconv-run."""
    zig = _zig()
    choices = [
        f"-DARMCONV_TARGET={target.triple}",
        f"-DARMCONV_CPU={target.cpu}",
        f"-DARMCONV_STEPS={';'.join(selection.steps or ())}",
        f"-DARMCONV_FLOAT16={int(selection.float16 and target.may_compute_in_float16)}",
        "-DARMCONV_SMALL=ON",
    ]
    digest = hashlib.sha256(" ".join([version("ziglang"), *choices]).encode()).hexdigest()[:8]
    tools = [
        f"-DCMAKE_TOOLCHAIN_FILE={sources() / 'cmake' / 'zig.cmake'}",
        f"-DCMAKE_MAKE_PROGRAM={find_program('ninja')}",
        f"-DARMCONV_ZIG={zig}",
    ]
    return cached_build(f"kit-{target.triple}-{digest}", [*tools, *choices], announce, generator="Ninja")


def compile_program(target: Target, kit: Path, source: str, program: str) -> None:
    """Against the kit's library, which the program finds wherever the kit is moved."""
    search = [f"-Wl,-rpath,{target.origin}/../lib"] if target.origin else []
    options = "-target", target.triple, f"-mcpu={target.cpu}", "-O2", "-s", "-Iinclude", *search
    run_tool([_zig(), "cc", *options, source, target.import_library or target.library, "-o", program], kit)
