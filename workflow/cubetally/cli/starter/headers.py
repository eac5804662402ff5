"""Reads the headers of the files, or of a sample of very many, and answers questions about them."""

import os
import re
from collections.abc import Sequence
from math import ceil, prod

from cubetally.cf.dataset import Dataset
from cubetally.config.specs import Reading
from cubetally.dataset import header_reading
from cubetally.dataset.header import Header

MOST_HEADERS = 3000
NEIGHBOURS = 10  # are read together, since it is they that overlap in time


def series_of(path: str) -> str:
    """A key that is equal for files whose names differ only in their numbers."""
    return re.sub("[0-9]+", "0", os.path.basename(path.rstrip("/")))


def sampled(paths: Sequence[str]) -> list[str]:
    """About `MOST_HEADERS` of the paths: the first and last of each series, and runs of neighbours in between."""
    step = ceil(len(paths) / MOST_HEADERS)
    series: dict[str, list[str]] = {}
    for path in paths:
        series.setdefault(series_of(path), []).append(path)
    return sorted(
        path
        for own in series.values()
        for at, path in enumerate(own)
        if at // NEIGHBOURS % step == 0 or at == len(own) - 1
    )


def read_headers(paths: Sequence[str], reading: Reading) -> tuple[dict[str, Header], dict[str, str]]:
    """By path, the headers of the good files, and what is wrong with the others."""
    headers, causes = {}, {}
    for path, result in zip(paths, header_reading.read_headers(paths, reading, os.cpu_count() or 1), strict=True):
        if isinstance(result, str):
            causes[path] = result
        else:
            headers[path] = result
    return headers, causes


def schema_examples(headers: dict[str, Header]) -> dict[bytes, Dataset]:
    """For each schema's digest, its first file that has cells, as a Dataset without data."""
    firsts: dict[bytes, str] = {}
    for path in sorted(headers, key=lambda path: 0 in headers[path].extents.sizes.values()):
        firsts.setdefault(headers[path].schema.digest, path)
    return {digest: headers[path].skeleton(path) for digest, path in firsts.items()}


def arrays_of(ds: Dataset) -> list[str]:
    """The names of the data variables, the largest first. Scalars count only if there is nothing else."""
    names = ds.data_variables()
    arrays = [name for name in names if ds.variables[name].dims] or names
    return sorted(arrays, key=lambda name: -prod(ds.variables[name].shape))


def time_span(header: Header) -> tuple[int, int, int] | None:
    """A file's first and last time stamp and its number of steps, or None if it has no time."""
    name = dict(header.schema.aliases).get("time", "")
    found = header.coordinates.get(name)
    is_time = any(variable.name == name and variable.meta.kind == "time" for variable in header.schema.variables)
    return (found.low, found.high, prod(found.shape)) if found and is_time and found.low is not None else None
