"""Chosen variants of some genotypes, read as tiles."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gptl_dask.formats.genotypes import Calls
from gptl_dask.kernels import tiles
from gptl_dask.kernels.tiles import TILE
from gptl_dask.types import Bools, Bytes, Ints, Words

_READ_BYTES = 8 << 20
_ALL_MISSING = 0b01010101


@dataclass(frozen=True)
class RawTile:
    """Up to 256 variants as they were read. Counting needs no more than that."""

    span: slice
    packed: Bytes
    flip: Bools

    def by_sample(self) -> Words:
        return tiles.by_sample(self.packed, self.flip)


@dataclass(frozen=True)
class Panel:
    """Variant i is row `rows[i]` of the calls, counting the other allele where `flip[i]`.

    A row of −1 is a variant that the genotypes lack, and reads as missing in every sample.
    """

    calls: Calls
    rows: Ints
    flip: Bools

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: slice | Ints | Bools) -> "Panel":
        return Panel(self.calls, self.rows[which], self.flip[which])

    def _read(self) -> Bytes:
        if self.rows[0] >= 0 and (np.diff(self.rows) > 0).all():
            return self.calls.read(self.rows)
        packed = np.full((len(self), -(-self.calls.n_samples // 4)), _ALL_MISSING, np.uint8)
        present = self.rows >= 0
        rows, places = np.unique(self.rows[present], return_inverse=True)
        packed[present] = self.calls.read(rows)[places]
        return packed

    def tiles(self) -> Iterator[RawTile]:
        slab = TILE * max(1, 4 * _READ_BYTES // (TILE * self.calls.n_samples))
        for top in range(0, len(self), slab):
            packed = self[top : top + slab]._read()
            for start in range(0, len(packed), TILE):
                span = slice(top + start, top + min(start + TILE, len(packed)))
                yield RawTile(span, packed[start : start + TILE], self.flip[span])

    def runs(self) -> list[slice]:
        """Tasks of about 2²⁸ calls. No option changes them, so none changes a sum over them."""
        length = TILE * int(np.clip((1 << 28) // (TILE * self.calls.n_samples), 8, 64))
        return [slice(start, start + length) for start in range(0, len(self), length)]
