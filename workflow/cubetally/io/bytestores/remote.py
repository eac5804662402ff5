"""Files that are read over HTTP, in ranges. Each service adds how to address, sign and list them.

Only GET is used, since many servers and all signed URLs refuse HEAD.
"""

import hashlib
import io
import os
import re
import tempfile
import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

import requests

from cubetally.config.urls import Storage
from cubetally.errors import UserError
from cubetally.io.bytestores import transport
from cubetally.io.bytestores.base import ZARR_MARKERS, ByteFile, ByteStore, CannotList, Entry, Info
from cubetally.io.bytestores.local import LocalFile
from cubetally.io.bytestores.prefetching import Prefetch, Range, merged
from cubetally.io.bytestores.transport import TryAgain, per_process, status_of

Result = TypeVar("Result")
Sized = TypeVar("Sized", Info, ByteFile)

HEAD_BYTES = 2**16  # come with opening a file
COPY_BYTES = 2**20
ERROR_BYTES = 2**16
_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+)")


class Part(NamedTuple):
    """The answer to a request for a range."""

    info: Info  # of the whole file
    content: bytes


class Requested:
    """Replies that are on their way or have come, each under the keys by which it will be looked for."""

    def __init__(self) -> None:
        self._replies: dict[Any, tuple[int, Future[Any]]] = {}  # with the process whose thread works on it

    def __contains__(self, key: Any) -> bool:
        return key in self._replies

    def add(self, keys: Iterable[Any], fetch: Callable[[], Any], nbytes: int) -> Prefetch:
        """Calls `fetch` on another thread."""
        future = transport.pool().submit(fetch)
        own = dict.fromkeys(keys, (os.getpid(), future))
        self._replies.update(own)

        def release() -> None:
            future.cancel()
            for key in own:
                self._replies.pop(key, None)
            own.clear()

        return Prefetch(nbytes, (release,))

    def result(self, key: Any) -> Any:
        """What was fetched under this key, once it has come. None if nothing was."""
        if (found := self._replies.get(key)) and found[0] == os.getpid():
            with suppress(CancelledError):
                return found[1].result()
        return None


