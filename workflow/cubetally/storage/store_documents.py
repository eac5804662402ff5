"""The metadata files of a converted store."""

import base64
import json
import sys
from typing import Any

import numpy as np

from cubetally.storage import attributes
from cubetally.storage.compression import BLOCK_BYTES, Blosc, item_width
from cubetally.storage.source import Array
from cubetally.storage.store_plan import ArrayPlan
from cubetally.storage.zarr_layout import CHAR, Document
from cubetally.storage.zarr_store import DIMENSIONS

BYTES = {"name": "bytes", "configuration": {"endian": sys.byteorder}}


def fill_of(array: Array) -> np.ndarray:
    """What pads the chunks at the edges."""
    declared = attributes.declared_fill(array.attrs, array.dtype)
    return np.array("" if array.dtype.kind in "SO" else 0, array.dtype) if declared is None else declared


def array_documents(array: Array, plan: ArrayPlan, blosc: Blosc, version: int) -> dict[str, Document]:
    attrs = attributes.to_json(array.attrs, array.dtype, version)
    fill, is_text = fill_of(array), array.dtype.kind == "O"
    written = base64.b64encode(fill.item()).decode() if array.dtype.kind == "S" else attributes.plain(fill)
    settings = {"cname": blosc.codec, "clevel": blosc.level, "blocksize": BLOCK_BYTES}
    if version == 2:
        # In this format xarray takes any fill_value for a marker of missing values.
        is_declared = attributes.declared_fill(array.attrs, array.dtype) is not None
        node = {
            "zarr_format": 2,
            "shape": array.shape,
            "chunks": plan.chunks,
            "dtype": array.dtype.str,
            "fill_value": written if is_declared else None,
            "order": "C",
            "filters": [{"id": "vlen-utf8"}] if is_text else None,
            "compressor": {"id": "blosc", "shuffle": int(blosc.shuffle), **settings},
        }
        return {".zarray": node, ".zattrs": attrs | {DIMENSIONS: array.dims}}
    settings |= {"shuffle": "shuffle" if blosc.shuffle else "noshuffle", "typesize": item_width(array.dtype)}
    codecs = [_named("vlen-utf8") if is_text else BYTES, _named("blosc", **settings)]
    outer = plan.chunks
    if plan.per_shard:
        outer = tuple(length * count for length, count in zip(plan.chunks, plan.per_shard, strict=True))
        index = {"index_codecs": [BYTES, {"name": "crc32c"}], "index_location": "end"}
        codecs = [_named("sharding_indexed", chunk_shape=plan.chunks, codecs=codecs, **index)]
    node = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": array.shape,
        "data_type": "string" if is_text else CHAR if array.dtype.kind == "S" else array.dtype.name,
        "chunk_grid": _named("regular", chunk_shape=outer),
        "chunk_key_encoding": _named("default", separator="."),  # "/" would cost a folder for each axis
        "fill_value": written,
        "codecs": codecs,
        "attributes": attrs,
        "dimension_names": array.dims,
    }
    return {"zarr.json": node}


def group_documents(attrs: dict[str, Any], version: int) -> dict[str, Document]:
    written = attributes.to_json(attrs, None, version)
    if version == 2:
        return {".zgroup": {"zarr_format": 2}, ".zattrs": written}
    return {"zarr.json": {"zarr_format": 3, "node_type": "group", "attributes": written}}


def metadata_files(nodes: dict[str, dict[str, Document]], version: int) -> dict[str, bytes]:
    """The files' contents by their paths, with the consolidated copy that xarray looks for."""
    files = {f"{path}/{name}".lstrip("/"): each for path, named in nodes.items() for name, each in named.items()}
    if version == 2:
        files[".zmetadata"] = {"zarr_consolidated_format": 1, "metadata": dict(files)}
    else:
        copies = {path: named["zarr.json"] for path, named in nodes.items() if path}
        for path, copy in copies.items():
            if copy["node_type"] == "group":
                copies[path] = copy | _consolidated({})
        files["zarr.json"] = files["zarr.json"] | _consolidated(copies)
    return {name: json.dumps(document, allow_nan=False).encode() for name, document in files.items()}


def _consolidated(copies: dict[str, Document]) -> Document:
    return {"consolidated_metadata": {"kind": "inline", "must_understand": False, "metadata": copies}}


def _named(name: str, **configuration: Any) -> Document:
    return {"name": name, "configuration": configuration}
