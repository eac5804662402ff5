"""How a converted store is laid out: its chunks, shards, compression and metadata files."""

import base64
import json
import sys
from dataclasses import dataclass
from math import prod
from typing import Any, Protocol

import numpy as np

from cubetally import limits
from cubetally.config.specs import StoreOptions
from cubetally.errors import UserError
from cubetally.io.codecs import as_bytes
from cubetally.io.source import CHUNK_CELLS, Array, Shape, counts, grown, shrunk, whole
from cubetally.io.zarr import json_attributes
from cubetally.io.zarr.zarr_arrays import CHAR, Document
from cubetally.io.zarr.zarr_store import DIMENSIONS

BLOCK_BYTES = 2**18  # Blosc decodes a part of a chunk in these steps
SAMPLES, SAMPLE_BYTES = 8, 2**14
GOLDEN = 0.618034
SMALL_BYTES = 2**16  # trying would cost more than compressing
TELLING_RATIO = 50  # a sample that shrinks more is mostly fill values, and says nothing of the rest

TEXT_CELLS = 2**16
SHARD_BYTES = 2**28  # decoded
MOST_CHUNKS_PER_SHARD = 2**14
BYTES = {"name": "bytes", "configuration": {"endian": sys.byteorder}}


@dataclass(frozen=True)
class Blosc:
    """The settings with which an array's chunks are compressed."""

    codec: str
    level: int
    shuffle: bool

    def encode(self, values: np.ndarray) -> bytes:
        """The stored bytes of a chunk with these C-ordered values."""
        from numcodecs import blosc

        blosc.use_threads = False  # its threads would order the blocks by chance
        codec, width = self.codec.encode(), _item_width(values.dtype)
        return bytes(blosc.compress(as_bytes(values), codec, self.level, int(self.shuffle), BLOCK_BYTES, width))


FAST, COMPACT, UNSHUFFLED = Blosc("lz4", 5, True), Blosc("zstd", 1, True), Blosc("zstd", 2, False)


def _item_width(dtype: np.dtype) -> int:
    return 1 if dtype.kind == "O" else dtype.itemsize


def choose_compression(values: np.ndarray) -> Blosc:
    """The fastest setting that does no worse on a sample of the values than plain Zstandard, Zarr's default.

    LZ4 is three times as fast, and with shuffling it suffices for measured and modelled fields. Shuffling harms
    values that are drawn from a short list, such as unpacked or rounded ones.
    """
    if values.dtype.kind == "O" or values.nbytes <= SMALL_BYTES:
        return COMPACT
    cells = SAMPLE_BYTES // values.itemsize
    parts = np.array_split(values.reshape(-1), SAMPLES)
    # Even steps would meet the same rows of each map, such as those at the pole.
    starts = (int((at + 1) * GOLDEN % 1 * max(len(part) - cells, 0)) for at, part in enumerate(parts))
    sample = np.concatenate([part[start : start + cells] for part, start in zip(parts, starts, strict=True)])
    plain = len(UNSHUFFLED.encode(sample))
    if plain * TELLING_RATIO < sample.nbytes:
        return COMPACT
    return next((blosc for blosc in (FAST, COMPACT) if len(blosc.encode(sample)) <= plain), UNSHUFFLED)


class ArrayHeader(Protocol):
    """What a store's metadata says of an array, apart from how it is stored."""

    @property
    def dims(self) -> tuple[str, ...]: ...
    @property
    def shape(self) -> Shape: ...
    @property
    def dtype(self) -> np.dtype: ...
    @property
    def attrs(self) -> dict[str, Any]: ...


@dataclass(frozen=True)
class ArrayPlan:
    """The chunks and shards of one array of a store, and the number of files that they take."""

    chunks: Shape
    per_shard: Shape | None  # chunks along each axis; None gives each chunk a file
    files: int


