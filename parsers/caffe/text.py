"""Protobuf's text format, read without a schema: Caffe's forks share none, so each reader's signature is its own."""

import inspect
from collections.abc import Callable, Container
from dataclasses import is_dataclass
from enum import EnumType
from functools import cache
from types import UnionType
from typing import Annotated, Any, TypeAlias, Union, get_args, get_origin

from google.protobuf import text_format

from armconv import limits
from armconv.errors import ModelError, UnsupportedError

Message: TypeAlias = dict[str, list["Message | str"]]
Count: TypeAlias = Annotated[int, 0]
Positive: TypeAlias = Annotated[int, 1]

_MAX_INTEGER = 2**31 - 1

# fmt: off
_WITHOUT_EFFECT = frozenset({
    "blob_share_mode", "blobs_lr", "debug_info", "decay_mult", "dropout_ratio", "engine", "force_backward",
    "force_nd_im2col", "loss_weight", "lr_mult", "moving_average_fraction", "propagate_down", "save_file",
    "save_output_param", "share_mode", "sparse", "stable_prod_grad", "variance_norm", "visualize",
    "visualize_threshold", "weight_decay",
})
"""Fields that only steer training, logging or the choice of a kernel."""
# fmt: on


def parse_text(text: str) -> Message:
    try:
        return _message(text_format.Tokenizer(text.splitlines()), None, 0)
    except text_format.ParseError as error:
        cause = str(error).rpartition("': ")[2][:100]
        raise ModelError(f"line {error.GetLine()} is not valid prototxt (UTF-8 text): {cause}") from error


def _message(tokens: text_format.Tokenizer, closer: str | None, depth: int) -> Message:
    limits.NESTING.check(depth, "a nested message")
    message: Message = {}
    while not (tokens.TryConsume(closer) if closer else tokens.AtEnd()):
        if tokens.AtEnd():
            raise ModelError(f"the file ends before a closing {closer!r}; it may be truncated")
        values = message.setdefault(tokens.ConsumeIdentifier(), [])
        if tokens.token not in ("{", "<"):
            tokens.Consume(":")
        if tokens.TryConsume("["):
            while not tokens.TryConsume("]"):
                values.append(_value(tokens, depth))
                tokens.TryConsume(",")
        else:
            values.append(_value(tokens, depth))
        if tokens.token in (",", ";"):
            tokens.NextToken()
    return message


def _value(tokens: text_format.Tokenizer, depth: int) -> Message | str:
    token = tokens.token
    if token.startswith(("'", '"')):
        return tokens.ConsumeString()
    if token in ("", "}", ">", "]", ",", ":"):
        raise ModelError(f"a field has no value before {repr(token) if token else 'the end of the file'}")
    tokens.NextToken()
    return _message(tokens, "}" if token == "{" else ">", depth + 1) if token in ("{", "<") else token


@cache
def fields_of(reader: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(reader).parameters
    return {name: parameter for name, parameter in parameters.items() if parameter.kind is parameter.KEYWORD_ONLY}


def refuse_unknown(message: Message, known: Container[str]) -> None:
    if unknown := [name for name in message if name not in known and name not in _WITHOUT_EFFECT]:
        raise UnsupportedError(f"unknown field {', '.join(map(repr, unknown))}")


def read_fields(reader: Callable[..., Any], message: Message) -> dict[str, Any]:
    """The message as keyword arguments of `reader`, in their annotated types. Any other field is refused."""
    fields = fields_of(reader)
    refuse_unknown(message, fields)
    arguments = {}
    for name, field in fields.items():
        if values := message.get(name):
            arguments[name] = read_field(name, field.annotation, values)
        elif field.default is field.empty:
            raise ModelError(f"field {name!r} is missing")
    return arguments


def read_field(name: str, kind: Any, values: list[Message | str]) -> Any:
    """A tuple type stands for a repeated field, and a dataclass for a message."""
    if get_origin(kind) is tuple:
        return tuple(read_field(name, get_args(kind)[0], [value]) for value in values)
    if len(values) != 1:
        raise ModelError(f"field {name!r} takes one value, but has {len(values)}")
    try:
        return _converted(get_args(kind)[0] if get_origin(kind) in (Union, UnionType) else kind, values[0])
    except ValueError as error:
        shown = repr(values[0]) if isinstance(values[0], str) else "a message"
        raise ModelError(f"field {name!r} cannot be {shown}") from error


def _converted(kind: Any, value: Message | str) -> Any:
    if isinstance(value, dict):
        if kind == Message:
            return value
        if isinstance(kind, type) and is_dataclass(kind):
            return kind(**read_fields(kind, value))
    elif kind is int or get_origin(kind) is Annotated:
        number = text_format.ParseInteger(value, is_signed=True)
        if (-_MAX_INTEGER if kind is int else get_args(kind)[1]) <= number <= _MAX_INTEGER:
            return number
    elif kind in _SCALARS:
        return _SCALARS[kind](value)
    elif isinstance(kind, EnumType):
        return kind.__members__.get(value) or kind(int(value))
    raise ValueError(value)


_SCALARS: dict[type, Callable[[str], object]] = {str: str, bool: text_format.ParseBool, float: text_format.ParseFloat}
