"""The program that the native library executes: a flat list of steps over strided views of buffers.

These dataclasses are the schema: `program.fbs` and the C++ structs are generated from them. Stored files
depend on the order of fields, enum members and union members, so only ever append, with a default of zero.
"""
