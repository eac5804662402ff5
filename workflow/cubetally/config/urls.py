"""URLs of inputs, and what gives access to them: a dataset's `storage`, and the secrets that a URL itself holds.

The rest of the package sees only a URL's public form, which may be shown and stored. What gives access is kept in this
process's environment, so that child processes and cluster jobs inherit it and no file holds it.
"""

import hashlib
import json
import os
import re
from dataclasses import asdict, dataclass
from typing import Any
from urllib.parse import quote, unquote

from cubetally.errors import UserError

SCHEMES = ("s3://", "gs://", "az://", "http://", "https://")
_PARTS = re.compile(r"(\w+://)(?:([^/?#]*)@)?([^/?#]*)([^?]*)\??(.*)", re.DOTALL)
_HOST = re.compile(r"(\[[^]]*\]|[^:]+)(:\d*)?")
_TAG = re.compile(r"~[0-9a-f]{12}")
# The parameters of signed URLs. They change with each signing, and say nothing of which file is meant.
_SIGNING = re.compile(
    r"(?i)x-(amz|goog)-.*|(aws|google)access(key)?id|signature|expires|policy|key-pair-id|(access_?)?token|api_?key"
    r"|sig|s[eprtvs]|spr|srt|sip|si|sdd|sk(oid|tid|[tesv])"
)
MOST_SECRET_BYTES = 2**20  # Linux gives a new process 2 MiB for its arguments and environment
_kept: dict[str, int] = {}  # the size of each variable that this process has set


@dataclass(frozen=True)
class Storage:
    """How an object store is reached. What is not given comes from the service's own variables and files."""

    anonymous: bool = False
    endpoint: str | None = None
    region: str | None = None
    instance_credentials: bool = False


def is_url(path: str) -> bool:
    """Whether the path names an object store or a web server."""
    return path.startswith(SCHEMES)


def is_web(path: str) -> bool:
    """Whether the path names a web server."""
    return path.startswith(("http://", "https://"))


def split_url(url: str) -> tuple[str, str]:
    """A public URL's root, which is its scheme with its bucket or host, and the path after that."""
    scheme, _, rest = url.partition("://")
    host, _, path = rest.partition("/")
    return f"{scheme}://{host}", path


def absolute(path: str, start: str | os.PathLike[str] = "") -> str:
    """A URL as it is, or a path made absolute from the folder `start`."""
    return path if is_url(path) else os.path.abspath(os.path.join(start, path))


def public(url: str) -> str:
    """The URL without its password and query, which are kept for `request_address`.

    A query may also say which file is meant. Its digest then stands before the host, as in `https://~1a2b@host/get`.
    """
    scheme, login, host, path, query = _parts(url)
    if not is_web(url):
        if holds_secret(url):
            raise UserError(
                f"a URL with {scheme} cannot hold a key or token. Give it in the service's environment "
                "variables, such as AWS_SECRET_ACCESS_KEY or AZURE_STORAGE_SAS_TOKEN."
            )
        return url
    if not _HOST.fullmatch(host):
        raise UserError("a URL has no valid host and port. In a password, write / as %2F, ? as %3F and # as %23.")
    if re.search(r"(?<!\$)\{", query):
        raise UserError(f"{scheme}{host}{path}: a {{label}} can stand in a URL's path, but not after its `?`.")
    if (not login or _TAG.fullmatch(login)) and not query:
        return url
    naming = sorted(part for part in query.split("&") if part and not _SIGNING.fullmatch(part.partition("=")[0]))
    shown = f"{scheme}~{_digest(*naming)}@{host}{path}" if naming else f"{scheme}{host}{path}"
    if login:  # it holds for the whole server, such as the files that a sheet names beside itself
        _keep(split_url(shown)[0], {"login": login, "query": ""})
    _keep(_fixed_part(shown), {"login": login, "query": query})
    return shown


def holds_secret(typed: str) -> bool:
    """Whether a URL spells out a password or a query, rather than naming environment variables for them."""
    if not is_url(typed):
        return False
    _, login, host, _, query = _parts(re.sub(r"\$(\{\w+\}|\w+)", "", typed))
    if not is_web(typed):  # there, `?` is a wildcard
        return bool(login or ":" in host or re.search(r"(?i)\bsig(nature)?=", query))
    if _TAG.fullmatch(login):
        return False
    if not _HOST.fullmatch(host or "host"):  # a slash in the password has cut it short
        return True
    return bool(login.rpartition(":")[2] or any(part.split("=", 1)[-1] for part in query.split("&")))


def without_secrets(text: str) -> str:
    """Text with the password and the query of each URL in it left out."""
    return re.sub(r"(://[^\s?]*\?)\S+", r"\1...", re.sub(r"://\S*@", "://...@", text))


def request_address(url: str) -> tuple[str, tuple[str, str] | None]:
    """What to ask a web server for, given a public URL: the address with its query, and any user and password."""
    scheme, tag, host, path, _ = _parts(url)
    owner = url.rstrip("/")
    while (secrets := _recall(owner)) is None and owner.count("/") > 2:
        owner = owner.rpartition("/")[0]
    if secrets is None and tag:
        raise UserError(
            f"{url}: its query is not known here, since it may be secret and so was not stored. In the config, take "
            "the query from an environment variable, as in `a.nc?$QUERY`, and set that here too."
        )
    login, query = (secrets["login"], secrets["query"]) if secrets else ("", "")
    user, _, password = login.partition(":")
    address = scheme + host + quote(path, safe="/%:@!$&'()*+,;=") + (f"?{query}" if query else "")
    return address, (unquote(user), unquote(password)) if login else None


def use_storage(url: str, storage: Storage) -> None:
    """Reach the bucket of this URL with `storage` from now on. Other paths are passed over."""
    if is_url(url) and not is_web(url):
        _keep(split_url(url)[0], asdict(storage))


def storage_of(url: str) -> Storage:
    """The `storage` of a URL's bucket."""
    return Storage() if is_web(url) else Storage(**_recall(split_url(url)[0]) or {})


def _parts(url: str) -> tuple[str, ...]:
    """A URL's scheme, login, host, path and query."""
    found = _PARTS.fullmatch(url)
    assert found
    return found.groups("")


def _fixed_part(pattern: str) -> str:
    """A pattern's folder before its first wildcard or label. Without those, all of it."""
    root, path = split_url(pattern)
    return f"{root}/{re.sub(r'[^/]*[*[{].*', '', path)}".rstrip("/")


def _digest(*texts: str) -> str:
    return hashlib.blake2b("\0".join(texts).encode(errors="surrogateescape"), digest_size=6).hexdigest()


def _keep(url: str, access: dict[str, Any]) -> None:
    name, value = f"CUBETALLY_ACCESS_{_digest(url)}", json.dumps(access)
    if name not in _kept and sum(_kept.values()) > MOST_SECRET_BYTES:
        raise UserError(
            f"the passwords and queries of these URLs take over {MOST_SECRET_BYTES:,} bytes, which is the limit. Use "
            "s3://, gs:// or az:// with one credential for all, or put the password in ~/.netrc."
        )
    os.environ[name], _kept[name] = value, len(name) + len(value)


def _recall(url: str) -> dict[str, Any] | None:
    value = os.environ.get(f"CUBETALLY_ACCESS_{_digest(url)}")
    return json.loads(value) if value else None
