"""A folder of a byte store as a read-only store of zarr-python."""

import asyncio
from collections.abc import Iterable
from typing import Any, NoReturn

from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype

from cubetally.io.bytestores.base import ByteStore


class ZarrAdapter(Store):
    """Gives zarr-python the chunks of an array whose metadata it already has."""

    supports_writes = supports_deletes = supports_listing = False

    def __init__(self, store: ByteStore, folder: str) -> None:
        super().__init__(read_only=True)
        self._store, self._folder = store, folder

    def __eq__(self, other: object) -> bool:
        return self is other

    async def get(self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None) -> Buffer | None:
        try:
            return prototype.buffer.from_bytes(await asyncio.to_thread(self._get, f"{self._folder}/{key}", byte_range))
        except FileNotFoundError:
            return None

    def _get(self, path: str, wanted: ByteRequest | None) -> bytes:
        if wanted is None:
            return self._store.get(path)
        with self._store.open_file(path) as file:
            if isinstance(wanted, RangeByteRequest):
                return file.get_exactly(wanted.start, wanted.end - wanted.start)
            start = wanted.offset if isinstance(wanted, OffsetByteRequest) else max(file.size - wanted.suffix, 0)
            return file.get_exactly(start, file.size - start)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return await asyncio.gather(*(self.get(key, prototype, wanted) for key, wanted in key_ranges))

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread(self._store.info, f"{self._folder}/{key}") is not None

    def _refuse(self, *_: Any) -> NoReturn:
        raise NotImplementedError("only chunks are read through this store")

    set = delete = list = list_prefix = list_dir = _refuse  # type: ignore[assignment]
