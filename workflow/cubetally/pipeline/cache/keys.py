"""Cache keys, each made of all that a result depends on. The plan and the jobs must arrive at the same ones."""

from collections.abc import Iterable, Sequence
from hashlib import blake2b

from cubetally.pipeline.cache.manifests import DatasetListing, RecordParams
from cubetally.system import serialization

RECORD = ".record"  # stands for the record job where jobs are listed by their table


def key_of(*texts: str) -> str:
    """A short hash of the texts."""
    return blake2b("\0".join(texts).encode(errors="surrogateescape"), digest_size=12).hexdigest()


def partial_key(planned: str, attached_tables: Sequence[str]) -> str:
    """A partial's final key. Its attached tables' keys are known only once those are made, as files may be skipped."""
    return key_of(planned, *attached_tables) if attached_tables else planned


def table_key(definition: str, needed_tables: Iterable[str], partials: Iterable[str]) -> str:
    """The key of a table that is made of these tables and partials."""
    return key_of(definition, *needed_tables, *partials)


def aggregate_name(audit: str, table: str) -> str:
    """The name of the job that makes a table after an audit job."""
    return f"aggregate-{key_of(audit, table)[:12]}"


def listing_key(params: RecordParams) -> str:
    """The key of files.csv and the catalog."""
    return key_of(serialization.digest(params.config), *map(_dataset_key, params.datasets))


def record_key(params: RecordParams, tables: Iterable[str]) -> str:
    """The key of provenance.json, given the keys of the tables."""
    notes = serialization.digest([sorted(listed.notes.items()) for listed in params.datasets], params.attachments)
    return key_of(listing_key(params), notes, *params.warnings, *tables)


def _dataset_key(listed: DatasetListing) -> str:
    return key_of(*(f"{file.key}{listed.skipped.get(file.key, '')}" for file in listed.files))
