"""Plain data as bytes: msgpack, with tuples, sets, dates, our dataclasses and NumPy arrays. Nothing is executed.

Layout: the header's length (8 bytes), the header, then the arrays, each aligned so that it is used in place.
A dataclass is written under the names of its module, class and fields, which suits messages and caches. What must
outlast a renaming is turned into lists and mappings first.
"""

import dataclasses
import hashlib
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import cache
from importlib import import_module
from typing import Any

import msgpack

ALIGNMENT = 16
TAG = "\0"  # as a mapping's key, marks a type that msgpack lacks


def pieces(content: Any) -> Iterator[bytes | memoryview]:
    """The serialized content in pieces, so that arrays can be written or hashed without a copy."""
    arrays: list[bytes | memoryview] = []
    end = 0

    def encode(item: Any) -> Any:
        nonlocal end
        if isinstance(item, tuple):
            return {TAG: "tuple", "v": list(item)}
        if dataclasses.is_dataclass(item):
            kind = type(item)
            fields = {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
            return {TAG: "record", "module": kind.__module__, "class": kind.__name__, "v": fields}
        if isinstance(item, dict):
            return dict(item)
        if isinstance(item, set | frozenset):
            return {TAG: "set", "v": sorted(item)}
        if isinstance(item, datetime):
            return {TAG: "datetime", "v": item.isoformat()}
        if type(item) is int:  # past 64 bits
            return {TAG: "integer", "v": str(item)}
        import numpy as np

        if isinstance(item, np.generic):
            return item.item()
        if not isinstance(item, np.ndarray):
            raise TypeError(f"cannot serialize {type(item).__name__}")
        if item.dtype.kind == "O":
            return {TAG: "objects", "shape": list(item.shape), "v": item.ravel().tolist()}
        start, padding = end, -item.nbytes % ALIGNMENT
        if item.nbytes:
            arrays.extend((np.ascontiguousarray(item).reshape(-1).view(np.uint8).data, bytes(padding)))
        end += item.nbytes + padding
        return {TAG: "array", "dtype": item.dtype.str, "shape": list(item.shape), "at": start}

    # File names need not be valid UTF-8.
    header = msgpack.packb(content, default=encode, strict_types=True, unicode_errors="surrogateescape")
    yield len(header).to_bytes(8, "little") + header + bytes(-(8 + len(header)) % ALIGNMENT)
    yield from arrays


def dumps(content: Any) -> bytes:
    """The serialized content."""
    return b"".join(pieces(content))


def loads(buffer: Any, dataclasses_as_dicts: bool = False) -> Any:
    """The content that was serialized. Its arrays are read-only views of `buffer`, which may be a memory map."""
    view = memoryview(buffer)
    length = int.from_bytes(view[:8], "little")
    body = 8 + length + -(8 + length) % ALIGNMENT

    def decode(item: dict[Any, Any]) -> Any:
        kind = item.get(TAG)
        if kind is None:
            return item
        if kind == "record":
            return item["v"] if dataclasses_as_dicts else _record_class(item["module"], item["class"])(**item["v"])
        if kind in _SIMPLE:
            return _SIMPLE[kind](item["v"])
        import numpy as np

        if kind == "objects":
            return np.array(item["v"], object).reshape(item["shape"])
        if 0 in item["shape"]:
            return np.empty(item["shape"], item["dtype"])
        return np.ndarray(item["shape"], item["dtype"], view, body + item["at"])

    header = view[8 : 8 + length]
    return msgpack.unpackb(header, object_hook=decode, strict_map_key=False, unicode_errors="surrogateescape")


def digest(*content: Any) -> str:
    """A hash of the content, in 24 hexadecimal digits."""
    hashed = hashlib.blake2b(digest_size=12)
    for piece in pieces(list(content)):
        hashed.update(piece)
    return hashed.hexdigest()


_SIMPLE: dict[str, Any] = {"tuple": tuple, "set": frozenset, "datetime": datetime.fromisoformat, "integer": int}


@cache
def _record_class(module: str, name: str) -> Any:
    found = None
    with suppress(ModuleNotFoundError):  # another release wrote it, so its cache counts as damaged
        found = getattr(import_module(module), name, None) if module.startswith("cubetally.") else None
    if not dataclasses.is_dataclass(found):
        raise ValueError(f"{module}.{name} is not a record of cubetally's")
    return found
