"""What every subcommand shares: --json, --debug, exit statuses, and keeping outputs off inputs."""

import dataclasses
import json
import math
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any

import click
import numpy as np

from armconv.cli.options import OUTPUT_FILE, files_read, files_written
from armconv.cli.terminal import Line, echo, warn
from armconv.errors import OUT_OF_MEMORY, Error, ModelError
from armconv.files import refuse_overwriting, write_text

JSON_VERSION = 1

_CHECK_FAILED = 1
_BUG = 70
_INTERRUPTED = 130


@dataclass(frozen=True)
class Report:
    """A command's result, as `lines` for people and as `data` for --json."""

    lines: Sequence[Line]
    data: Mapping[str, object]
    exit_code: int = 0

    @classmethod
    def of_check(cls, lines: Sequence[Line], data: Mapping[str, object], passed: bool) -> "Report":
        return cls(lines, {"passed": passed, **data}, 0 if passed else _CHECK_FAILED)


def command(function: Callable[..., Report]) -> click.Command:
    @wraps(function)
    def invoke(json_file: Path | None, debug: bool, **arguments: Any) -> None:
        context = click.get_current_context()
        try:
            refuse_overwriting(files_written(context), files_read(context))
            status = _publish(function(**arguments), json_file)
        except BrokenPipeError:
            raise  # click ends quietly.
        except (Exception, KeyboardInterrupt) as error:
            if wants_traceback():
                traceback.print_exc()
            status, message = explained(error)
            warn(message, "error")
        context.exit(status)

    result = click.command()(invoke)
    result.params += [
        click.Option(["--json", "json_file"], type=OUTPUT_FILE, help="Write the result as JSON; - for stdout."),
        click.Option(["--debug"], is_flag=True, help="Show the traceback of an error."),
    ]
    return result


def wants_traceback() -> bool:
    """--debug may come before or after the subcommand."""
    context = click.get_current_context()
    return bool(context.params["debug"] or context.find_root().params.get("debug"))


def _publish(report: Report, json_file: Path | None) -> int:
    try:
        if json_file == Path("-"):
            click.echo(_json(report), nl=False)
            return report.exit_code
        for line in report.lines:
            echo(line)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise ModelError(f"cannot write to stdout: {error.strerror}") from error
    if json_file:
        write_text(json_file, _json(report))
    return report.exit_code


def explained(error: BaseException) -> tuple[int, str]:
    match error:
        case Error():
            return error.exit_code, str(error)
        case MemoryError():
            return ModelError.exit_code, OUT_OF_MEMORY
        case KeyboardInterrupt():
            return _INTERRUPTED, "interrupted"
    return _BUG, f"this is a bug in armconv: {error!r}; --debug shows the traceback"


def _json(report: Report) -> str:
    return json.dumps(_plain({"version": JSON_VERSION, **report.data}), indent=2, allow_nan=False) + "\n"


def _plain(value: object) -> object:
    """In JSON's types, which lack NaN and the infinities: those become null."""
    match value:
        case float() if not math.isfinite(value):
            return None
        case Path() | np.dtype():
            return str(value)
        case Mapping():
            return {key: _plain(item) for key, item in value.items()}
        case list() | tuple():
            return [_plain(item) for item in value]
        case _ if dataclasses.is_dataclass(value):
            return _plain(vars_of(value))
    return value


def vars_of(record: Any) -> dict[str, object]:
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
