"""Asks for bytes before they are read, so that many requests are in flight within a bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Self

from cubetally.system.threads import Item, Result, map_ahead

Range = tuple[int, int]  # an offset and a size

MERGED_GAP = 2**14  # unwanted bytes between two ranges that share a request
LONGEST_REQUEST = 2**22  # of merged ranges; a single range is never cut
AHEAD_BYTES = 2**25  # for each reader, unless it knows its memory
MOST_ITEMS_AHEAD = 256


@dataclass(frozen=True)
class Prefetch:
    """Bytes that are on their way or held in memory, until `release`. Reads never depend on it, and only gain time."""

    nbytes: int = 0
    releases: tuple[Callable[[], None], ...] = ()

    @classmethod
    def of_all(cls, parts: Iterable["Prefetch"]) -> Self:
        """Several as one."""
        listed = list(parts)
        return cls(sum(part.nbytes for part in listed), tuple(each for part in listed for each in part.releases))

    def release(self) -> None:
        """Lets go of the bytes, and withdraws the requests that have not begun."""
        for release in self.releases:
            release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


def prefetched(
    items: Iterable[Item], prefetch: Callable[[Item], Prefetch], most_bytes: int
) -> Iterator[tuple[Item, Prefetch]]:
    """Each item with its prefetch, which the caller releases. Those of later items hold about `most_bytes`."""
    ahead: deque[tuple[Item, Prefetch]] = deque()
    held = 0
    try:
        for item in items:
            ahead.append((item, prefetch(item)))
            held += ahead[-1][1].nbytes
            while held > most_bytes or len(ahead) > MOST_ITEMS_AHEAD:
                held -= ahead[0][1].nbytes
                yield ahead.popleft()
        while ahead:
            yield ahead.popleft()
    finally:
        for _, unused in ahead:
            unused.release()


def map_prefetched(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    prefetch: Callable[[Item], Prefetch],
    threads: int,
    most_bytes: int,
) -> Iterator[Result]:
    """Like `map_ahead`, while the bytes of the next items are on their way."""

    def work(held: tuple[Item, Prefetch]) -> Result:
        with held[1]:
            return function(held[0])

    return map_ahead(work, prefetched(items, prefetch, most_bytes), threads)


def merged(ranges: Iterable[Range]) -> Iterator[tuple[Range, list[Range]]]:
    """The ranges in groups of near neighbours, each with the one range that covers it."""
    group: list[Range] = []
    start = end = 0
    for offset, size in sorted(ranges):
        if group and (offset > end + MERGED_GAP or offset + size - start > LONGEST_REQUEST):
            yield (start, end - start), group
            group = []
        start, end = (start, max(end, offset + size)) if group else (offset, offset + size)
        group.append((offset, size))
    if group:
        yield (start, end - start), group
