"""What an array's Zarr metadata says about its chunks, where they are of a kind that we decode ourselves."""

import base64
import sys
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cubetally.storage.boxes import Shape
from cubetally.storage.faults import Damaged
from cubetally.storage.pipeline import COMPRESSORS, Pipeline

Document = dict[str, Any]
NUMBERS = {f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)} | {"float32", "float64"}
CHAR = {"name": "null_terminated_bytes", "configuration": {"length_bytes": 1}}
ARRAY_KEYS = {"zarr_format", "node_type", "shape", "data_type", "chunk_grid", "chunk_key_encoding", "fill_value"}
ARRAY_KEYS |= {"codecs", "attributes", "dimension_names"}


@dataclass(frozen=True)
class Sharding:
    chunks: Shape  # in a shard, along each axis
    index: Pipeline
    index_first: bool


@dataclass(frozen=True)
class Layout:
    chunks: Shape
    fill: np.ndarray  # 0-d, in the array's type
    pipeline: Pipeline
    key_prefix: tuple[str, ...]
    separator: str
    sharding: Sharding | None = None

    def key(self, index: Shape) -> str:
        return self.separator.join([*self.key_prefix, *map(str, index)]) or "0"


def layout_of(document: Document) -> Layout | None:
    """None leaves the array to zarr-python."""
    layout = _version_2(document) if document["zarr_format"] == 2 else _version_3(document)
    if layout and layout.fill.dtype.kind == "O" and layout.pipeline.compressor not in (None, "blosc"):
        return None
    return layout


def checked_lengths(lengths: Any, least: int, rank: int | None = None) -> Shape:
    if any(type(length) is not int or length < least for length in lengths) or rank not in (None, len(lengths)):
        raise Damaged(f"{lengths} cannot be its shape or that of its chunks")
    return tuple(lengths)


def _fill(written: Any, dtype: np.dtype) -> np.ndarray:
    if dtype.kind == "O":
        return np.array(written if isinstance(written, str) else "", object)
    if written is None:
        return np.zeros((), dtype)
    if dtype.kind == "S":
        return np.array(base64.b64decode(written or ""), dtype)
    if isinstance(written, str) and written.startswith("0x"):
        return np.array(int(written, 16), f"u{dtype.itemsize}").view(dtype)
    with np.errstate(over="ignore"):
        return np.array(float(written) if dtype.kind == "f" else int(written), dtype)


def _version_2(document: Document) -> Layout | None:
    if not isinstance(document["dtype"], str):
        return None
    stored, filters = np.dtype(document["dtype"]), document.get("filters") or []
    compressor = (document.get("compressor") or {"id": None})["id"]
    shuffle = filters == [{"id": "shuffle", "elementsize": stored.itemsize}]
    if stored.kind == "O":
        usual = filters == [{"id": "vlen-utf8"}]
    else:
        usual = (stored.name in NUMBERS or stored == "S1") and (shuffle or not filters)
    if not usual or compressor not in (None, *COMPRESSORS):
        return None
    rank = len(document["shape"])
    order = tuple(reversed(range(rank))) if document.get("order") == "F" and rank > 1 else None
    return Layout(
        checked_lengths([length or 1 for length in document["chunks"]], 1, rank),
        _fill(document.get("fill_value"), stored.newbyteorder("=")),
        Pipeline(order, not stored.isnative, shuffle, compressor),
        (),
        document.get("dimension_separator") or ".",
    )


def _named(item: Any) -> tuple[str, Document]:
    return (item, {}) if isinstance(item, str) else (item["name"], item.get("configuration") or {})


def _version_3(document: Document) -> Layout | None:
    kind = document["data_type"]
    (grid, grid_options), (keys, key_options) = _named(document["chunk_grid"]), _named(document["chunk_key_encoding"])
    extended = any(value for key, value in document.items() if key not in ARRAY_KEYS)
    if extended or grid != "regular" or keys not in ("default", "v2") or kind not in (CHAR, "string", *NUMBERS):
        return None
    dtype = np.dtype("S1" if kind == CHAR else object if kind == "string" else kind)
    rank = len(document["shape"])
    chunks = checked_lengths([length or 1 for length in grid_options["chunk_shape"]], 1, rank)
    codecs, sharding = document["codecs"], None
    name, options = _named(codecs[0])
    if name == "sharding_indexed" and len(codecs) == 1:
        shard, chunks, codecs = chunks, checked_lengths(options["chunk_shape"], 1, rank), options["codecs"]
        index = _pipeline(options["index_codecs"])
        if not index or index.compressor or any(outer % inner for outer, inner in zip(shard, chunks, strict=True)):
            return None
        per_shard = tuple(outer // inner for outer, inner in zip(shard, chunks, strict=True))
        sharding = Sharding(per_shard, index, options.get("index_location") == "start")
    if not (pipeline := _pipeline(codecs)):
        return None
    prefix, separator = (("c",), "/") if keys == "default" else ((), ".")
    fill = _fill(document["fill_value"], dtype)
    return Layout(chunks, fill, pipeline, prefix, key_options.get("separator", separator), sharding)


def _pipeline(codecs: list[Any]) -> Pipeline | None:
    steps = [_named(codec) for codec in codecs]
    pipeline = Pipeline()
    if steps and steps[0][0] == "transpose":
        pipeline = replace(pipeline, order=tuple(steps.pop(0)[1]["order"]) or None)
    if not steps or steps[0][0] not in ("bytes", "vlen-utf8"):
        return None
    pipeline = replace(pipeline, swapped=steps.pop(0)[1].get("endian", sys.byteorder) != sys.byteorder)
    if steps and (compressor := steps[0][0].removeprefix("numcodecs.")) in COMPRESSORS:
        pipeline, steps = replace(pipeline, compressor=compressor), steps[1:]
    if steps and steps[0][0] == "crc32c":
        pipeline, steps = replace(pipeline, crc32c=True), steps[1:]
    return None if steps else pipeline
