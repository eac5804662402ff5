"""Sends GET requests, and tries again after throttling, time-outs and cut replies.

It uses plain sockets on Python's threads. Clients with a native async runtime, such as obstore, hang in a forked
DataLoader worker. Here the child only has to forget its parent's connections and threads.
"""

import os
import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from typing import Any, TypeVar

import requests
import urllib3

from cubetally.errors import UserError
from cubetally.system.explanations import TransientError

Result = TypeVar("Result")

IN_FLIGHT = 32  # requests of one process
ATTEMPTS = 10
FIRST_PAUSE, LONGEST_PAUSE = 0.05, 5.0  # seconds; each is twice the last
LONGEST_RETRY_AFTER = 60
TIMEOUTS = (10, 30)  # seconds to connect, and without a byte
PASSING = (408, 429, 500, 502, 503, 504)

_local: dict[Any, Any] = {}  # what `per_process` keeps for functions
_lock = threading.RLock()


class NetworkError(TransientError):
    """A server kept failing. That says nothing of the file."""


class TryAgain(Exception):
    """A reply is of no use, but the next may be. The message says what was wrong with it."""


def _forget_parent() -> None:
    global _lock
    _lock = threading.RLock()
    _local.clear()


os.register_at_fork(after_in_child=_forget_parent)


def per_process(make: Callable[..., Result]) -> Callable[..., Result]:
    """Calls `make` once in each process for given arguments, so that no socket, thread or lock outlives a fork."""

    @wraps(make)
    def made(*arguments: Any) -> Result:
        if (key := (make, *arguments)) not in _local:
            with _lock:
                if key not in _local:
                    _local[key] = make(*arguments)
        return _local[key]

    return made


@per_process
def pool() -> ThreadPoolExecutor:
    """The threads that wait for replies. What runs on them must not wait for them in turn."""
    return ThreadPoolExecutor(IN_FLIGHT, "fetch")


@per_process
def session() -> requests.Session:
    """The open connections, and the cookies that logins set."""
    opened = requests.Session()
    for scheme in ("http://", "https://"):
        opened.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=2 * IN_FLIGHT))
    return opened


@per_process
def _settings(origin: str) -> dict[str, Any]:
    """The proxies and certificates that the environment names for a host. Looking them up is slow."""
    return dict(session().merge_environment_settings(origin, {}, True, None, None))


def get(
    name: str,
    prepare: Callable[[], requests.PreparedRequest],
    receive: Callable[[requests.Response], Result],
    follow_redirects: bool,
) -> Result:
    """What `receive` makes of the reply, whose body it reads from `raw`. Each attempt is prepared and signed anew.

    `name` is the public URL. The libraries' own messages are never passed on, for they quote the address.
    """
    for attempt in range(ATTEMPTS):
        pause = min(FIRST_PAUSE * 2**attempt, LONGEST_PAUSE) * random.SystemRandom().uniform(0.5, 1)
        try:
            request = prepare()
            settings = _settings("/".join(str(request.url).split("/")[:3]))
            with session().send(request, timeout=TIMEOUTS, allow_redirects=follow_redirects, **settings) as reply:
                if reply.status_code not in PASSING:
                    return receive(reply)
                cause = f"the server answers {status_of(reply)}"
                if (asked := reply.headers.get("Retry-After", "")).isdigit():
                    pause += min(int(asked), LONGEST_RETRY_AFTER)
        except TryAgain as error:
            cause = str(error)
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            cause = _cause(name, error)
        if attempt + 1 < ATTEMPTS:
            time.sleep(pause)
    raise NetworkError(
        f"{name} cannot be fetched: {cause}, after {ATTEMPTS} attempts. Check the address and the network, and run "
        "again."
    )


def status_of(reply: requests.Response) -> str:
    """The reply's status in the standard's words, such as "404 Not Found"."""
    from http.client import responses

    return f"{reply.status_code} {responses.get(reply.status_code, '')}".rstrip()


def _cause(name: str, error: Exception) -> str:
    """Words for a failure that may pass. Raises UserError for one that will not."""
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        raise UserError(
            f"{name}: the server's certificate is not trusted. If your site has its own authority, name its "
            "certificate in REQUESTS_CA_BUNDLE."
        ) from None
    if isinstance(error, requests.TooManyRedirects):
        raise UserError(f"{name}: the server redirects without end, as after a failed login.") from None
    if isinstance(error, requests.RequestException) and isinstance(error, ValueError):
        raise UserError(f"{name}: its address, its endpoint or a token is malformed.") from None
    if isinstance(error, requests.Timeout | urllib3.exceptions.TimeoutError):
        return "the server does not answer in time"
    if "NameResolutionError" in str(error):
        return "the host's name is unknown"
    return "the connection fails" if isinstance(error, requests.ConnectionError) else "the reply is cut short"
