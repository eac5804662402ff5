"""Serializes the headers of many files, with what they share stored once.

What each file has of its own is laid out as one plain list per field, which serializes far faster than objects do.
"""

from collections.abc import Iterable, Sequence
from dataclasses import fields
from functools import lru_cache
from typing import Any, TypeVar

from cubetally.cf.dataset import VariableMeta
from cubetally.dataset.header import CoordinateSummary, Extents, Header, Schema, VariableHeader
from cubetally.system import serialization

Item = TypeVar("Item")

SHAPE = CoordinateSummary._fields.index("shape")
# Part of the key of cached headers, so that those from before a change of these types are read anew.
HEADER_FIELDS = [
    *(kind._fields for kind in (Header, VariableHeader, CoordinateSummary)),
    *([field.name for field in fields(kind)] for kind in (Schema, Extents, VariableMeta)),
]


def dump_headers(headers: Sequence[Header]) -> bytes:
    """The headers as bytes, for `load_headers`."""
    schemas = {header.schema.digest: header.schema for header in headers}
    extents = {header.extents.digest: header.extents for header in headers}
    names, name_codes = _factorize(tuple(header.coordinates) for header in headers)
    summaries, summary_codes = _factorize(summary for header in headers for summary in header.coordinates.values())
    shapes, shape_codes = _factorize(summary.shape for summary in summaries)
    summary_fields: list[list[Any]] = [
        [summary[at] for summary in summaries] for at in range(len(CoordinateSummary._fields))
    ]
    summary_fields[SHAPE] = shape_codes
    shared = [
        {digest: _dump_schema(*vars(schema).values()) for digest, schema in schemas.items()},
        [
            [
                each.digest,
                each.sizes,
                list(each.chunks),
                list(map(list, each.chunks.values())),
                each.linked,
                each.irregular,
            ]
            for each in extents.values()
        ],
        list(map(list, names)),
        list(map(list, shapes)),
        summary_fields,
    ]
    own = [[header.schema.digest for header in headers], [header.extents.digest for header in headers], name_codes]
    return serialization.dumps([*shared, own, summary_codes])


def load_headers(serialized: bytes) -> list[Header]:
    """The headers that `dump_headers` was given."""
    dumped_schemas, plain_extents, names, shapes, summary_fields, own, summary_codes = serialization.loads(serialized)
    schemas = {digest: _load_schema(dumped) for digest, dumped in dumped_schemas.items()}
    extents = {
        digest: Extents(digest, sizes, dict(zip(variables, map(tuple, chunks), strict=True)), tuple(linked), irregular)
        for digest, sizes, variables, chunks, linked, irregular in plain_extents
    }
    shapes = list(map(tuple, shapes))
    summary_fields[SHAPE] = [shapes[code] for code in summary_fields[SHAPE]]
    summaries = list(map(_coordinate, *summary_fields))
    remaining = (summaries[code] for code in summary_codes)  # each header takes as many as it has names
    return [
        Header(schemas[schema], extents[extent], dict(zip(names[code], remaining, strict=False)))
        for schema, extent, code in zip(*own, strict=True)
    ]


def _factorize(items: Iterable[Item]) -> tuple[list[Item], list[int]]:
    """The distinct items, and the position of each item among them."""
    positions: dict[Item, int] = {}
    codes = [positions.setdefault(item, len(positions)) for item in items]
    return list(positions), codes


# These caches save time and memory where headers pass one at a time.
_coordinate = lru_cache(maxsize=256)(CoordinateSummary)


@lru_cache(maxsize=256)
def _dump_schema(*values: Any) -> bytes:
    return serialization.dumps(values)


@lru_cache(maxsize=256)
def _load_schema(dumped: bytes) -> Schema:
    digest, variables, *others = serialization.loads(dumped)
    return Schema(digest, tuple(map(VariableHeader._make, variables)), *others)
