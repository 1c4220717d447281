"""This is a store of the zarr library over the files that Stoker hands to a format."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from zarr.abc.store import OffsetByteRequest, RangeByteRequest, Store

_LARGE_CHUNKS = range(128 << 10, 16 << 20)  # bytes of all the chunks that hold one row


class MappedStore(Store):
    """A mapped store only reads. Remote files come through Stoker's cache, retries and checks."""

    supports_writes = supports_deletes = False
    supports_listing = True

    def __init__(self, files: Mapping[str, Any], root: str) -> None:
        super().__init__(read_only=True)
        self._files, self._root = files, root

    def __eq__(self, other: object) -> bool:
        return self is other

    def __str__(self) -> str:
        return self._root

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        if (file := self._files.get(key)) is None:
            return None
        return prototype.buffer.from_bytes(await asyncio.to_thread(_read, file, byte_range))

    async def get_partial_values(self, prototype: Any, key_ranges: Iterable[Any]) -> list[Any]:
        return [await self.get(key, prototype, wanted) for key, wanted in key_ranges]

    async def exists(self, key: str) -> bool:
        return key in self._files

    async def set(self, key: str, value: Any) -> None:
        self._check_writable()

    async def delete(self, key: str) -> None:
        self._check_writable()

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for key in self._files:
            if key.startswith(prefix):
                yield key

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        folder = f"{prefix.rstrip('/')}/".lstrip("/")
        if Path(self._root).is_absolute() and Path(self._root).is_dir():  # this spares a walk
            names = {path.name for path in Path(self._root, folder).iterdir()}
        else:
            names = {key[len(folder) :].split("/")[0] async for key in self.list_prefix(folder)}
        # The library warns of any stray file, such as a README.
        for name in sorted(name for name in names if folder + name not in self._files):
            yield name

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")


class _InlineLoop(asyncio.SelectorEventLoop):
    """This loop runs at once what is meant for another thread, so that nobody waits for it."""

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:  # type: ignore[override]
        future = self.create_future()
        future.set_result(func(*args))
        return future


def read_here(array: Any, rows: Any) -> Any:
    """Return `array[rows]`, with all the work done in this thread.

    The library has one event loop for all threads, and hands each chunk to yet another thread
    twice. For local files that costs more than reading and decoding them.
    """
    if asyncio._get_running_loop():  # as in a notebook, where no second loop can run
        return array[rows]
    with closing(_InlineLoop()) as loop:
        try:
            return loop.run_until_complete(_selected(array.async_array, rows))
        finally:
            if waiting := asyncio.all_tasks(loop):  # the other chunks, after one has failed
                loop.run_until_complete(asyncio.gather(*waiting, return_exceptions=True))


async def _selected(array: Any, rows: Any) -> Any:
    """Return a slice, or rows that are in order.

    The library decodes many chunks before it uses any, and fresh memory for large ones costs as
    much as decoding them. So those are read one after another.
    """
    if isinstance(rows, slice):
        return await array.getitem((rows,))
    step = array.chunks[0]
    if array.shards or step == 1 or array.nbytes // array.shape[0] * step not in _LARGE_CHUNKS:
        return await array.get_orthogonal_selection((rows,))
    pieces = []
    for own in np.split(rows, np.flatnonzero(np.diff(rows // step)) + 1):
        pieces.append((await array.getitem((slice(own[0], own[-1] + 1),)))[own - own[0]])
    return np.concatenate(pieces)


def _read(file: Any, wanted: Any) -> bytes:
    if wanted is None:
        return file.read_bytes()
    with file.open("rb") as stream:
        if isinstance(wanted, RangeByteRequest):
            stream.seek(wanted.start)
            return stream.read(wanted.end - wanted.start)
        is_offset = isinstance(wanted, OffsetByteRequest)
        stream.seek(wanted.offset if is_offset else max(stream.seek(0, 2) - wanted.suffix, 0))
        return stream.read()
