"""Reading and writing whole files, with errors that name them."""

import mmap
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from armconv.errors import InputError, ModelError


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is complete.

    It does not wait for the disk, since every output can be made again from the inputs.
    """
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".armconv-{os.urandom(6).hex()}.part")
    try:
        if target.exists() and not target.is_file():
            raise ModelError(f"cannot write {path}: it is not a regular file")
        try:
            with draft.open("xb") as file:
                yield file
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise ModelError(f"cannot write {path}: {error.strerror}") from error


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def refuse_overwriting(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Raise if an output is one of the inputs or another output, under any name."""
    taken = {_identity(path): f"the input {path}" for path in inputs}
    for path in outputs:
        if other := taken.get(_identity(path)):
            raise InputError(f"writing {path} would overwrite {other}; choose another name")
        taken[_identity(path)] = f"the output {path}"


def _identity(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def visible_files(folder: Path) -> Iterator[Path]:
    """Those below `folder` but for the hidden, such as a virtual environment's or the ._ twins that macOS makes."""
    for path in folder.rglob("*"):
        if not (path.is_dir() or any(part.startswith(".") for part in path.relative_to(folder).parts)):
            yield path


def map_file(path: Path) -> mmap.mmap:
    """The file's content, read-only, paged in as it is touched."""
    try:
        if path.is_fifo():  # Opening one could wait for ever.
            raise ModelError("it is a pipe; save it to a file")
        with path.open("rb") as file:
            if not os.fstat(file.fileno()).st_size:
                raise ModelError("the file is empty; download or export it again")
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise ModelError(f"cannot read the file: {error.strerror}") from error
