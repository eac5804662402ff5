"""Azure Blob Storage, with an account's key, a shared access signature, or a token from azure-identity."""

import base64
import hmac
import os
import re
import shutil
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import formatdate
from typing import Any
from urllib.parse import unquote, urlsplit

import requests

from cubetally.errors import UserError
from cubetally.io.bytestores.base import Entry, Info
from cubetally.io.bytestores.buckets import BucketStore, Page, address, no_credentials
from cubetally.io.bytestores.remote import plain_etag
from cubetally.system.extras import import_extra

API_VERSION = "2021-08-06"
SCOPE = "https://storage.azure.com/.default"
RENEWAL_SECONDS = 300  # before a token expires
USUAL = "set AZURE_STORAGE_KEY, AZURE_STORAGE_SAS_TOKEN or AZURE_STORAGE_CONNECTION_STRING, or run `az login`"


@dataclass(repr=False)
class _Access:
    account: str
    endpoint: str
    key: bytes = b""
    signature: str = ""
    identity: Any = None
    token: Any = None


class AzureStore(BucketStore):
    """`az://container`, in the account that the environment or the endpoint names."""

    remedy = "Check the Azure credentials. For public data, set `storage: {anonymous: true}`."

    def _find_credentials(self) -> _Access:
        text = os.getenv("AZURE_STORAGE_CONNECTION_STRING", "")
        given = {name.lower(): value for name, value in re.findall(r"(\w+)=([^;]*)", text)}
        account = given.get("accountname") or _variable("ACCOUNT_NAME", "ACCOUNT")
        endpoint = self.storage.endpoint or given.get("blobendpoint") or _variable("ENDPOINT", "SERVICE_ENDPOINT")
        if not (account or endpoint):
            raise UserError(
                f"{self.root}: which storage account is it in? Set AZURE_STORAGE_ACCOUNT, or "
                "`storage: {endpoint: https://ACCOUNT.blob.core.windows.net}`."
            )
        endpoint = endpoint.rstrip("/") or f"https://{account}.blob.{given.get('endpointsuffix', 'core.windows.net')}"
        parts = urlsplit(endpoint)  # an emulator has the account in its path
        access = _Access(account or parts.path.strip("/") or parts.netloc.partition(".")[0], endpoint)
        if self.storage.anonymous:
            return access
        if key := given.get("accountkey") or _variable("ACCOUNT_KEY", "KEY"):
            try:
                access.key = base64.b64decode(key, validate=True)
            except ValueError:
                raise UserError(f"{self.root}: the account's key is not Base64. Copy it again.") from None
        elif signature := given.get("sharedaccesssignature") or _variable("SAS_TOKEN"):
            access.signature = signature.lstrip("?")
        else:
            access.identity = self._identity()
        return access

    def _identity(self) -> Any:
        """The one source of tokens that is set up. DefaultAzureCredential would also try the metadata service."""
        if os.getenv("AZURE_CLIENT_SECRET") or os.getenv("AZURE_CLIENT_CERTIFICATE_PATH"):
            regions = {os.getenv(name, "").lower() for name in ("AZURE_REGIONAL_AUTHORITY_NAME", "MSAL_FORCE_REGION")}
            if regions & {"true", "tryautodetect"} and not self.storage.instance_credentials:
                raise UserError(
                    f"{self.root}: detecting the region of Azure's authority asks the metadata service. Name the "
                    "region, or set `storage: {instance_credentials: true}`."
                )
            kind = "EnvironmentCredential"
        elif self.storage.instance_credentials:
            kind = "ManagedIdentityCredential"
        elif shutil.which("az"):
            kind = "AzureCliCredential"
        else:
            raise no_credentials(self.root, USUAL)
        options = {"client_id": os.getenv("AZURE_CLIENT_ID")} if kind == "ManagedIdentityCredential" else {}
        return getattr(import_extra("azure.identity", "cloud", "Logging in to Azure"), kind)(**options)

    def _prepare(self, path: str, query: Mapping[str, str], headers: dict[str, str]) -> requests.PreparedRequest:
        access = self.credentials
        url = address(f"{access.endpoint}/{self.bucket}", path, query)
        if access.signature:
            url += ("&" if query else "?") + access.signature
        headers = {**headers, "x-ms-date": formatdate(usegmt=True), "x-ms-version": API_VERSION}
        request = requests.Request("GET", url, headers).prepare()
        if access.key:
            request.headers["Authorization"] = shared_key(access.account, access.key, request, query)
        elif access.identity:
            request.headers["Authorization"] = f"Bearer {self._token(access)}"
        return request

    def _token(self, access: _Access) -> str:
        from azure.core.exceptions import AzureError

        if not access.token or access.token.expires_on < time.time() + RENEWAL_SECONDS:
            try:
                access.token = access.identity.get_token(SCOPE)
            except AzureError:
                raise no_credentials(self.root, USUAL) from None
        return access.token.token

    def _page(self, prefix: str, delimiter: str, token: str) -> Page:
        query = {"restype": "container", "comp": "list", "prefix": prefix, "delimiter": delimiter, "marker": token}
        found = self._document(query, "EnumerationResults")
        entries = []
        for each in found.iterfind("Blobs/*"):
            name = each.findtext("Name", "")
            name = unquote(name) if each.find("Name[@Encoded='true']") is not None else name
            if each.tag == "BlobPrefix":
                entries.append(Entry(name, True))
            elif each.findtext("Properties/ResourceType") != "directory":
                size, etag = each.findtext("Properties/Content-Length", "0"), each.findtext("Properties/Etag", "")
                entries.append(Entry(name, False, Info(int(size), plain_etag(etag))))
        return Page(entries, found.findtext("NextMarker") or None)


def shared_key(account: str, key: bytes, request: requests.PreparedRequest, query: Mapping[str, str]) -> str:
    """The Authorization header of a GET request, as Azure's Shared Key scheme defines it."""
    lines = ["GET", *[""] * 10, str(request.headers.get("Range", ""))]  # the ten are headers that we never send
    lines += sorted(f"{name}:{value!s}" for name, value in request.headers.items() if name.startswith("x-ms-"))
    lines += [f"/{account}{urlsplit(str(request.url)).path}", *(f"{name}:{query[name]}" for name in sorted(query))]
    return f"SharedKey {account}:{base64.b64encode(hmac.digest(key, chr(10).join(lines).encode(), 'sha256')).decode()}"


def _variable(*endings: str) -> str:
    """The first of these AZURE_STORAGE_ variables that is set. Azure's own tools and other clients name them apart."""
    return next(filter(None, (os.getenv(f"AZURE_STORAGE_{ending}") for ending in endings)), "")
