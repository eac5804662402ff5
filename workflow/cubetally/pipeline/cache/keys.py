"""Names made of everything that a result depends on. The plan and the jobs must arrive at the same ones."""

from collections.abc import Iterable, Sequence
from hashlib import blake2b

from cubetally.pipeline.cache.orders import Listed, RecordOrder
from cubetally.system import serialization

RECORD = ".record"  # names the closing job among the makers of tables


def key_of(*texts: str) -> str:
    return blake2b("\0".join(texts).encode(errors="surrogateescape"), digest_size=12).hexdigest()


def part_key(planned: str, attached_tables: Sequence[str]) -> str:
    """The attached tables' keys are certain only once those are made, for a file of theirs may yet be skipped."""
    return key_of(planned, *attached_tables) if attached_tables else planned


def table_key(definition: str, needed_tables: Iterable[str], parts: Iterable[str]) -> str:
    return key_of(definition, *needed_tables, *parts)


def listing_key(order: RecordOrder) -> str:
    return key_of(serialization.digest(order.config), *map(_listed_key, order.datasets))


def record_key(order: RecordOrder, tables: Iterable[str]) -> str:
    notes = serialization.digest([sorted(listed.notes.items()) for listed in order.datasets], order.attachments)
    return key_of(listing_key(order), notes, *order.warnings, *tables)


def _listed_key(listed: Listed) -> str:
    return key_of(*(f"{file.key}{listed.skipped.get(file.key, '')}" for file in listed.files))
