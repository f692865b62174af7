"""The .acnn file: a FlatBuffer, the weights, and a trailer that locates and guards them."""

import struct
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

import numpy as np

from armconv.errors import ModelError
from armconv.files import read_file, replacing
from armconv.graph import FLOAT32, Array, Graph, verify
from armconv.program.constants import SMALL_BYTES, constant_key
from armconv.program.program import Program
from armconv.serializer.graphs import GraphReader, GraphWriter
from armconv.serializer.records import FORMAT_VERSION, Alias, Blob, Description, Header, NetworkRecord
from armconv.serializer.scaled import expanded, scaled_constants
from armconv.serializer.tables import decode, encode

IDENTIFIER = b"ACNN"
PROGRAM_IDENTIFIER = b"ACNP"

_ALIGNMENT = 64
_CHUNK_BYTES = 1 << 22
_TRAILER = struct.Struct("<QI4s")  # Where the weights start, the CRC-32 of all before the trailer, the identifier.


@dataclass(frozen=True)
class Executable:
    """An encoded program with its constants. `content` is the copy of a file that they lie in, if any."""

    program: bytes
    constants: Sequence[Array]
    content: memoryview | None = None

    @classmethod
    def of(cls, program: Program, constants: Sequence[Array]) -> "Executable":
        return cls(encode(program, PROGRAM_IDENTIFIER), constants)

    def decoded(self) -> Program:
        return decode(Program, memoryview(self.program))


@dataclass(frozen=True)
class StoredNetwork:
    """What an .acnn file holds. Without an executable, `obstacle` says why it needs Python to run.

    Whoever runs it is to be shown its `warning`.
    """

    graph: Graph
    executable: Executable | None = None
    obstacle: str = ""
    warning: str = ""
    aliases: Sequence[Alias] = ()
    description: Description = field(default_factory=Description)


def write_acnn(path: Path, network: StoredNetwork, *, halve: bool = False) -> None:
    """With `halve`, every large float32 constant that float16 holds exactly is stored as float16."""
    arrays = list(network.executable.constants) if network.executable else []
    scaled = scaled_constants(network.graph, arrays)
    indices = {_blob_key(array): index for index, array in enumerate(arrays)}

    def blob_index(array: Array) -> int:
        index = indices.setdefault(_blob_key(array), len(arrays))
        if index == len(arrays):
            arrays.append(array)
        return index

    writer = GraphWriter(blob_index)
    writer.graph(network.graph)
    stored, end = dict[int, Blob](), 0
    for index, array in enumerate(arrays):
        if index not in scaled:
            halved = halve and _fits_float16(array)
            stored[index] = Blob(end, array.nbytes // 2 if halved else array.nbytes, halved)
            end += _aligned(stored[index].bytes)
    for index, (codes, scaling) in scaled.items():
        stored[index] = replace(stored[blob_index(codes)], scaling=scaling)
    blobs = [stored[index] for index in range(len(arrays))]
    program = network.executable.program if network.executable else b""
    graphs = writer.type_records(), tuple(writer.layers), tuple(writer.graphs)
    notes = network.warning, tuple(network.aliases), network.description
    head = encode(NetworkRecord(FORMAT_VERSION, tuple(blobs), program, network.obstacle, *graphs, *notes), IDENTIFIER)
    with replacing(path) as file:
        checksum = 0
        for chunk in _content(head, arrays, blobs):
            file.write(chunk)
            checksum = zlib.crc32(chunk, checksum)
        file.write(_TRAILER.pack(_aligned(len(head)), checksum, IDENTIFIER))


def _blob_key(array: Array) -> object:
    """The constants of a program that was read are plain bytes, and its graph's are views of them."""
    return constant_key(array.reshape(-1).view(np.uint8) if array.flags.c_contiguous else array)


def _content(head: bytes, arrays: Sequence[Array], blobs: Sequence[Blob]) -> Iterator[bytes | memoryview]:
    yield head.ljust(_aligned(len(head)), b"\0")
    for array, blob in zip(arrays, blobs, strict=True):
        if blob.scaling:
            continue
        for chunk in _chunks(array):
            yield (chunk.astype(np.float16) if blob.halved else chunk).data
        yield bytes(_aligned(blob.bytes) - blob.bytes)


def _chunks(array: Array) -> Iterator[Array]:
    """The elements in order, so that a transposed view is never copied whole."""
    rows = array.reshape(-1) if array.flags.c_contiguous else array
    count = max(1, _CHUNK_BYTES * len(rows) // max(1, array.nbytes))
    return (np.ascontiguousarray(rows[start : start + count]).reshape(-1) for start in range(0, len(rows), count))


def _fits_float16(array: Array) -> bool:
    if array.dtype != FLOAT32 or array.nbytes <= SMALL_BYTES:
        return False
    with np.errstate(over="ignore"):
        chunks = chain([array.flat[:SMALL_BYTES]], _chunks(array))  # A few values rule out most weights.
        return all(np.array_equal(chunk, chunk.astype(np.float16)) for chunk in chunks)


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def read_acnn(path: Path) -> StoredNetwork:
    content = read_file(path)
    head, weights = _checked_parts(content)
    record = decode(NetworkRecord, head)
    try:
        blobs = [np.frombuffer(weights, np.uint8, blob.bytes, blob.offset) for blob in record.blobs]
        for index, blob in enumerate(record.blobs):
            if blob.halved:
                blobs[index] = blobs[index].view(np.float16).astype(np.float32)
            elif blob.scaling:
                blobs[index] = expanded(blobs[index].view(np.int8), blob.scaling)
        reader = GraphReader(record, blobs)
        graph = reader.read()
        for part in reader.graphs:
            verify(part)
    except (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError) as error:
        # Shape rules trust that a parser chose their attributes and inputs, and fail in many ways if none did.
        raise ModelError(f"its graph is invalid ({error}); convert the model again") from error
    executable, obstacle = Executable(record.program, blobs, content) if record.program else None, record.obstacle
    if record.version == 1 and (graph.states or not executable):  # Its programs forget state.
        executable, obstacle = None, "an earlier version of armconv wrote it; convert it again"
    return StoredNetwork(
        graph, executable, obstacle, record.warning, record.aliases, record.description or Description()
    )


def _checked_parts(content: memoryview) -> tuple[memoryview, memoryview]:
    """The FlatBuffer and the weights."""
    size = len(content) - _TRAILER.size
    if content[4:8] != IDENTIFIER:
        raise ModelError("it is not an .acnn file")
    if size < 8 or content[-4:] != IDENTIFIER:
        raise ModelError("the file is cut short; copy it or convert the model again")
    start, expected, _ = _TRAILER.unpack_from(content, size)
    if zlib.crc32(content[:size]) != expected or start > size or start % _ALIGNMENT:
        raise ModelError("the file is damaged (its checksum is wrong); copy it or convert the model again")
    if (version := decode(Header, content[:start]).version) > FORMAT_VERSION:
        raise ModelError(f"it has format version {version}, but this armconv reads {FORMAT_VERSION}; upgrade armconv")
    return content[:start], content[start:size]
