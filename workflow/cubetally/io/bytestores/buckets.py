"""What the object stores share: a flat list of keys, which is read in pages and seen as folders."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple
from urllib.parse import quote, unquote_plus, urlencode
from xml.etree import ElementTree

import requests

from cubetally.config.urls import split_url
from cubetally.errors import UserError
from cubetally.io.bytestores.base import CannotList, Entry, Info
from cubetally.io.bytestores.remote import Refused, RemoteStore, plain_etag
from cubetally.io.bytestores.transport import TryAgain


class Page(NamedTuple):
    """One reply of a listing."""

    entries: list[Entry]  # named by their whole keys
    token: str | None  # that asks for the next page


class BucketStore(RemoteStore):
    """A bucket or container. It is listed as S3 defines it, unless a subclass says otherwise."""

    @property
    def bucket(self) -> str:
        """Its name."""
        return self.root.partition("://")[2]

    def list(self, folder: str, prefix: str = "") -> Iterator[Entry]:
        return self._entries(folder, prefix, "/")

    def walk(self, folder: str) -> Iterator[Entry]:
        return self._entries(folder, "", "")

    def _entries(self, folder: str, prefix: str, delimiter: str) -> Iterator[Entry]:
        key = split_url(folder)[1].rstrip("/")
        start, token = f"{key}/" if key else "", ""
        while True:
            try:
                page = self._page(start + prefix, delimiter, token)
            except Refused as error:
                raise CannotList(f"cannot list {error}") from None
            except FileNotFoundError:
                raise UserError(f"{self.root} does not exist. Check its name, and `storage.endpoint`.") from None
            for entry in page.entries:
                # Consoles make a folder as an empty object whose key ends in a slash.
                if (name := entry.name[len(start) :].rstrip("/")) and (entry.is_folder or entry.name[-1] != "/"):
                    yield entry._replace(name=name)
            if page.token is None:
                return
            if page.token in ("", token):
                raise UserError(f"{folder}: the server ends its listing early. Name the files in a sheet.")
            token = page.token

    def _page(self, prefix: str, delimiter: str, token: str) -> Page:
        query = {"list-type": "2", "encoding-type": "url", "prefix": prefix, "delimiter": delimiter}
        found = self._document({**query, "continuation-token": token}, "ListBucketResult")
        decoded = unquote_plus if found.findtext("{*}EncodingType") == "url" else str
        entries = [Entry(decoded(each.findtext("{*}Prefix", "")), True) for each in found.iterfind("{*}CommonPrefixes")]
        for each in found.iterfind("{*}Contents"):
            info = Info(int(each.findtext("{*}Size", "0")), plain_etag(each.findtext("{*}ETag", "")))
            entries.append(Entry(decoded(each.findtext("{*}Key", "")), False, info if info.version else None))
        is_cut = found.findtext("{*}IsTruncated") == "true"
        return Page(entries, found.findtext("{*}NextContinuationToken", "") if is_cut else None)

    def _document(self, query: Mapping[str, str], tag: str) -> ElementTree.Element:
        """The XML, with `tag` at its top, that the bucket gives for a query. Empty parameters are left out."""

        def receive(reply: requests.Response) -> ElementTree.Element:
            try:
                found = ElementTree.fromstring(reply.raw.read(decode_content=True))
            except ElementTree.ParseError:
                raise TryAgain("its listing is cut short, or the endpoint is no object store") from None
            if found.tag.rpartition("}")[2] != tag:
                raise UserError(f"{self.root}: the endpoint does not answer as this kind of store does. Check it.")
            return found

        return self.request(self.root, receive, {name: value for name, value in query.items() if value})


def address(base: str, path: str, query: Mapping[str, str]) -> str:
    """The address of the file at `path`, in the bucket whose own address is `base`."""
    key = quote(split_url(path)[1], errors="surrogateescape")
    return base + (f"/{key}" if key else "") + (f"?{urlencode(query, quote_via=quote)}" if query else "")


def no_credentials(root: str, usual: str) -> UserError:
    """The error for a bucket that nothing gives access to. `usual` says how the service's users give credentials."""
    return UserError(
        f"{root}: found no credentials. For public data, set `storage: {{anonymous: true}}`. Otherwise {usual}; or, "
        "on one of the cloud's own machines, set `storage: {instance_credentials: true}`."
    )
