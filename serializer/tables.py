"""Dataclasses as FlatBuffers tables: their fields, in order, are the schema."""

import dataclasses
import struct
import types
from dataclasses import MISSING, dataclass, fields, is_dataclass
from enum import IntEnum
from functools import cache, cached_property
from typing import Annotated, Any, Literal, TypeVar, dataclass_transform, get_args, get_origin, get_type_hints

import numpy as np

from armconv.errors import ModelError

T = TypeVar("T")
Kind = Literal["scalar", "enum", "text", "bytes", "array", "struct", "table", "union"]

_FORMATS: dict[type, str] = {int: "<q", float: "<d", bool: "<?"}
_REFERENCE = "reference"
_SIZED = (tuple, str, bytes)
_MOST_BYTES = (1 << 31) - 1


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
class Foreign:
    """A dataclass in another project's format. Its defaults are those of the wire, and its empty values are written.

    `Annotated[type, format]` gives a number, an enum, a named tuple or the elements of an array a `struct` format.
    """

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)


@dataclass(frozen=True)
class Field:
    """`members` holds the field's type, or each type of a union. A union takes two slots: tag, then table."""

    name: str
    slot: int
    kind: Kind
    members: tuple[Any, ...]
    repeated: bool
    optional: bool
    format: str
    default: Any

    @cached_property
    def is_inline(self) -> bool:
        return self.kind in ("enum", "scalar", "struct") and not self.repeated


@cache
def table_fields(table: type) -> tuple[Field, ...]:
    result, slot, hints = [], 0, get_type_hints(table, include_extras=True)
    for field in fields(table):
        hint = hints[field.name]
        optional = get_origin(hint) is types.UnionType and types.NoneType in get_args(hint)
        hint = get_args(hint)[0] if optional and len(get_args(hint)) == 2 else hint
        repeated = get_origin(hint) is tuple
        hint = get_args(hint)[0] if repeated else hint
        hint, format = get_args(hint) if get_origin(hint) is Annotated else (hint, None)
        choices = (np.ndarray,) if get_origin(hint) is np.ndarray else get_args(hint) or (hint,)
        members = tuple(choice for choice in choices if choice is not types.NoneType)
        kind = "union" if len(members) > 1 else _kind(members[0])
        format = format or _FORMATS.get(members[0], "<B")
        default = field.default if issubclass(table, Foreign) and field.default is not MISSING else 0
        result.append(Field(field.name, slot, kind, members, repeated, optional, format, default))
        slot += 2 if kind == "union" else 1
    return tuple(result)


def _kind(member: type) -> Kind:
    if is_dataclass(member):
        return "table"
    if issubclass(member, IntEnum):
        return "enum"
    if issubclass(member, tuple | np.ndarray):
        return "array" if member is np.ndarray else "struct"
    return "text" if member is str else "bytes" if member is bytes else "scalar"


def encode(root: object, identifier: bytes) -> bytes:
    encoder = _Encoder()
    position = encoder.table(root)
    start = encoder.reserve(8, 8)
    return b"".join([struct.pack("<I4s", start - position, identifier), *reversed(encoder.parts)])


@dataclass(frozen=True)
class _Layout:
    """Where the fields of a table lie. `referrers` gives the place in `body` and the byte offset of each reference."""

    body: struct.Struct
    vtable: bytes
    referrers: tuple[tuple[int, int], ...]


@cache
def _layout(slots: tuple[tuple[int, str], ...]) -> _Layout:
    """For a table that has these slots, each with its `struct` format."""
    body, offsets, referrers, count = "<i", [0] * (slots[-1][0] + 1 if slots else 0), [], 0
    for slot, format in slots:
        codes = "I" if format == _REFERENCE else format[1:]
        body += "x" * (-struct.calcsize(body) % struct.calcsize(codes[0]))
        offsets[slot] = struct.calcsize(body)
        if format == _REFERENCE:
            referrers.append((count, offsets[slot]))
        body, count = body + codes, count + len(codes)
    vtable = struct.pack(f"<{2 + len(offsets)}H", 4 + 2 * len(offsets), struct.calcsize(body), *offsets)
    return _Layout(struct.Struct(body), vtable, tuple(referrers))


