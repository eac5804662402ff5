"""A lean server of the part of S3 that readers use, on the loopback address. Each folder in its root is a bucket.

It takes little of the cores that it shares with the side being timed, which moto's server would take most of.
"""

import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape


class ObjectServer(ThreadingHTTPServer):
    """Serves the files under `root`, and waits `delay` seconds before each reply."""

    request_queue_size = 256
    page_size = 1000

    def __init__(self, root: Path, delay: float = 0, handler: Any = None) -> None:
        super().__init__(("127.0.0.1", 0), handler or ObjectHandler)
        self.root, self.delay, self.url = root, delay, f"http://127.0.0.1:{self.server_port}"

    def handle_error(self, *_: Any) -> None:
        """Clients close connections when they like."""

    @contextmanager
    def running(self) -> Iterator[Any]:
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        with self:
            try:
                yield self
            finally:
                self.shutdown()


class ObjectHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: ObjectServer

    def do_GET(self) -> None:
        time.sleep(self.server.delay)
        address = urlsplit(self.path)
        self.answer(self.server.root / unquote(address.path).lstrip("/"), dict(parse_qsl(address.query)))

    def do_HEAD(self) -> None:
        self.do_GET()

    def answer(self, path: Path, query: dict[str, str]) -> None:
        if "list-type" in query and path.is_dir():
            self.send(200, self.listing(path, query))
        elif path.is_file():
            self.send_file(path)
        else:
            self.send(404, "<Error><Code>NoSuchKey</Code></Error>")

    def page(self, bucket: Path, query: dict[str, str], after: str) -> tuple[list[str], str]:
        """The keys and common prefixes after the token `after`, and the next token if there are more."""
        prefix = query.get("prefix", "")
        folder = bucket / prefix.rpartition("/")[0]
        found = folder.glob("*") if query.get("delimiter") else filter(Path.is_file, folder.rglob("*"))
        keys = (f"{path.relative_to(bucket)}{'/' if path.is_dir() else ''}" for path in found)
        rest = sorted(key for key in keys if key.startswith(prefix) and key > after)
        size = self.server.page_size
        return rest[:size], rest[size - 1] if len(rest) > size else ""

    def listing(self, bucket: Path, query: dict[str, str]) -> str:
        keys, token = self.page(bucket, query, query.get("continuation-token", ""))
        items = (
            f"<CommonPrefixes><Prefix>{escape(key)}</Prefix></CommonPrefixes>"
            if key.endswith("/")
            else f"<Contents><Key>{escape(key)}</Key><Size>{(bucket / key).stat().st_size}</Size>"
            f"<ETag>{etag(bucket / key)}</ETag></Contents>"
            for key in keys
        )
        more = f"<IsTruncated>true</IsTruncated><NextContinuationToken>{escape(token)}</NextContinuationToken>"
        return f"<ListBucketResult>{more if token else ''}{''.join(items)}</ListBucketResult>"

    def send_file(self, path: Path) -> None:
        status = path.stat()
        first, end = 0, status.st_size
        headers = {"ETag": etag(path), "Last-Modified": self.date_time_string(status.st_mtime)}
        if asked := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", "")):
            first = int(asked[1]) if asked[1] else max(end - int(asked[2]), 0)
            end = min(int(asked[2]) + 1, end) if asked[1] and asked[2] else end
            if first >= end:
                return self.send(416, "")
            headers["Content-Range"] = f"bytes {first}-{end - 1}/{status.st_size}"
        self.send_head(206 if asked else 200, end - first, headers)
        if self.command == "GET" and end:
            with path.open("rb") as file, suppress(ConnectionError):
                self.connection.sendfile(file, first, end - first)

    def send(self, status: int, text: str, headers: dict[str, str] | None = None) -> None:
        self.send_head(status, len(text.encode()), headers or {})
        if self.command == "GET":
            self.wfile.write(text.encode())

    def send_head(self, status: int, size: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(size)}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_: Any) -> None:
        pass


def etag(path: Path) -> str:
    return f'"{path.stat().st_mtime_ns:x}"'
