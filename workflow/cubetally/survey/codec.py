"""The facts of many files as bytes, with what they share stored once."""

from collections.abc import Sequence
from dataclasses import astuple
from functools import lru_cache
from typing import Any

import msgpack

from cubetally.cf.field import Traits
from cubetally.survey.facts import Coordinate, Facts, FieldFacts, Layout, Schema

FACTS_FORMAT = 3  # also raise it when the same file would give other facts


def dump_facts(files: Sequence[Facts]) -> bytes:
    schemas = {facts.schema.digest: facts.schema for facts in files}
    layouts = {facts.layout.digest: facts.layout for facts in files}
    coordinates: dict[Coordinate, int] = {}
    rows = [
        (
            facts.schema.digest,
            facts.layout.digest,
            {name: coordinates.setdefault(found, len(coordinates)) for name, found in facts.coordinates.items()},
        )
        for facts in files
    ]
    content = (
        FACTS_FORMAT,
        [
            (schema.digest, _plain(schema.fields), schema.aliases, schema.unusable, schema.warnings)
            for schema in schemas.values()
        ],
        [(layout.digest, layout.sizes, layout.chunks) for layout in layouts.values()],
        list(coordinates),
        rows,
    )
    return msgpack.packb(content, unicode_errors="surrogateescape")


def load_facts(packed: bytes) -> list[Facts]:
    """Raises ValueError for bytes of another format."""
    version, *content = msgpack.unpackb(packed, use_list=False, unicode_errors="surrogateescape")
    if version != FACTS_FORMAT:
        raise ValueError(f"facts of format {version}, not {FACTS_FORMAT}")
    plain_schemas, plain_layouts, plain_coordinates, rows = content
    schemas = {plain[0]: _schema(plain) for plain in plain_schemas}
    layouts = {plain[0]: Layout(*plain) for plain in plain_layouts}
    coordinates = list(map(_coordinate, plain_coordinates))
    return [
        Facts(schemas[schema], layouts[layout], {name: coordinates[at] for name, at in places.items()})
        for schema, layout, places in rows
    ]


@lru_cache(maxsize=256)
def _plain(fields: tuple[FieldFacts, ...]) -> tuple[tuple[Any, ...], ...]:
    return tuple((name, dims, astuple(traits), *rest) for name, dims, traits, *rest in fields)


# Facts that are loaded file by file then still share their memory.
_coordinate = lru_cache(maxsize=256)(Coordinate._make)


@lru_cache(maxsize=256)
def _schema(plain: tuple[Any, ...]) -> Schema:
    digest, fields, *others = plain
    return Schema(
        digest, tuple(FieldFacts(name, dims, Traits(*own), *rest) for name, dims, own, *rest in fields), *others
    )
