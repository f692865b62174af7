"""Dataclasses as FlatBuffers tables: their fields, in order, are the schema."""

import struct
import types
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from enum import IntEnum
from functools import cache
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

import flatbuffers
import numpy as np

from armconv.errors import ModelError

T = TypeVar("T")
Kind = Literal["scalar", "enum", "text", "bytes", "table", "union"]

_FORMATS: dict[type, str] = {int: "<q", float: "<d", bool: "<?"}


@dataclass(frozen=True)
class Field:
    """`members` holds the field's type, or each type of a union. A union takes two slots: tag, then table."""

    name: str
    slot: int
    kind: Kind
    members: tuple[Any, ...]
    repeated: bool
    optional: bool


@cache
def table_fields(table: type) -> tuple[Field, ...]:
    result, slot, hints = [], 0, get_type_hints(table)
    for field in fields(table):
        hint = hints[field.name]
        repeated = get_origin(hint) is tuple
        hint = get_args(hint)[0] if repeated else hint
        choices = get_args(hint) or (hint,)
        members = tuple(choice for choice in choices if choice is not types.NoneType)
        kind = "union" if len(members) > 1 else _kind(members[0])
        result.append(Field(field.name, slot, kind, members, repeated, len(members) < len(choices)))
        slot += 2 if kind == "union" else 1
    return tuple(result)


def _kind(member: type) -> Kind:
    if is_dataclass(member):
        return "table"
    if issubclass(member, IntEnum):
        return "enum"
    return "text" if member is str else "bytes" if member is bytes else "scalar"


def encode(root: object, identifier: bytes) -> bytes:
    encoder = _Encoder()
    encoder.builder.Finish(encoder.table(root), identifier)
    return bytes(encoder.builder.Output())


class _Encoder:
    def __init__(self) -> None:
        self.builder = builder = flatbuffers.Builder()
        self.written: dict[object, int] = {}
        self.scalar_slots: dict[type, Callable[[int, Any, int], None]] = {
            int: builder.PrependInt64Slot,
            float: builder.PrependFloat64Slot,
            bool: builder.PrependBoolSlot,
        }

    def table(self, value: object) -> int:
        builder = self.builder
        slots: list[tuple[Callable[[int, Any, Any], None], int, object]] = []
        table: type = type(value)
        for field in table_fields(table):
            item = getattr(value, field.name)
            if item is None or (field.repeated and not item):
                continue
            if field.repeated:
                slots.append((builder.PrependUOffsetTRelativeSlot, field.slot, self.vector(field, item)))
            elif field.kind == "union":
                slots.append((builder.PrependUint8Slot, field.slot, field.members.index(type(item)) + 1))
                slots.append((builder.PrependUOffsetTRelativeSlot, field.slot + 1, self.table(item)))
            elif field.kind == "enum":
                slots.append((builder.PrependUint8Slot, field.slot, int(item)))
            elif field.kind == "scalar":
                slots.append((self.scalar_slots[field.members[0]], field.slot, item))
            elif item:
                slots.append((builder.PrependUOffsetTRelativeSlot, field.slot, self.object(item)))
        builder.StartObject(slots[-1][1] + 1 if slots else 0)
        for prepend, slot, stored in slots:
            prepend(slot, stored, 0)
        return int(builder.EndObject())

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
            key = (field.members[0], items)
            if key not in self.written:
                self.written[key] = builder.CreateNumpyVector(np.array(items, _FORMATS[field.members[0]]))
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
        return table(*(self.field(field, places) for field in table_fields(table)))  # type: ignore[arg-type]

    def field(self, field: Field, places: dict[int, int]) -> Any:
        member, place = field.members[0], places.get(field.slot)
        if field.repeated:
            return () if place is None else self.vector(field, self.follow(place))
        if field.kind == "enum":
            return member(0 if place is None else self.number("<B", place))
        if place is None:
            if field.kind in ("table", "union") and not field.optional:
                raise ValueError(f"field {field.name} is missing")
            return None if field.optional else member()
        if field.kind == "scalar":
            return self.number(_FORMATS[member], place)
        if field.kind == "union":
            return self.table(field.members[self.number("<B", place) - 1], self.follow(places.get(field.slot + 1, -1)))
        return self.object(member, self.follow(place))

    def object(self, member: type, position: int) -> Any:
        if member not in (str, bytes):
            return self.table(member, position)
        content = self.number(f"{self.number('<I', position)}s", position + 4)
        return content.decode() if member is str else content

    def vector(self, field: Field, position: int) -> tuple[Any, ...]:
        member, count = field.members[0], self.number("<I", position)
        if field.kind == "scalar":
            return struct.unpack_from(f"<{count}{_FORMATS[member][1]}", self.data, position + 4)
        return tuple(self.object(member, self.follow(position + 4 + 4 * index)) for index in range(count))
