"""Reads the headers of many files, in child processes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from math import ceil

from cubetally.cf.alike import decode_alike
from cubetally.config.specs import Reading
from cubetally.config.urls import is_url
from cubetally.dataset.header import Header, header_of, with_storage
from cubetally.dataset.header_codec import dump_headers, load_headers
from cubetally.errors import BadFile
from cubetally.io.opening import open_source
from cubetally.system import serialization
from cubetally.system.isolation import Crash, isolated_in_parallel, time_limit
from cubetally.system.threads import waiting_processes

FILES_PER_PROCESS = 100  # at least, for each takes time to start
REMOTE_FILES_PER_PROCESS = 5  # likewise; each of these waits for several replies
MOST_PROCESSES = 16  # this may be a login node
# Far more than a header takes. The rate allows for large coordinates.
LIMIT_SECONDS, BYTES_PER_SECOND = 15, 5e6


def read_header(path: str, reading: Reading) -> Header | str:
    """The file's header, or why the file is bad. Reads it in this process."""
    try:
        with open_source(path) as source:
            return with_storage(header_of(decode_alike(source, reading)), source)
    except BadFile as error:
        return error.cause


def read_headers(paths: Sequence[str], reading: Reading, cores: int) -> Iterator[Header | str]:
    """`read_header` of each path, in order. A file that crashes or hangs a library is a bad file."""
    remote = sum(map(is_url, paths))
    worth = ceil(len(paths) / FILES_PER_PROCESS) + remote // REMOTE_FILES_PER_PROCESS
    processes = max(min(cores, MOST_PROCESSES, worth), waiting_processes(remote), 1)
    items = list(map(serialization.dumps, paths))
    shared: dict[object, object] = {}
    with closing(isolated_in_parallel(__name__, serialization.dumps(reading), items, processes)) as results:
        for result in results:
            if isinstance(result, bytes):
                yield sharing(load_headers(result)[0], shared)
            else:
                yield result.cause if isinstance(result, Crash) else result


def start(reading: Reading) -> Callable[[str], bytes | str]:
    """The child's side of `read_headers`."""

    def read(path: str) -> bytes | str:
        with time_limit(path, LIMIT_SECONDS, BYTES_PER_SECOND):
            header = read_header(path, reading)
        return header if isinstance(header, str) else dump_headers([header])

    return read


def sharing(header: Header, shared: dict) -> Header:
    """The same header, holding no second copy of what an earlier file had."""
    return header._replace(
        schema=shared.setdefault(("schema", header.schema.digest), header.schema),
        extents=shared.setdefault(("extents", header.extents.digest), header.extents),
        coordinates={name: shared.setdefault(found, found) for name, found in header.coordinates.items()},
    )
