"""Work on threads, with results in a fixed order."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from numbers import Integral
from typing import TypeVar

from cubetally.errors import UserError

Item = TypeVar("Item")
Result = TypeVar("Result")
# Work on remote files mostly waits for the network, so it needs no core for each thread or process.
WAITING_THREADS, WAITING_PROCESSES, FILES_PER_WAITING_PROCESS = 16, 8, 25


def core_count(given: int | None = None) -> int:
    """`given`, or else the cores that this process may use, which a scheduler may have narrowed."""
    if given is None:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not isinstance(given, Integral) or int(given) < 1:
        raise UserError(f"cores: expected a whole number from 1 up, not {given!r}. Leave it out to use all.")
    return int(given)


def waiting_processes(remote_files: int) -> int:
    """How many processes are worth starting for so many small remote files."""
    return min(WAITING_PROCESSES, remote_files // FILES_PER_WAITING_PROCESS)


def map_ahead(function: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """Like `map`, but working on up to two items for each thread ahead of the caller."""
    if threads <= 1:
        yield from map(function, items)
        return
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
