"""Servers on the loopback address: web servers with their quirks, mocks of the clouds, and a proxy that adds faults."""

import http.client
import os
import threading
import time
from html import escape
from urllib.parse import quote

from benchmarks.object_server import ObjectHandler, ObjectServer, etag

SERVICE_VARIABLES = ("AWS_", "AZURE_", "GOOGLE_", "GCE_", "CLOUDSDK_", "STORAGE_", "CUBETALLY_ACCESS_", "NETRC")
SERVICE_VARIABLES += ("IDENTITY_", "MSI_", "IMDS_", "BOTO_")


def without_services(home):
    """The environment with no credential, endpoint or proxy of the user's, and with an empty home."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(SERVICE_VARIABLES)}
    kept = {name: value for name, value in kept.items() if not name.lower().endswith("_proxy")}
    return kept | {"HOME": str(home), "BOTO_CONFIG": str(home / "none")}


class Handler(ObjectHandler):
    """Also a web server with index pages, and a container of Azure."""

    def answer(self, path, query):
        server = self.server
        server.seen.append((self.command, self.path, dict(self.headers)))
        if reply := server.gate(self):
            return self.send(*reply)
        if not server.ranges:
            del self.headers["Range"]
        if query.get("comp") == "list":
            return self.send(200, self.blobs(path, query))
        if path.is_dir() and "list-type" not in query and server.index:
            if not self.path.partition("?")[0].endswith("/"):
                return self.send(301, "", {"Location": self.path.partition("?")[0] + "/"})
            names = [each.name + ("/" if each.is_dir() else "") for each in path.iterdir() if each.name[0] != "."]
            links = "".join(f'<a href="{quote(name)}">{escape(name)}</a>' for name in names)
            page = f'<html><h1>Index of</h1><a href="../">..</a><a href="?C=N;O=D">Name</a>{links}</html>'
            return self.send(200, page, {"Content-Type": "text/html"})
        return super().answer(path, query)

    def blobs(self, container, query):
        keys, marker = self.page(container, query, query.get("marker", ""))
        items = (
            f"<BlobPrefix><Name>{escape(key)}</Name></BlobPrefix>"
            if key.endswith("/")
            else f"<Blob><Name>{escape(key)}</Name><Properties><Etag>{etag(container / key)[1:-1]}</Etag>"
            f"<Content-Length>{(container / key).stat().st_size}</Content-Length></Properties></Blob>"
            for key in keys
        )
        listed = f"<Blobs>{''.join(items)}</Blobs><NextMarker>{escape(marker)}</NextMarker>"
        return f"<EnumerationResults>{listed}</EnumerationResults>"

    def send_head(self, status, size, headers):
        self.server.sent += size
        super().send_head(status, size, {key: text for key, text in headers.items() if key not in self.server.omits})

    def do_HEAD(self):
        self.send(405, "")

    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.command = "GET"
        self.do_GET()

    do_PUT = do_POST


class Server(ObjectServer):
    """`gate` is given each request first, and may return the status, text and headers of another reply."""

    def __init__(self, root):
        super().__init__(root, handler=Handler)
        self.ranges, self.index, self.omits, self.gate = True, False, (), lambda request: None
        self.seen, self.sent = [], 0


class ProxyHandler(ObjectHandler):
    def do_GET(self):
        proxy = self.server
        with proxy.lock:
            proxy.seen.append(self.path)
            proxy.active += 1
            proxy.most_active = max(proxy.most_active, proxy.active)
            fault = proxy.fault(len(proxy.seen), self)
        time.sleep(proxy.delay + (0.5 if fault == "stall" else 0))
        with proxy.lock:
            proxy.active -= 1
        if isinstance(fault, int):
            return self.send(fault, "<Error><Code>SlowDown</Code></Error>")
        self.close_connection = bool(fault)
        if fault in ("drop", "stall"):
            return None
        upstream = http.client.HTTPConnection("127.0.0.1", proxy.upstream)
        upstream.request("GET", self.path, headers=dict(self.headers))
        reply = upstream.getresponse()
        content = reply.read()
        upstream.close()
        kept = {name: reply.headers[name] for name in ("ETag", "Content-Range", "Content-Type") if reply.headers[name]}
        self.send_head(reply.status, len(content), kept)
        proxy.sent += len(content)
        return self.wfile.write(content[: len(content) // 2] if fault == "cut" else content)


class Proxy(ObjectServer):
    """`fault` gets each request with its number, and returns None, a status, "cut", "drop" or "stall"."""

    def __init__(self, upstream_port):
        super().__init__(None, handler=ProxyHandler)
        self.upstream, self.fault, self.lock = upstream_port, lambda number, request: None, threading.Lock()
        self.seen, self.sent, self.active, self.most_active = [], 0, 0, 0
