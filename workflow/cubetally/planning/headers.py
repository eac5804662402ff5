"""The facts of a dataset's files. Each version of a file is opened for them once."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from math import ceil

import msgpack

from cubetally.config.specs import DatasetSpec
from cubetally.ledger.keys import key_of
from cubetally.ledger.orders import InputFile
from cubetally.ledger.places import Places
from cubetally.planning.situation import Situation
from cubetally.planning.version import READING, code_digest
from cubetally.processes.isolation import Crash, isolated
from cubetally.storage import packing
from cubetally.storage.atomic import write_bytes
from cubetally.survey.codec import dump_facts, load_facts
from cubetally.survey.facts import Facts

FILES_PER_PROCESS = 100  # at least, for each takes time to start
MOST_PROCESSES = 16  # this may be a login node
WORTH_MENTIONING = 500


class Headers:
    def __init__(self, places: Places, dataset: DatasetSpec, files: Sequence[InputFile], situation: Situation) -> None:
        self._path, self._dataset, self._situation = places.headers / dataset.name, dataset, situation
        self._files = {_version(file): file for file in files}
        cached = {} if situation.forced else cached_facts(places, dataset)
        self._facts = {version: facts for version, facts in cached.items() if version in self._files}
        self.causes: dict[str, str] = {}  # why files are bad, by key. Never cached: permissions get mended.

    def unread(self) -> list[InputFile]:
        return [file for version, file in self._files.items() if version not in self._facts]

    def by_key(self) -> dict[str, Facts]:
        return {self._files[version].key: facts for version, facts in self._facts.items()}

    def read(self, files: Sequence[InputFile]) -> None:
        if len(files) >= WORTH_MENTIONING:
            self._situation.say(f"Reading the headers of {len(files):,} files of '{self._dataset.name}'.")
        count = max(min(self._situation.cores, MOST_PROCESSES, ceil(len(files) / FILES_PER_PROCESS)), 1)
        known, stop = len(self._facts), threading.Event()
        try:
            with ThreadPoolExecutor(count) as pool:
                try:
                    list(pool.map(lambda first: self._read_share(files[first::count], stop), range(count)))
                finally:
                    stop.set()
        finally:
            if len(self._facts) > known and self._situation.executes:
                content = [_validity(self._dataset), list(self._facts), dump_facts(list(self._facts.values()))]
                write_bytes(self._path, msgpack.packb(content))

    def _read_share(self, files: Sequence[InputFile], stop: threading.Event) -> None:
        paths = [packing.dumps(file.path) for file in files]
        results = isolated("cubetally.planning.header_reader", packing.dumps(self._dataset.reading), paths)
        shared: dict[object, object] = {}
        with closing(results):
            for file, result in zip(files, results, strict=True):
                if isinstance(result, bytes):
                    self._facts[_version(file)] = _sharing(load_facts(result)[0], shared)
                else:
                    self.causes[file.key] = result.cause if isinstance(result, Crash) else result
                if stop.is_set():
                    return


def cached_facts(places: Places, dataset: DatasetSpec) -> dict[str, Facts]:
    """By `key_of` a file's path and fingerprint. Empty if they were read with other code or settings."""
    try:
        validity, versions, packed = msgpack.unpackb((places.headers / dataset.name).read_bytes())
        return dict(zip(versions, load_facts(packed), strict=True)) if validity == _validity(dataset) else {}
    except (FileNotFoundError, NotADirectoryError, ValueError, TypeError):
        return {}


def _validity(dataset: DatasetSpec) -> str:
    return packing.digest(code_digest(READING), dataset.reading)


def _version(file: InputFile) -> str:
    return key_of(file.path, file.fingerprint)


def _sharing(facts: Facts, shared: dict) -> Facts:
    """The same facts, holding no second copy of what an earlier file had."""
    return facts._replace(
        schema=shared.setdefault(("schema", facts.schema.digest), facts.schema),
        layout=shared.setdefault(("layout", facts.layout.digest), facts.layout),
        coordinates={name: shared.setdefault(found, found) for name, found in facts.coordinates.items()},
    )
