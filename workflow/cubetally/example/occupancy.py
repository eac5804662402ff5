"""Write observations as the interference archive of MeerKAT (KATHPRFI) stores them: a Zarr v2 store each."""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import product
from math import ceil, prod
from pathlib import Path

import numpy as np
import zarr
from numcodecs import Blosc

from cubetally.example.observation import (
    AZIMUTHS,
    DUMPS_PER_HOUR,
    ELEVATIONS,
    HOURS,
    Pointing,
    frequencies,
    samples,
    track,
)

GROUP = "arr"
VARIABLES = ("master", "counter")
CODEC = Blosc("lz4", 5, Blosc.SHUFFLE)
SCAN_DUMPS = 10
POINTING_CHUNKS = (3, 2, 6)  # hours, elevations, azimuths
BLOCKS = (len(HOURS) // 3, len(ELEVATIONS) // 2, len(AZIMUTHS) // 6)

Block = tuple[int, ...]  # a chunk's index along hours, elevations and azimuths
Sums = dict[str, np.ndarray]  # of each variable, by frequency, elevation and azimuth


@dataclass(frozen=True)
class StoreShape:
    """A store's sizes and layout, by default the real archive's. Chunks must divide the channels and baselines."""

    channels: int = 4096
    baselines: int = 2016
    chunk_channels: int = 512
    chunk_baselines: int = 252
    azimuth_first: bool = False
    empty_chunks_on_disk: bool = True

    @property
    def chunks(self) -> tuple[int, ...]:
        """The chunk shape, by time, frequency, baseline, elevation and azimuth."""
        return (POINTING_CHUNKS[0], self.chunk_channels, self.chunk_baselines, *POINTING_CHUNKS[1:])

    @property
    def axes(self) -> tuple[int, ...]:
        """The order in which those five dimensions are stored."""
        return (0, 1, 2, 4, 3) if self.azimuth_first else (0, 1, 2, 3, 4)

    def stored_order(self, items: tuple) -> tuple:
        """One item for each of those dimensions, put in the stored order."""
        return tuple(items[axis] for axis in self.axes)


def block_of(pointing: Pointing) -> Block:
    """The index of the chunks that hold a pointing."""
    return tuple(index // size for index, size in zip(pointing, POINTING_CHUNKS, strict=True))


def observe(seed: int, hours: int, filled: float) -> dict[Pointing, int]:
    """The dumps taken in each direction, once the pointings lie in the share `filled` of the chunks.

    Each further source takes the time for which no earlier one is up, and one scan in each hour, as a calibrator does.
    """
    random = np.random.default_rng(seed)
    dumps = np.arange(hours * DUMPS_PER_HOUR)
    times = random.integers(len(HOURS)) + dumps / DUMPS_PER_HOUR
    schedule: dict[int, Pointing] = {}
    is_idle = np.ones(len(dumps), bool)
    blocks: set[Block] = set()
    while len(blocks) < (wanted := ceil(filled * prod(BLOCKS))):
        source = track(random, times)
        is_its_scan = dumps % DUMPS_PER_HOUR // SCAN_DUMPS == random.integers(DUMPS_PER_HOUR // SCAN_DUMPS)
        for dump in np.flatnonzero((source[:, 1] >= 0) & (is_its_scan | is_idle)).tolist():
            pointing = Pointing(*source[dump].tolist())
            if (block := block_of(pointing)) in blocks or len(blocks) < wanted:
                schedule[dump], is_idle[dump] = pointing, False
                blocks.add(block)
        blocks = set(map(block_of, set(schedule.values())))  # a scan may have replaced a block's only one
    return Counter(schedule.values())


def write_store(path: Path, shape: StoreShape, pointings: Mapping[Pointing, int], seed: int) -> Sums:
    """Write one observation. The sums are taken before encoding, so they can check any reader."""
    frequency = frequencies(shape.channels)
    _write_metadata(path, shape, frequency)
    by_block = defaultdict(list)
    for pointing in sorted(pointings):
        by_block[block_of(pointing)].append(pointing)
    sums = {name: np.zeros((shape.channels, len(ELEVATIONS), len(AZIMUTHS)), "i8") for name in VARIABLES}

    def encode(chunk: np.ndarray) -> bytes:
        return CODEC.encode(np.ascontiguousarray(chunk.transpose(shape.axes)))

    def write_channels(row: int) -> None:
        channels = slice(row * shape.chunk_channels, (row + 1) * shape.chunk_channels)
        # Laid out in the stored order, so that encoding copies nothing.
        chunks = {name: np.zeros(shape.stored_order(shape.chunks), "<u2").transpose(shape.axes) for name in sums}
        empty = encode(chunks["master"]) if shape.empty_chunks_on_disk else None
        for block, column in product(np.ndindex(BLOCKS), range(shape.baselines // shape.chunk_baselines)):
            index = shape.stored_order((block[0], row, column, *block[1:]))
            contents = dict.fromkeys(VARIABLES, empty)
            if block in by_block:
                random = np.random.default_rng([seed, *index])
                for chunk in chunks.values():
                    chunk.fill(0)
                for pointing in by_block[block]:
                    hour, elevation, azimuth = np.remainder(pointing, POINTING_CHUNKS)
                    planes = samples(random, pointing, pointings[pointing], frequency[channels], shape.chunk_baselines)
                    for name, plane in planes.items():
                        chunks[name][hour, :, :, elevation, azimuth] = plane
                        sums[name][channels, pointing.elevation, pointing.azimuth] += plane.sum(axis=1, dtype="i8")
                contents = {name: encode(chunk) for name, chunk in chunks.items()}
            for name, content in contents.items():
                if content:
                    (path / GROUP / name / ".".join(map(str, index))).write_bytes(content)

    # Off the main thread Blosc works alone, which also makes its bytes reproducible.
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(write_channels, range(shape.channels // shape.chunk_channels)))
    return sums


def _write_metadata(path: Path, shape: StoreShape, frequency: np.ndarray) -> None:
    coordinates = {
        "time": HOURS,
        "frequency": frequency,
        "baseline": np.arange(shape.baselines),
        "elevation": ELEVATIONS,
        "azimuth": AZIMUTHS,
    }
    group = zarr.open_group(path, mode="w", zarr_format=2).create_group(GROUP)
    for name, values in coordinates.items():
        group.create_array(
            name, data=values, fill_value=None, compressors=CODEC, attributes={"_ARRAY_DIMENSIONS": [name]}
        )
    dims = shape.stored_order(tuple(coordinates))
    for name in VARIABLES:
        group.create_array(
            name,
            shape=tuple(len(coordinates[dim]) for dim in dims),
            chunks=shape.stored_order(shape.chunks),
            dtype="<u2",
            fill_value=None if shape.empty_chunks_on_disk else 0,
            compressors=CODEC,
            attributes={"_ARRAY_DIMENSIONS": list(dims)},
        )
    zarr.consolidate_metadata(path)
