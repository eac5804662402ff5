"""Files on a web server. A folder can be listed if the server has an index page for it, as Apache and nginx do."""

import html
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from urllib.parse import unquote, urljoin, urlsplit

import requests

from cubetally.config.urls import request_address
from cubetally.io.bytestores import transport
from cubetally.io.bytestores.base import ByteFile, CannotList, Entry
from cubetally.io.bytestores.remote import Refused, RemoteStore

LONGEST_INDEX = 2**26
_LINK = re.compile(r"""<a\s[^>]*?href\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s>]+))""", re.IGNORECASE)
_PAGE = re.compile(rb"(?i)(\xef\xbb\xbf)?\s*<")


class WebStore(RemoteStore):
    """`http://host` or `https://host`."""

    follows_redirects = True
    remedy = (
        "Check the password or the signed query, which may have expired. Neither is stored, so later commands need "
        "them from ~/.netrc, or from an environment variable in the URL, as in `a.nc?$SIGNATURE`."
    )

    def _prepare(self, path: str, query: Mapping[str, str], headers: dict[str, str]) -> requests.PreparedRequest:
        url, login = request_address(path)
        return transport.session().prepare_request(requests.Request("GET", url, headers, auth=login))

    def _check(self, path: str, reply: requests.Response) -> None:
        super()._check(path, reply)
        if reply.history and unquote(urlsplit(reply.url).path) == unquote(urlsplit(path).path) + "/":
            raise FileNotFoundError(2, "It is a folder", path)

    def open_file(self, path: str) -> ByteFile:
        file = super().open_file(path)
        self._refuse_page(path, file.get_range(0, 512))
        return file

    def _get(self, path: str) -> bytes:
        def receive(reply: requests.Response) -> bytes:
            content = reply.raw.read(decode_content=True)
            if _is_html(reply):
                self._refuse_page(path, content)
            return content

        return self.request(path, receive)

    def _refuse_page(self, path: str, start: bytes) -> None:
        """A login or error page that comes with the status 200 is no damaged file, and must not be skipped as one."""
        if _PAGE.match(start) and re.search(rb"(?i)<(!doctype html|html|head|body)", start[:512]):
            raise Refused(
                f"{path}: the server gives a web page, not data. Name the file's own address, and if it needs a "
                "login, put that in ~/.netrc."
            )

    def list(self, folder: str, prefix: str = "") -> Iterator[Entry]:
        def receive(reply: requests.Response) -> tuple[str, str]:
            if not _is_html(reply) or len(page := reply.raw.read(LONGEST_INDEX, decode_content=True)) == LONGEST_INDEX:
                raise FileNotFoundError
            return reply.url, page.decode(errors="replace")

        try:
            url, page = self.request(folder.rstrip("/") + "/", receive)
        except (FileNotFoundError, Refused):
            raise CannotList(
                f"cannot list {folder}: the server shows no index of it. Name each file, in `files` or in a sheet."
            ) from None
        entries = _linked(url, page)
        if not entries and not re.search("(?i)index of|directory listing", page):
            raise CannotList(f"cannot list {folder}: its page links to no files. Name each, in `files` or in a sheet.")
        return (entry for entry in entries.values() if entry.name.startswith(prefix))


def _linked(url: str, page: str) -> dict[str, Entry]:
    """The files and folders that a page links to, and that lie directly in its own folder."""
    here, entries = urlsplit(url), {}
    for link in _LINK.findall(page):
        with suppress(ValueError):
            there = urlsplit(urljoin(url, html.unescape("".join(link))))
            rest = there.path.removeprefix(here.path)
            if there.netloc == here.netloc and re.fullmatch(r"[^/]+/?", rest):
                entries[rest.rstrip("/")] = Entry(_readable(rest.rstrip("/")), rest.endswith("/"))
    return entries


def _readable(name: str) -> str:
    """A name without its escapes, unless it would then be read as another."""
    plain = unquote(name, errors="surrogateescape")
    return name if re.search("[%?#/\udc80-\udcff]", plain) else plain


def _is_html(reply: requests.Response) -> bool:
    return "html" in reply.headers.get("Content-Type", "")
