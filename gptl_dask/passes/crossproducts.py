"""X'X from genotypes: stored, computed inside a solver's task, or left implicit as X."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from gptl_dask.execution.executor import Executor
from gptl_dask.formats.genotypes import row_bytes
from gptl_dask.kernels import buffers
from gptl_dask.kernels.crossprod import Adjustment, adjust
from gptl_dask.kernels.ld import Ld, from_rows
from gptl_dask.kernels.tiles import TILE
from gptl_dask.passes.design import Design
from gptl_dask.passes.moments import Moments, joined, measure
from gptl_dask.passes.panel import Panel
from gptl_dask.passes.raw import Factor
from gptl_dask.stores.statistics import StoredLd, row_offsets, unpack, write_skyline
from gptl_dask.types import Floats, Ints, Singles
from gptl_dask.variants.segments import Segments

TASK_PRODUCTS = 1e11
TASK_ENTRIES = 1 << 21
_HELD_COPIES = 2.5  # Of its calls, that a tile keeps to be one side of a product.


@dataclass(frozen=True)
class _Side:
    start: int
    stop: int
    factor: Factor
    adjustment: Adjustment
    moments: Moments


def _sides(panel: Panel, start: int, stop: int, design: Design) -> Iterator[_Side]:
    for raw in panel[start:stop].tiles():
        tile = measure(raw, design, arrange=True)
        assert tile.calls
        side = _Side(
            start + raw.span.start, start + raw.span.stop, tile.calls.factor(design),
            Adjustment(tile.fill, tile.projection, tile.varies), tile.moments,
        )  # fmt: skip
        del tile, raw  # Frees the other forms, whose memory the next tile can then reuse.
        yield side


def skyline(panel: Panel, first: Ints, design: Design) -> tuple[Singles, Moments]:
    """The last `len(first)` rows of X'X for each split, and those variants' moments.

    Row i starts at column `first[i]`, which must not decrease.
    """
    start = len(panel) - len(first)
    offsets = row_offsets(first, start)
    out = buffers.zeros(len(design.member), int(offsets[-1]), beside=2)
    # A block's calls may not fit in memory. Its earlier tiles are then read again for each band.
    held = _HELD_COPIES * row_bytes(panel.calls) * TILE
    most = len(first)
    if held * len(first) > TILE * buffers.SMALL:
        most = TILE * int(np.clip(buffers.left() / held, 1, len(first)))
    bands = [
        _band(panel[: start + top + most], first[top : top + most], design, offsets[top:], out)
        for top in range(0, len(first), most)
    ]
    return out, joined(bands)


def _band(panel: Panel, first: Ints, design: Design, offsets: Ints, out: Singles) -> Moments:
    start = len(panel) - len(first)

    def cross(rows: _Side, columns: _Side) -> None:
        own = slice(rows.start - start, rows.stop - start)
        size = rows.stop - rows.start
        lo, hi, at = np.full(TILE, TILE), np.zeros(TILE, np.int64), np.zeros(TILE, np.int64)
        lo[:size] = np.maximum(first[own] - columns.start, 0)
        hi[:size] = np.minimum(np.arange(rows.start, rows.stop) + 1, columns.stop) - columns.start
        at[:size] = offsets[own] + columns.start - first[own]
        unwanted = lo >= hi
        lo[unwanted], hi[unwanted] = TILE, 0
        if not unwanted.all():
            raw = rows.factor.cross(columns.factor, lo, hi, design.bounds)
            adjust(raw, rows.adjustment, columns.adjustment, lo, hi, design.member, at, out)

    held: list[_Side] = []
    pieces = []
    for side in _sides(panel, start, len(panel), design):
        pieces.append(side.moments)
        held.append(side)
        for other in held:
            cross(side, other)
        # Keep a tile while later rows reach back to it, or its own rows reach before the run.
        reach = first[side.stop - start] if side.stop < len(panel) else len(panel)
        held = [t for t in held if t.stop > reach or first[t.start - start] < start]
    for earlier in _sides(panel, int(first[0]), start, design):
        for side in held:
            cross(side, earlier)
    return joined(pieces)


def row_runs(first: Ints, samples: int, cuts: Ints) -> Ints:
    """Bounds that cut a skyline into tasks of even work, between blocks where that is possible.

    They include the `cuts`, the last of which is its end.
    """
    entries = row_offsets(first, 0)
    # Reading and arranging a variant costs about as much as 100 of its products.
    load = np.maximum(
        (entries + 100 * np.arange(len(entries))) * samples / TASK_PRODUCTS,
        entries / TASK_ENTRIES,
    )
    bounds = [0]
    while bounds[-1] < len(first):
        start = bounds[-1]
        rows = int(np.searchsorted(load, load[start] + 1)) - start
        cut = int(cuts[np.searchsorted(cuts, start, "right")])
        stop = min(start + TILE * max(2, rows // TILE), cut)
        if stop < cut and stop - first[stop] < (stop - start) // 2:
            stop = int(first[stop])
        bounds.append(stop)
    return np.array(bounds)


def _store_run(
    panel: Panel, first: Ints, design: Design, paths: Sequence[str], index: int
) -> Moments:
    rows, moments = skyline(panel, first, design)
    for path, row in zip(paths, rows, strict=True):
        write_skyline(path, index, row)
    return moments


def store_ld(
    executor: Executor, panel: Panel, segments: Segments, design: Design, path: str | None = None
) -> tuple[list[StoredLd], Moments]:
    """Write each split's X'X to the work folder, or one's to a store. It gives the moments too."""
    paths = [path] if path else None
    if not paths:
        place = executor.place(panel, segments, design)
        paths = [str(place / str(split)) for split in range(len(design.member))]
    first = segments.first_partner(0, len(panel))
    # A solver's task then reads only its own rows.
    bounds = row_runs(first, len(design.order), segments.edges_of_runs())
    tasks = [
        partial(_store_run, panel[first[a] : b], first[a:b] - first[a], design, paths, index)
        for index, (a, b) in enumerate(pairwise(bounds))
    ]
    moments = joined(executor.map("Cross-products", tasks))
    return [StoredLd(each, bounds) for each in paths], moments


@dataclass(frozen=True)
class ComputedLd:
    """One split's X'X, computed from the genotypes whenever it is wanted."""

    panel: Panel
    design: Design
    split: int

    def _alone(self) -> Design:
        one = slice(self.split, self.split + 1)
        design = self.design
        return replace(design, member=design.member[one], whitening=design.whitening[one])

    def load(self, segments: Segments, run: range) -> Iterator[Ld]:
        start, stop = int(segments.start[run[0]]), int(segments.stop[run[-1]])
        first = np.maximum(segments.first_partner(start, stop), start)
        rows, _ = skyline(self.panel[start:stop], first - start, self._alone())
        return unpack(rows[0], first, start, segments, run)


@dataclass(frozen=True)
class ImplicitLd(ComputedLd):
    """One split's X itself, which keeps all LD at little cost when samples are few."""

    def load(self, segments: Segments, run: range) -> Iterator[Ld]:
        design = self._alone()
        slots, basis = design.slots(0), design.split_basis(0)

        def adjusted(panel: Panel) -> Iterator[Floats]:
            for raw in panel.tiles():
                size, tile = raw.span.stop - raw.span.start, measure(raw, design, arrange=True)
                assert tile.calls
                values = tile.calls.decode(slots, tile.fill[0, :size])
                values -= (basis @ tile.projection[0, :, :size]).T
                yield values * tile.varies[0, :size, None]

        for index in run:
            panel = self.panel[segments.span(index)]
            yield from_rows(adjusted(panel), len(panel), len(slots), implicit=True)
