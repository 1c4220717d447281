"""The blocks of a public `Source` are read whole and cached, where their rows are read together."""

import uuid
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from stoker.core.columns import Column
from stoker.core.errors import DataError
from stoker.core.lookup import intervals_of
from stoker.core.spans import Spans
from stoker.core.types import Ints
from stoker.formats.blocks import BlockReader, HeldBlocks, distinct_blocks
from stoker.formats.held import HeldRows, gathered
from stoker.storage.block_cache import BLOCKS

_SHARE_OF_CACHE = 0.7
_ROWS_REMEMBERED = 4096
_ROWS_A_BLOCK = 4  # that must be asked for on average, before whole blocks are read
_PROBED_ROWS = 8

ReadHeld = Callable[[Ints, list[str]], Mapping[str, HeldRows]]


class HeldColumn(HeldRows):
    """This holds a column of numbers, text or bytes."""

    def __init__(self, column: Column) -> None:
        self._column = column
        if isinstance(column, Spans):
            self.spans, self.nbytes = column, int(column.sizes.sum()) + self.step * len(column)
            self._make_places(column)
        else:  # strings, some of which are null
            self.nbytes = sum(64 + len(value or "") for value in column.values())

    def take(self, rows: Ints) -> Column:
        return self._column.take(rows)


class BlockUse:
    """This follows how often blocks are asked for again, over all the sources of one `open`.

    Threads update it without a lock, since it only chooses between two ways to the same values.
    """

    def __init__(self, rows: int = 0) -> None:
        self.rows = rows
        self.clock = 0.0
        """The bytes of all the blocks that were new when they were asked for."""
        self._asked = self._new = 0.0

    def __reduce__(self) -> tuple[Any, ...]:
        return BlockUse, (self.rows,)

    def is_dense(self, rows: int, new_blocks: int) -> bool:
        """Take note of a read, and say whether recent ones asked for several rows a new block."""
        kept = _ROWS_REMEMBERED / (_ROWS_REMEMBERED + rows)
        self._asked, self._new = self._asked * kept + rows, self._new * kept + new_blocks
        return self._asked >= _ROWS_A_BLOCK * self._new


class KeptBlocks:
    """This reads fields through the block cache, unless their blocks would not stay there.

    A full shuffle of data that is larger than the cache would read a block for each row. The
    source is then better asked for just the rows.
    """

    def __init__(self, name: str, bounds: Ints, read: ReadHeld, use: BlockUse) -> None:
        self._name, self._bounds, self._read, self._use = name, bounds, read, use
        self._arrived = np.full(len(bounds) - 1, -np.inf)  # each block's time on `use.clock`
        self._readers: dict[str, _FieldReader] = {}
        self._is_in_use = False

    def read(self, rows: Ints, names: Sequence[str], ahead: bool) -> Mapping[str, Column]:
        """Return the fields, or none if the rows are to be read alone. `ahead` allows threads."""
        numbers = intervals_of(self._bounds, rows)
        blocks, slots = distinct_blocks(numbers)
        with suppress(DataError):  # read alone, a block's other rows may be good
            readers = [self._reader(name, int(blocks[0])) for name in names]
            self._is_in_use = self._pays(len(rows), blocks, sum(r.row_bytes for r in readers))
            if self._is_in_use:
                readers = _led_by_largest(readers)
                if ahead:
                    readers[0].decode_ahead(blocks[1:])
                own = rows - self._bounds[numbers]
                return {reader.field: reader.read(blocks, slots, own) for reader in readers}
        return {}

    def advise(self, rows: Ints, names: Sequence[str]) -> None:
        """Start to read these rows' blocks in other threads."""
        if not self._is_in_use:
            return
        readers = [self._readers[name] for name in dict.fromkeys(names) if name in self._readers]
        if readers:
            blocks, _ = distinct_blocks(intervals_of(self._bounds, rows))
            _led_by_largest(readers)[0].decode_ahead(blocks)

    def _reader(self, field: str, block: int) -> "_FieldReader":
        if field not in self._readers:
            reader = _FieldReader(self._name, field, self._bounds, self._read, block)
            self._readers.setdefault(field, reader)
        return self._readers[field]

    def _pays(self, rows: int, blocks: Ints, row_bytes: float) -> bool:
        use, room = self._use, _SHARE_OF_CACHE * BLOCKS.capacity
        if max(use.rows, int(self._bounds[-1])) * row_bytes <= room:
            return True
        sizes = (self._bounds[blocks + 1] - self._bounds[blocks]) * row_bytes
        is_new = self._arrived[blocks] < use.clock - room
        self._arrived[blocks[is_new]] = use.clock
        new_bytes = float(sizes[is_new].sum())
        use.clock += new_bytes
        # A read at the end of a shuffle window spans two windows, of which one is new.
        fits = new_bytes <= room and sizes.sum() <= 2 * room
        return use.is_dense(rows, int(is_new.sum())) and fits


class _FieldReader(BlockReader[HeldRows]):
    """This reads one field. A few rows of the block `first` tell how large its rows are."""

    def __init__(self, name: str, field: str, bounds: Ints, read: ReadHeld, first: int) -> None:
        super().__init__()
        self.name, self.field, self.block_count = name, field, len(bounds) - 1
        self._bounds, self._read, self._token = bounds, read, uuid.uuid4().int
        start, stop = bounds[first : first + 2]
        probed = np.arange(start, min(stop, start + _PROBED_ROWS))
        self._bytes, self._rows = read(probed, [field])[field].nbytes, len(probed)
        self.followers: Sequence[_FieldReader] = ()
        """Their fields are read with this one's, since each call to a source has its price.

        The latest read chooses them, without a lock. A field that is left out reads its own block.
        """

    @property
    def row_bytes(self) -> float:
        return self._bytes / self._rows

    def key(self, block: int) -> Hashable:
        return self._token, block

    def decode(self, block: int) -> HeldRows:
        rows = np.arange(self._bounds[block], self._bounds[block + 1])
        others = [reader for reader in self.followers if block not in reader._alive]
        held = self._read(rows, [reader.field for reader in (self, *others)])
        for reader in self, *others:
            reader._bytes += held[reader.field].nbytes
            reader._rows += len(rows)
        # Unlike `block`, this waits for no other thread, which might be waiting for this one.
        BLOCKS.get_all(
            [reader.key(block) for reader in others],
            lambda lacking: [held[others[position].field] for position in lacking],
        )
        return held[self.field]

    def pick(self, held: HeldBlocks[HeldRows], slots: Ints, *places: Ints) -> Column:
        return gathered(held, slots, *places)


def _led_by_largest(readers: list[_FieldReader]) -> list[_FieldReader]:
    """Return the readers with the one that is to read for all first.

    That is the largest field's, because a small field may stay cached when the others are gone.
    """
    leader = max(readers, key=lambda reader: reader.row_bytes)
    leader.followers = followers = [reader for reader in readers if reader is not leader]
    for reader in followers:
        reader.followers = ()
    return [leader, *followers]
