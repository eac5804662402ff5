"""The headers of the files, or of a sample of very many."""

import os
import re
from collections.abc import Sequence
from math import ceil, prod

from cubetally.cf.cube import Cube
from cubetally.config.specs import Reading
from cubetally.planning.headers import FILES_PER_PROCESS, MOST_PROCESSES
from cubetally.processes.isolation import Crash, isolated_in_parallel
from cubetally.storage import packing
from cubetally.survey.codec import load_facts
from cubetally.survey.facts import Facts

MOST_HEADERS = 3000
NEIGHBOURS = 10  # are read together, since it is they that overlap in time


def series_of(path: str) -> str:
    """Equal for files whose names differ only in their numbers."""
    return re.sub("[0-9]+", "0", os.path.basename(path.rstrip("/")))


def sampled(paths: Sequence[str]) -> list[str]:
    """The first and the last of each series, and runs of neighbours in between."""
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


def read_headers(paths: Sequence[str], reading: Reading) -> tuple[dict[str, Facts], dict[str, str]]:
    """The facts of the good files, and the causes of the bad ones."""
    processes = max(min(os.cpu_count() or 1, MOST_PROCESSES, ceil(len(paths) / FILES_PER_PROCESS)), 1)
    items = list(map(packing.dumps, paths))
    results = isolated_in_parallel("cubetally.planning.header_reader", packing.dumps(reading), items, processes)
    facts, causes = {}, {}
    for path, result in zip(paths, results, strict=True):
        if isinstance(result, bytes):
            facts[path] = load_facts(result)[0]
        else:
            causes[path] = result.cause if isinstance(result, Crash) else result
    return facts, causes


def kinds_of(facts: dict[str, Facts]) -> dict[bytes, Cube]:
    """A cube for each distinct header: that of its first file with cells."""
    firsts: dict[bytes, str] = {}
    for path in sorted(facts, key=lambda path: 0 in facts[path].layout.sizes.values()):
        firsts.setdefault(facts[path].schema.digest, path)
    return {digest: facts[path].skeleton(path) for digest, path in firsts.items()}


def arrays_of(cube: Cube) -> list[str]:
    """The data variables that are more than a scalar, if there are any, the largest first."""
    names = cube.data_variables()
    arrays = [name for name in names if cube.fields[name].dims] or names
    return sorted(arrays, key=lambda name: -prod(cube.fields[name].shape))


def time_span(facts: Facts) -> tuple[int, int, int] | None:
    """The first and last stamp, and the number of steps."""
    name = dict(facts.schema.aliases).get("time", "")
    found = facts.coordinates.get(name)
    is_time = any(field.name == name and field.traits.kind == "time" for field in facts.schema.fields)
    return (found.low, found.high, prod(found.shape)) if found and is_time and found.low is not None else None
