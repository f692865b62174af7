"""Dataclasses as FlatBuffers tables: their fields, in order, are the schema."""

import dataclasses
import struct
import types
from dataclasses import MISSING, dataclass, fields, is_dataclass
from enum import IntEnum
from functools import cache
from typing import Annotated, Any, Literal, TypeVar, dataclass_transform, get_args, get_origin, get_type_hints

import flatbuffers
import numpy as np

from armconv.errors import ModelError

T = TypeVar("T")
Kind = Literal["scalar", "enum", "text", "bytes", "array", "struct", "table", "union"]

_FORMATS: dict[type, str] = {int: "<q", float: "<d", bool: "<?"}
_SLOT_WRITERS = {
    "<q": "Int64",
    "<d": "Float64",
    "<?": "Bool",
    "<B": "Uint8",
    "<I": "Uint32",
    "<i": "Int32",
    "<f": "Float32",
}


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
    encoder.builder.Finish(encoder.table(root), identifier)
    return bytes(encoder.builder.Output())


class _Encoder:
    def __init__(self) -> None:
        self.builder = flatbuffers.Builder()
        self.written: dict[object, int] = {}

    def table(self, value: object) -> int:
        builder = self.builder
        slots: list[tuple[Any, int, object, object]] = []
        refer, keeps_empty = builder.PrependUOffsetTRelativeSlot, isinstance(value, Foreign)
        table: type = type(value)
        for field in table_fields(table):
            item = getattr(value, field.name)
            if item is None or (field.repeated and not item and not keeps_empty):
                continue
            if field.repeated:
                slots.append((refer, field.slot, self.vector(field, item), 0))
            elif field.kind == "union":
                slots.append((builder.PrependUint8Slot, field.slot, field.members.index(type(item)) + 1, 0))
                slots.append((refer, field.slot + 1, self.table(item), 0))
            elif field.kind in ("enum", "scalar"):
                slots.append(
                    (getattr(builder, f"Prepend{_SLOT_WRITERS[field.format]}Slot"), field.slot, item, field.default)
                )
            elif field.kind == "struct":
                slots.append((self.inline, field.slot, item, field.format))
            elif field.kind == "array":
                slots.append((refer, field.slot, builder.CreateNumpyVector(np.asarray(item, field.format)), 0))
            elif item or keeps_empty:
                slots.append((refer, field.slot, self.object(item), 0))
        builder.StartObject(slots[-1][1] + 1 if slots else 0)
        for prepend, slot, stored, detail in slots:
            prepend(slot, stored, detail)
        return int(builder.EndObject())

    def inline(self, slot: int, values: tuple[Any, ...], format: str) -> None:
        """A struct whose members are of one size."""
        for value, code in reversed(list(zip(values, format[1:], strict=True))):
            getattr(self.builder, f"Prepend{_SLOT_WRITERS['<' + code]}")(value)
        self.builder.Slot(slot)

    def object(self, item: Any) -> int:
        if isinstance(item, str):
            return int(self.builder.CreateSharedString(item))
        if isinstance(item, bytes):
            self.builder.Prep(8, len(item))  # It may be a nested FlatBuffer, with 8-byte fields.
            return int(self.builder.CreateByteVector(item))
        return self.table(item)

    def vector(self, field: Field, items: tuple[Any, ...]) -> int:
        builder = self.builder
        if field.kind == "scalar":
            key = (field.format, items)
            if key not in self.written:
                self.written[key] = builder.CreateNumpyVector(np.array(items, field.format))
            return self.written[key]
        offsets = [self.object(item) for item in items]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return int(builder.EndVector())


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