class RemoteStore(ByteStore):
    """The files under one root, such as `s3://bucket` or `https://host`."""

    is_remote = True
    follows_redirects = False  # a signature holds for one address
    remedy: str  # for a refusal

    def __init__(self, root: str, storage: Storage) -> None:
        self.root, self.storage = root, storage
        self._requested = Requested()

    @abstractmethod
    def _prepare(self, path: str, query: Mapping[str, str], headers: dict[str, str]) -> requests.PreparedRequest:
        """The signed request for the file at `path`."""

    def _check(self, path: str, reply: requests.Response) -> None:
        """Raises for a reply that is an error."""
        if reply.status_code in (200, 206):
            return
        found = re.search(rb"<Code>(\w{1,64})</Code>", reply.raw.read(ERROR_BYTES))
        code = found[1].decode() if found else ""
        answer = f"the server answers {status_of(reply)}" + (f" ({code})" if code else "")
        if code in ("NoSuchBucket", "ContainerNotFound"):
            raise UserError(f"{self.root} does not exist: {answer}. Check its name, and `storage.endpoint`.")
        if code == "RequestTimeout":
            raise TryAgain(answer)
        if reply.status_code in (404, 410):
            raise FileNotFoundError(2, "No such file or directory", path)
        raise Refused(f"{path}: {answer}. {self.remedy}")

    def request(
        self,
        path: str,
        receive: Callable[[requests.Response], Result],
        query: Mapping[str, str] | None = None,
        span: Range | None = None,
    ) -> Result:
        """What `receive` makes of the reply for a file, or for the range `span` of it."""
        headers = {"Accept-Encoding": "identity", "User-Agent": "cubetally"}
        if span:
            headers["Range"] = f"bytes={span[0]}-{span[0] + span[1] - 1}"

        def checked(reply: requests.Response) -> Result:
            if reply.status_code == 416 and span:
                raise _OutOfRange
            self._check(path, reply)
            return receive(reply)

        prepare = partial(self._prepare, path, query or {}, headers)
        return transport.get(path, prepare, checked, self.follows_redirects)

    def open(self, path: str) -> ByteFile:
        return self._unless_folder(path, lambda: self.open_file(path))

    def open_file(self, path: str) -> ByteFile:
        def receive(reply: requests.Response) -> ByteFile:
            if reply.status_code == 206 and (part := part_of(reply, 0)).info.version:
                return RemoteFile(self, path, *part)
            if reply.status_code == 206:  # with no version, ranges of two versions could not be told apart
                raise _OutOfRange
            return _downloaded(path, reply)

        return self._from_start(path, HEAD_BYTES, receive)

    def find(self, path: str) -> Entry | None:
        def file() -> Info:
            if (info := self.info(path)) is None:
                raise FileNotFoundError
            return info

        try:
            return Entry(path, False, self._unless_folder(path, file))
        except FileNotFoundError:
            return None
        except IsADirectoryError:
            return Entry(path, True)

    def _unless_folder(self, path: str, read: Callable[[], Sized]) -> Sized:
        """What `read` gives for a file. Raises IsADirectoryError for a folder, with one request in the usual cases."""
        is_likely = path.endswith((".zarr", "/")) or path == self.root
        if is_likely and self._is_known_folder(path):
            raise IsADirectoryError(path)
        try:
            found = read()
        except (FileNotFoundError, Refused):
            if not is_likely and self._is_known_folder(path):
                raise IsADirectoryError(path) from None
            raise
        if found.size == 0 and self._is_known_folder(path):  # Azure's folders are also empty files
            raise IsADirectoryError(path)
        return found

    def _is_known_folder(self, path: str) -> bool:
        """Whether `path` is a folder. A Zarr store is known by its metadata, where nothing can be listed."""
        with suppress(CannotList):
            return self.is_folder(path)
        return any(self.map(self._is_given, (f"{path.rstrip('/')}/{name}" for name in ZARR_MARKERS)))

    def _is_given(self, path: str) -> bool:
        with suppress(Refused):
            return self.info(path) is not None
        return False

    def is_folder(self, path: str) -> bool:
        return path == self.root or next(self.list(path), None) is not None

    def info(self, path: str) -> Info | None:
        def receive(reply: requests.Response) -> Info:
            if reply.status_code == 206:
                if not (info := part_of(reply, 0).info).version:
                    raise _OutOfRange
                return info
            if (version := version_of(reply)) and "Content-Length" in reply.headers:
                return Info(int(reply.headers["Content-Length"]), version)
            size, digest = 0, hashlib.blake2b(digest_size=16)
            for piece in _pieces(reply):
                size += len(piece)
                digest.update(piece)
            return Info(size, version or digest.hexdigest())

        try:
            return self._from_start(path, 1, receive)
        except FileNotFoundError:
            return None

    def _from_start(self, path: str, size: int, receive: Callable[[requests.Response], Result]) -> Result:
        """Asks for a file's first bytes, and for all of it if it is empty or if `receive` needs all."""
        waited = False

        def settled(reply: requests.Response) -> Result:
            nonlocal waited
            if _is_fresh(reply):
                if not waited:
                    waited = True
                    time.sleep(1)
                    raise TryAgain("it has just changed")
                del reply.headers["Last-Modified"]  # the server gives the present time for every file
            return receive(reply)

        try:
            return self.request(path, settled, span=(0, size))
        except _OutOfRange:
            return self.request(path, settled)

    def get(self, path: str) -> bytes:
        content = self._requested.result(path)
        return self._get(path) if content is None else content

    def _get(self, path: str) -> bytes:
        return self.request(path, lambda reply: reply.raw.read(decode_content=True))

    def prefetch(self, paths: Iterable[str], size: int) -> Prefetch:
        new = (path for path in paths if path not in self._requested)
        return Prefetch.of_all(self._requested.add([path], partial(self._get, path), size) for path in new)

    def map(self, function: Callable[[str], Result], paths: Iterable[str]) -> Iterator[Result]:
        return transport.pool().map(function, paths)

    @property
    def credentials(self) -> Any:
        """What `_find_credentials` gives, found once in each process, and before any request is made."""
        return _credentials(self)

    def _find_credentials(self) -> Any:
        return None