def _divided(unit: list[int], shape: list[int], cells: int, fixed: list[int]) -> Shape:
    """A part of `unit` with at most `cells` that divides it evenly, unless only a tiny one does."""
    loose = shrunk(unit, cells, fixed)
    exact = tuple(
        length if whole == size else next(part for part in range(length, 0, -1) if whole % part == 0)
        for length, whole, size in zip(loose, unit, shape, strict=True)
    )
    return exact if 32 * prod(exact) >= cells else loose


def plan_array(array: Array, options: StoreOptions) -> ArrayPlan:
    """Choose the chunks and shards in which to store an array. Raises UserError if `zarr.chunks` are too large."""
    shape = [max(size, 1) for size in array.shape]
    fixed = [axis for axis, dim in enumerate(array.dims) if dim in options.chunks]
    unit = [min(options.chunks.get(dim, n), size) for dim, n, size in zip(array.dims, array.chunks, shape, strict=True)]
    cells = TEXT_CELLS if array.dtype.kind == "O" else CHUNK_CELLS
    # Chunks are multiples or even parts of the source's, so that each of those is inflated once.
    block = _divided(unit, shape, cells, fixed) if prod(unit) > 2 * cells else grown(unit, shape, cells, fixed)
    chunks = tuple(map(min, block, shape))
    size = prod(chunks) * array.dtype.itemsize
    if size > limits.CHUNK_BYTES - 16:  # Blosc's header
        raise UserError(
            f"zarr.chunks: a chunk of {array.path} would hold {size:,} bytes, and the limit is "
            f"{limits.CHUNK_BYTES:,}. Choose smaller chunks."
        )
    grid = counts(array.shape, chunks)
    if options.format == 2 or prod(grid) <= 1 or 2 * size > SHARD_BYTES:
        return ArrayPlan(chunks, None, prod(grid))
    per_shard = shrunk(grid, min(SHARD_BYTES // size, MOST_CHUNKS_PER_SHARD))
    return ArrayPlan(chunks, per_shard, prod(counts(grid, per_shard)))


def fill_value(array: ArrayHeader) -> np.ndarray:
    """The Zarr `fill_value` of a converted array, as a 0-d array. It pads the chunks at the edges."""
    declared = json_attributes.declared_fill(array.attrs, array.dtype)
    return np.array("" if array.dtype.kind in "SO" else 0, array.dtype) if declared is None else declared


def padded(values: np.ndarray, chunks: Shape, array: ArrayHeader) -> np.ndarray:
    """The values of a chunk of the array, filled up to the whole shape if the chunk lies at an edge."""
    if values.shape == chunks:
        return values
    chunk = np.full(chunks, fill_value(array))
    chunk[whole(values.shape)] = values
    return chunk


def array_documents(array: ArrayHeader, plan: ArrayPlan, blosc: Blosc, version: int) -> dict[str, Document]:
    """The metadata documents of an array in Zarr format `version`, by file name."""
    attrs = json_attributes.to_json(array.attrs, array.dtype, version)
    fill, is_text = fill_value(array), array.dtype.kind == "O"
    written = base64.b64encode(fill.item()).decode() if array.dtype.kind == "S" else json_attributes.plain(fill)
    settings = {"cname": blosc.codec, "clevel": blosc.level, "blocksize": BLOCK_BYTES}
    if version == 2:
        # In this format xarray takes any fill_value for a marker of missing values.
        is_declared = json_attributes.declared_fill(array.attrs, array.dtype) is not None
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
    settings |= {"shuffle": "shuffle" if blosc.shuffle else "noshuffle", "typesize": _item_width(array.dtype)}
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
    """The metadata documents of a group in Zarr format `version`, by file name."""
    written = json_attributes.to_json(attrs, None, version)
    if version == 2:
        return {".zgroup": {"zarr_format": 2}, ".zattrs": written}
    return {"zarr.json": {"zarr_format": 3, "node_type": "group", "attributes": written}}


def metadata_files(nodes: dict[str, dict[str, Document]], version: int) -> dict[str, bytes]:
    """The content of each metadata file of a store, by path, with the consolidated copy that xarray looks for.

    `nodes` holds the documents of each group and array, by its path.
    """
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
