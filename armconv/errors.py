"""The errors that armconv raises on purpose, each with its exit status."""

from collections.abc import Iterator
from contextlib import contextmanager


class Error(Exception):
    """The base of every error that is not a bug in armconv."""

    exit_code = 3


class ModelError(Error):
    """The model cannot be read, is invalid or is past a limit, or a file cannot be written."""


class ShapeError(ModelError):
    """A layer cannot take the shapes or types of its inputs."""


class UnsupportedError(Error):
    """The model is valid, but uses something that armconv does not implement."""

    exit_code = 4


class InputError(Error):
    """An input tensor or an argument does not fit the model."""

    exit_code = 2


@contextmanager
def located(place: str) -> Iterator[None]:
    """Put `place` in front of any error raised inside, so that inner code need only state the cause."""
    try:
        yield
    except Error as error:
        error.args = (f"{place}: {error}",)
        raise