@per_process
def _credentials(store: RemoteStore) -> Any:
    return store._find_credentials()


class Refused(UserError):
    """The server will not give a file or a listing, as for a wrong credential."""


class _OutOfRange(Exception):
    """A range is of no use for this file."""


class RemoteFile(ByteFile):
    """One version of a remote file. A reply that is of another version stops the read."""

    is_remote = True

    def __init__(self, store: RemoteStore, path: str, info: Info, head: bytes) -> None:
        self.name, (self.size, self.version) = path, info
        self._store, self._info, self._head, self._requested = store, info, head, Requested()

    def get_range(self, offset: int, size: int) -> bytes:
        if self._is_in_head(offset, size):
            return self._head[offset : offset + size]
        start, content = self._requested.result((offset, size)) or self._fetch(offset, size)
        return content[offset - start : offset - start + size]

    def prefetch(self, ranges: Iterable[Range]) -> Prefetch:
        new = {span for span in ranges if not self._is_in_head(*span) and span not in self._requested}
        return Prefetch.of_all(
            self._requested.add(group, partial(self._fetch, *span), span[1]) for span, group in merged(new)
        )

    def _is_in_head(self, offset: int, size: int) -> bool:
        return min(offset + size, self.size) <= max(len(self._head), offset)

    def _fetch(self, offset: int, size: int) -> tuple[int, bytes]:
        """The offset again, and the bytes. A server may give less than it is asked for, so it is asked for the rest."""
        content, size = b"", min(size, self.size - offset)
        while len(content) < size:
            span = (offset + len(content), size - len(content))
            try:
                content += self._store.request(self.name, partial(self._receive, span[0]), span=span)
            except (FileNotFoundError, _OutOfRange):
                raise self._changed() from None
        return offset, content

    def _receive(self, offset: int, reply: requests.Response) -> bytes:
        if version_of(reply) != self._info.version:
            raise self._changed()
        if reply.status_code != 206:
            raise TryAgain("the server no longer gives ranges")
        if (part := part_of(reply, offset)).info != self._info:
            raise self._changed()
        return part.content

    def _changed(self) -> UserError:
        return UserError(f"{self.name} changed while it was read. Run again when nothing is writing to it.")


def version_of(reply: requests.Response) -> str:
    """The file's ETag, or else its time, or else nothing."""
    return plain_etag(reply.headers.get("ETag", "")) or reply.headers.get("Last-Modified", "")


def _is_fresh(reply: requests.Response) -> bool:
    """Whether the file's version is only its time, and that is this very second, in which it may change again."""
    return "Date" in reply.headers and version_of(reply) == reply.headers["Date"]


def plain_etag(etag: str) -> str:
    """An ETag without its quotes, which listings may leave out."""
    return etag.removeprefix("W/").strip('"')


def part_of(reply: requests.Response, offset: int) -> Part:
    """Reads a reply that should hold a range from `offset` on."""
    found = _CONTENT_RANGE.fullmatch(reply.headers.get("Content-Range", ""))
    if not found or int(found[1]) != offset:
        raise TryAgain("the server gives another range than was asked for")
    content = reply.raw.read()
    if not content or len(content) != int(found[2]) + 1 - offset:
        raise TryAgain("the reply is cut short")
    return Part(Info(int(found[3]), version_of(reply)), content)


def _pieces(reply: requests.Response) -> Iterator[bytes]:
    return reply.raw.stream(COPY_BYTES, decode_content=False)


def _downloaded(path: str, reply: requests.Response) -> LocalFile:
    """A whole reply as a temporary file, for a server that gives no ranges."""
    with tempfile.TemporaryFile() as file:
        file.writelines(_pieces(reply))
        file.flush()
        return LocalFile(path, io.FileIO(os.dup(file.fileno())))
