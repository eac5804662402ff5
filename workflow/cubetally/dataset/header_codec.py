"""The facts of many files as bytes, with what they share stored once."""

from collections.abc import Sequence
from dataclasses import astuple
from functools import lru_cache
from typing import Any

import msgpack

from cubetally.cf.dataset import VariableMeta
from cubetally.dataset.header import CoordinateSummary, Extents, Header, Schema, VariableHeader

FACTS_FORMAT = 3  # also raise it when the same file would give other facts


def dump_headers(files: Sequence[Header]) -> bytes:
    schemas = {header.schema.digest: header.schema for header in files}
    layouts = {header.layout.digest: header.layout for header in files}
    coordinates: dict[CoordinateSummary, int] = {}
    rows = [
        (
            header.schema.digest,
            header.layout.digest,
            {name: coordinates.setdefault(found, len(coordinates)) for name, found in header.coordinates.items()},
        )
        for header in files
    ]
    content = (
        FACTS_FORMAT,
        [
            (schema.digest, _plain(schema.variables), schema.aliases, schema.unusable, schema.warnings)
            for schema in schemas.values()
        ],
        [(layout.digest, layout.sizes, layout.chunks) for layout in layouts.values()],
        list(coordinates),
        rows,
    )
    return msgpack.packb(content, unicode_errors="surrogateescape")


def load_headers(packed: bytes) -> list[Header]:
    """Raises ValueError for bytes of another format."""
    version, *content = msgpack.unpackb(packed, use_list=False, unicode_errors="surrogateescape")
    if version != FACTS_FORMAT:
        raise ValueError(f"facts of format {version}, not {FACTS_FORMAT}")
    plain_schemas, plain_layouts, plain_coordinates, rows = content
    schemas = {plain[0]: _schema(plain) for plain in plain_schemas}
    layouts = {plain[0]: Extents(*plain) for plain in plain_layouts}
    coordinates = list(map(_coordinate, plain_coordinates))
    return [
        Header(schemas[schema], layouts[layout], {name: coordinates[at] for name, at in places.items()})
        for schema, layout, places in rows
    ]


@lru_cache(maxsize=256)
def _plain(variables: tuple[VariableHeader, ...]) -> tuple[tuple[Any, ...], ...]:
    return tuple((name, dims, astuple(meta), *rest) for name, dims, meta, *rest in variables)


# Facts that are loaded file by file then still share their memory.
_coordinate = lru_cache(maxsize=256)(CoordinateSummary._make)


@lru_cache(maxsize=256)
def _schema(plain: tuple[Any, ...]) -> Schema:
    digest, variables, *others = plain
    return Schema(
        digest,
        tuple(VariableHeader(name, dims, VariableMeta(*own), *rest) for name, dims, own, *rest in variables),
        *others,
    )
