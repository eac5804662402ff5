"""Refuses, from headers alone, the files that a job could not read within `memory_mb`."""

from collections.abc import Iterable, Sequence
from math import prod

from cubetally import limits
from cubetally.config.specs import DatasetSpec, TableSpec
from cubetally.dataset.archive import Archive
from cubetally.dataset.header import Header, VariableHeader
from cubetally.dataset.indexing import HELD_CELLS
from cubetally.dataset.masks import count
from cubetally.errors import UserError
from cubetally.query.validation.needs import Need
from cubetally.system.memory import require_memory

CHUNK_SHARE = 0.75  # of the spare memory; the rest is for the part of the chunk that is being reduced
DECODING_COPIES = 3  # of a chunk: as stored, inflated, and with its filters undone
SMALLER_CHUNKS = "Rewrite the file with smaller chunks"


def require_readable(table: TableSpec, archive: Archive, needs: Sequence[Need]) -> None:
    """Raises a UserError if a selected file has too many cells, or chunks that do not fit."""
    for need in needs:
        for group in need.groups:
            alike = {(archive.files[own[0]].header.extents.digest, cells): own for own, cells in group.selected.items()}
            for (_, cells), fileset in alike.items():
                place, path = f"tables.{table.name}", archive.path(fileset[0])
                sizes = {dim: archive.sizes(fileset[0]).get(dim, 1) for dim in group.dims}
                # A condition on a longer coordinate is tested in each block, and so saves no reading.
                read = count(tuple(mask for mask in cells if mask.flags.size <= HELD_CELLS), sizes)
                if read > limits.CELLS_READ or prod(sizes.values()) > limits.CELLS_HELD:
                    raise UserError(
                        f"{place} would read {read:.3g} of the {prod(sizes.values()):.3g} cells of {path}, and the "
                        f"limits for one file are {limits.CELLS_READ:.0e} of {limits.CELLS_HELD:.0e}. Narrow its "
                        "`select`, or split the file."
                    )
                _require_chunks(place, archive, fileset, need.variables)


def _require_chunks(place: str, archive: Archive, fileset: Iterable[int], names: Sequence[str]) -> None:
    """A block is at least one whole chunk of each variable, as stored and as decoded."""
    chunks: dict[str, tuple[int, int, str]] = {}  # its bytes as stored, those that a block holds, and its file
    for at in fileset:
        header = archive.files[at].header
        for variable in header.schema.variables:
            if variable.name in names and variable.name in header.extents.chunks:
                cells = prod(header.extents.chunks[variable.name])
                sizes = cells * variable.item_size, cells * (variable.item_size + _decoded_size(variable))
                chunks.setdefault(variable.name, (*sizes, archive.path(at)))
    if chunks:
        name = max(chunks, key=chunks.__getitem__)
        stored, _, path = chunks[name]
        needed = (stored + sum(held for _, held, _ in chunks.values())) / CHUNK_SHARE
        subject = f"{place}: '{name}' of {path} has chunks of {stored / 1e6:,.0f} MB"
        require_memory(needed, archive.memory_mb, subject, SMALLER_CHUNKS)


def _decoded_size(variable: VariableHeader) -> int:
    """The bytes of one decoded cell, with its flag for a missing value."""
    if variable.meta.kind == "float":
        return 1 + (4 if variable.meta.is_float32 else 8)
    return 1 + variable.item_size


def require_convertible(dataset: DatasetSpec, path: str, header: Header, memory_mb: int) -> None:
    """Raises a UserError if a chunk of the file, or one that `zarr.chunks` asks for, does not fit."""
    place, sizes, asked = f"datasets.{dataset.name}", header.extents.sizes, dataset.store.chunks
    for variable in header.schema.variables:
        cell_bytes = DECODING_COPIES * variable.item_size
        for cells, subject, remedy in (
            (prod(header.extents.chunks.get(variable.name, ())), f"{place}: '{variable.name}' of {path} has", None),
            (
                prod(min(asked.get(dim, 1), sizes[dim]) for dim in variable.dims),
                f"{place}.zarr.chunks gives '{variable.name}'",
                "Choose smaller chunks",
            ),
        ):
            subject += f" chunks of {cells * variable.item_size / 1e6:,.0f} MB"
            require_memory(cells * cell_bytes, memory_mb, subject, remedy or SMALLER_CHUNKS)