class _Encoder:
    """Writes from the end, where positions count from. It packs whole tables: a run with a new input shape waits for
    this, and the FlatBuffers package's field-by-field builder would take longer than all the planning.
    """

    def __init__(self) -> None:
        self.parts: list[bytes] = []
        self.size = 0
        self.shared: dict[bytes, int] = {}
        self.vtables: dict[bytes, int] = {}

    def reserve(self, size: int, alignment: int, skew: int = 0) -> int:
        """The position of the part that comes next, such that its byte `skew` is aligned."""
        if padding := (skew - self.size - size) % alignment:
            self.parts.append(bytes(padding))
        self.size += padding + size
        if self.size > _MOST_BYTES:
            raise ModelError("this format cannot hold more than 2 GB in its tables")
        return self.size

    def table(self, value: object) -> int:
        slots: list[tuple[int, str]] = []
        cells: list[Any] = []
        table: type = type(value)
        for field in table_fields(table):
            item, slot = getattr(value, field.name), field.slot
            if item is None:
                continue
            if field.is_inline:
                slots.append((slot, field.format))
                cells += item if field.kind == "struct" else (item,)
                continue
            if isinstance(item, _SIZED) and not item and not isinstance(value, Foreign):
                continue
            if field.kind == "union":
                slots.append((slot, "<B"))
                cells.append(field.members.index(type(item)) + 1)
                slot += 1
            slots.append((slot, _REFERENCE))
            cells.append(
                self.vector(field, item) if field.repeated or field.kind == "array" else self.object(field, item)
            )
        return self.place(_layout(tuple(slots)), cells)

    def place(self, layout: _Layout, cells: list[Any]) -> int:
        if layout.vtable not in self.vtables:
            self.vtables[layout.vtable] = self.reserve(len(layout.vtable), 2)
            self.parts.append(layout.vtable)
        position = self.reserve(layout.body.size, 8)
        for index, offset in layout.referrers:
            cells[index] = position - offset - cells[index]
        self.parts.append(layout.body.pack(self.vtables[layout.vtable] - position, *cells))
        return position

    def object(self, field: Field, item: Any) -> int:
        if field.kind not in ("text", "bytes"):
            return self.table(item)
        content, ending = (item.encode(), b"\0") if field.kind == "text" else (item, b"")
        return self.run(struct.pack("<I", len(content)) + content + ending)

    def vector(self, field: Field, items: Any) -> int:
        if field.kind == "array":
            return self.run(struct.pack("<I", items.size) + np.asarray(items, field.format).tobytes())
        if field.kind == "scalar":
            return self.run(struct.pack(f"<I{len(items)}{field.format[1]}", len(items), *items))
        targets = [self.object(field, item) for item in items]
        position = self.reserve(4 + 4 * len(targets), 4)
        offsets = (position - 4 * index - target for index, target in enumerate(targets, 1))
        self.parts.append(struct.pack(f"<{1 + len(targets)}I", len(targets), *offsets))
        return position

    def run(self, whole: bytes) -> int:
        """A length and what it counts. It holds no references, and so can be shared."""
        if whole not in self.shared:
            self.shared[whole] = self.reserve(len(whole), 8, skew=4)
            self.parts.append(whole)
        return self.shared[whole]


def decode(root: type[T], data: memoryview) -> T:
    try:
        decoder = _Decoder(data)
        return decoder.table(root, decoder.follow(0))
    except (struct.error, ValueError, IndexError, RecursionError) as error:
        raise ModelError(f"the file is damaged ({error}); convert the model again") from error


class _Decoder:
    """Reads with bounds checks, which the FlatBuffers package does not offer."""

    def __init__(self, data: memoryview) -> None:
        self.data = data
        self.tables_left = len(data)  # Tables may be shared, which could make a small file unfold without end.

    def number(self, format: str, position: int) -> Any:
        if position < 0:
            raise ValueError("an offset points before its start")
        return struct.unpack_from(format, self.data, position)[0]

    def follow(self, position: int) -> int:
        return position + int(self.number("<I", position))

    def table(self, table: type[T], position: int) -> T:
        self.tables_left -= 1
        if self.tables_left < 0:
            raise ValueError("its tables refer to each other too often")
        vtable = position - self.number("<i", position)
        offsets = struct.unpack_from(f"<{max(self.number('<H', vtable) // 2 - 2, 0)}H", self.data, vtable + 4)
        places = {slot: position + offset for slot, offset in enumerate(offsets) if offset}
        return table(**{field.name: self.field(field, places) for field in table_fields(table)})  # type: ignore[arg-type]

    def field(self, field: Field, places: dict[int, int]) -> Any:
        member, place = field.members[0], places.get(field.slot)
        if field.repeated:
            return () if place is None else self.vector(field, self.follow(place))
        if field.kind in ("enum", "scalar"):
            return member(field.default if place is None else self.number(field.format, place))
        if field.kind == "union":
            return self.union(field, place, places.get(field.slot + 1))
        if place is None:
            if field.kind not in ("text", "bytes") and not field.optional:
                raise ValueError(f"field {field.name} is missing")
            return None if field.optional else member()
        if field.kind == "struct":
            return member(*struct.unpack_from(field.format, self.data, place))
        if field.kind == "array":
            start = self.follow(place)
            return np.frombuffer(self.data, field.format, self.number("<I", start), start + 4)
        return self.object(member, self.follow(place))

    def union(self, field: Field, tag_place: int | None, place: int | None) -> Any:
        """A table without a tag is of the type of the field's default, if there is one."""
        if place is None and field.optional:
            return None
        member = (
            dict(enumerate(field.members, 1)).get(self.number("<B", tag_place)) if tag_place else type(field.default)
        )
        if place is None or member is None or member not in field.members:
            raise ValueError(f"field {field.name} is missing, or of an unknown type")
        return self.table(member, self.follow(place))

    def object(self, member: type, position: int) -> Any:
        if member not in (str, bytes):
            return self.table(member, position)
        content = self.number(f"{self.number('<I', position)}s", position + 4)
        return content.decode() if member is str else content

    def vector(self, field: Field, position: int) -> tuple[Any, ...]:
        member, count = field.members[0], self.number("<I", position)
        if field.kind == "scalar":
            return struct.unpack_from(f"<{count}{field.format[1]}", self.data, position + 4)
        return tuple(self.object(member, self.follow(position + 4 + 4 * index)) for index in range(count))
