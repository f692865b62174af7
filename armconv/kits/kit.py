"""Put a kit's files together."""

import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from armconv.api import write_model
from armconv.errors import InputError, ModelError, UnsupportedError
from armconv.files import visible_files
from armconv.kits import zig
from armconv.kits.c_program import c_program
from armconv.kits.selection import Selection
from armconv.kits.targets import TARGETS, Target
from armconv.model import Model
from armconv.program.program import Program


@dataclass(frozen=True)
class Kit:
    """`files` has the size of each, by its path in the folder. `steps` is None unless the library is trimmed."""

    folder: Path
    target: str
    needs: str
    steps: Sequence[str] | None
    files: Mapping[str, int]


def write_kit(
    models: Sequence[Model],
    folder: Path,
    target: str,
    *,
    trim: bool = False,
    announce: Callable[[str], None] | None = None,
) -> Kit:
    """With `trim`, the library has only what these models use. The folder must be new or empty, and appears whole."""
    if target not in TARGETS:
        raise InputError(f"there is no target {target!r}; choose from {', '.join(TARGETS)}")
    machine, named = TARGETS[target], _by_name(models)
    programs = {name: _program(model) for name, model in named.items()}
    selection = Selection.of(list(programs.values())) if trim else Selection()
    with _new_folder(folder) as draft:
        _copy_library(machine, zig.installation(machine, selection, announce), draft)
        for name, model in named.items():
            write_model(model, draft / "models" / f"{name}.acnn")
            (draft / "src" / f"{name}.c").write_text(c_program(programs[name]))
            zig.compile_program(machine, draft, f"src/{name}.c", f"bin/run-{name}{machine.program_suffix}")
        files = {path.relative_to(draft).as_posix(): path.stat().st_size for path in sorted(visible_files(draft))}
    return Kit(folder, target, machine.needs, selection.steps, files)


def model_name(path: Path) -> str:
    """The name of a SavedModel's folder has no extension."""
    return path.resolve().name if path.is_dir() else path.stem


def _by_name(models: Sequence[Model]) -> dict[str, Model]:
    """Case does not tell names apart on macOS and Windows."""
    named: dict[str, Model] = {}
    for model in models:
        name = model_name(model.request.path)
        if twin := next((other for taken, other in named.items() if taken.casefold() == name.casefold()), None):
            raise InputError(f"{twin.request.path} and {model.request.path} would share a name in the kit; rename one")
        named[name] = model
    return named


def _program(model: Model) -> Program:
    stored = model.redeployed()
    if not stored.executable:
        raise UnsupportedError(f"{model.request.path}: it cannot run without Python: {stored.obstacle}")
    return stored.executable.decoded()


@contextmanager
def _new_folder(folder: Path) -> Iterator[Path]:
    """An earlier kit is not replaced, since its C programs are there to be edited."""
    place = Path(os.path.realpath(folder))
    try:
        if place.exists() and (not place.is_dir() or any(place.iterdir())):
            raise InputError(f"{folder} exists and is not an empty folder; remove it, or choose another with -o")
        place.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".armconv-", dir=place.parent) as scratch:
            draft = Path(scratch, "kit")
            for part in ("bin", "include", "lib", "models", "src"):
                (draft / part).mkdir(parents=True)
            yield draft
            draft.rename(place)
    except OSError as error:
        raise ModelError(f"cannot write {folder}: {error.strerror}") from error


def _copy_library(target: Target, prefix: Path, kit: Path) -> None:
    """The static library stays behind: it would need the C++ library that Zig links into the others."""
    runner = f"bin/armconv-run{target.program_suffix}"
    for file in filter(None, [target.library, target.import_library, runner, "include/armconv.h"]):
        shutil.copy(prefix / file, kit / file)
