"""Finds the fields of a GRIB file from the lengths of their sections, without reading their values.

ecCodes does this only for local files, reads all their bytes, and passes over a message whose start is damaged.
"""

from collections.abc import Iterator
from typing import NamedTuple

from cubetally.errors import BadFile
from cubetally.io.bytestores.base import ByteFile
from cubetally.io.bytestores.prefetching import Prefetch, Range
from cubetally.io.faults import Damaged, truncated

START, END = b"GRIB", b"7777"
HEAD_BYTES = 2**12
SMALL_MESSAGE, SMALL_MESSAGES_BYTES = 2**14, 2**20  # after such a message, so much is read at once
LONGEST_GAP, LONGEST_BULLETIN_HEADER = 2**16, 2**10  # between messages: of any bytes, and of those that are not zero
GUESSES = 32  # of where the next messages start, whose heads are fetched together
GRID, PRODUCT, PACKING, BITMAP, DATA = range(3, 8)  # sections of edition 2
EARLIER_BITMAP, NO_BITMAP = 254, 255
LARGE = 0x800000  # marks a length of edition 1 that counts in units of 120 bytes


class Frame(NamedTuple):
    """One field. In edition 2, a message may hold several, which share some sections."""

    header: bytes  # the sections that say what it is
    ranges: tuple[Range, ...]  # its message; or its sections, if it shares the message


def message_of(file: ByteFile, ranges: tuple[Range, ...]) -> bytes:
    """A message that holds just the field with these ranges."""
    if len(ranges) == 1:
        return file.get_exactly(*ranges[0])
    sections = b"".join(file.get_exactly(*span) for span in ranges)
    return sections[:8] + (len(sections) + len(END)).to_bytes(8) + sections[16:] + END


def frames(file: ByteFile) -> Iterator[Frame]:
    """The file's fields, in order. Raises BadFile or Damaged unless it is whole messages and their padding."""
    reader, end = _Reader(file), 0
    try:
        while (start := _next_start(reader, end)) is not None:
            edition = reader.number(start + 7, 1)
            if edition not in (1, 2):
                raise BadFile(file.name, f"the GRIB message at byte {start:,} is of edition {edition}, not 1 or 2")
            end, found = (_edition_1 if edition == 1 else _edition_2)(reader, start)
            reader.expect(end - len(END), end - start)
            if reader.take(end - len(END), len(END)) != END:
                raise _broken(start)
            yield from found
    finally:
        reader.prefetch.release()


class _Reader:
    """Reads small pieces of a file in few requests."""

    def __init__(self, file: ByteFile) -> None:
        self.file, self.prefetch = file, Prefetch()
        self._start, self._content, self._ahead = 0, b"", HEAD_BYTES
        self._last_size = 0
        self._guesses = range(0)

    def take(self, offset: int, size: int) -> bytes:
        if offset + size > self.file.size:
            raise truncated(self.file.name, self.file.size, offset + size)
        if offset < self._start or offset + size > self._start + len(self._content):
            self._start, self._content = offset, self.file.get_range(offset, max(size, self._ahead))
        return self._content[offset - self._start : offset - self._start + size]

    def number(self, offset: int, size: int) -> int:
        return int.from_bytes(self.take(offset, size))

    def expect(self, offset: int, size: int) -> None:
        """Prepares for more messages like the one of `size` bytes, whose end is read next at `offset`."""
        self._ahead = SMALL_MESSAGES_BYTES if size < SMALL_MESSAGE else HEAD_BYTES
        if size >= SMALL_MESSAGE and size == self._last_size and offset not in self._guesses:
            self.prefetch.release()
            self._guesses = range(offset, self.file.size, size)[:GUESSES]
            self.prefetch = self.file.prefetch((guess, HEAD_BYTES) for guess in self._guesses)
        self._last_size = size


def _broken(start: int) -> Damaged:
    return Damaged(f"the lengths in the GRIB message at byte {start:,} do not add up")


def _next_start(reader: _Reader, end: int) -> int | None:
    """Where the message after `end` starts, if there is one. Padding and the headers of bulletins lie between."""
    rest = reader.file.size - end
    for size in (len(START), LONGEST_BULLETIN_HEADER, LONGEST_GAP + len(START)):
        gap, found, _ = reader.take(end, min(size, rest)).partition(START)
        if found:
            break
    text = gap.replace(b"\0", b"")
    if len(gap) > LONGEST_GAP or len(text) > LONGEST_BULLETIN_HEADER or text.endswith(END):
        raise Damaged(f"what follows byte {end:,} is no GRIB message")
    if not found and gap.endswith((b"G", b"GR", b"GRI")):
        raise BadFile(reader.file.name, "truncated inside its last message; copy or download it again")
    return end + len(gap) if found else None


def _edition_1(reader: _Reader, start: int) -> tuple[int, list[Frame]]:
    """The end of a message, and its field."""
    size, flags = reader.number(start + 4, 3), reader.number(start + 15, 1)
    at = start + 8 + reader.number(start + 8, 3)
    if flags & 0x80:  # it describes its grid
        at += reader.number(at, 3)
    if not 36 <= at - start < size:
        raise _broken(start)
    header = reader.take(start, at - start)
    if size & LARGE:
        if flags & 0x40:  # it has a bitmap
            at += reader.number(at, 3)
        if (excess := reader.number(at, 3)) < 120:
            size = (size - LARGE) * 120 - excess + len(END)
    if start + size <= at:
        raise _broken(start)
    return start + size, [Frame(header, ((start, size),))]


def _edition_2(reader: _Reader, start: int) -> tuple[int, list[Frame]]:
    """The end of a message, and its fields. Each has the latest section of each number."""
    end, at = start + reader.number(start + 8, 8), start + 16
    if end > reader.file.size:
        raise truncated(reader.file.name, reader.file.size, end)
    sections, contents = {0: (start, 16)}, {0: reader.take(start, 16)}
    bitmap, found = None, []
    while at < end - len(END):
        size, number = reader.number(at, 4), reader.number(at + 4, 1)
        if not 5 <= size <= end - len(END) - at or not 1 <= number <= DATA:
            raise _broken(start)
        sections[number] = (at, size)
        if number <= PRODUCT:
            contents[number] = reader.take(at, size)
        elif number == BITMAP and (indicator := reader.number(at + 5, 1)) != NO_BITMAP:
            if indicator == EARLIER_BITMAP and bitmap is None:
                raise _broken(start)
            sections[BITMAP] = bitmap = bitmap if bitmap and indicator == EARLIER_BITMAP else (at, size)
        elif number == DATA:
            if not sections.keys() >= {1, GRID, PRODUCT, PACKING, BITMAP}:
                raise _broken(start)
            header = b"".join(contents[each] for each in sorted(contents))
            found.append(Frame(header, tuple(sections[each] for each in sorted(sections))))
        at += size
    if not found:
        raise _broken(start)
    return end, found if len(found) > 1 else [Frame(found[0].header, ((start, end - start),))]
