"""Dataclasses as FlatBuffers tables: their fields, in order, are the schema."""

from armconv.serializer.tables.decoder import decode
from armconv.serializer.tables.encoder import encode
from armconv.serializer.tables.fields import Field, Foreign, table_fields

__all__ = ["Field", "Foreign", "decode", "encode", "table_fields"]
