"""Choosing the few points of a long curve that draw the same picture as all of them, and smoothing it."""

import math
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indexes = NDArray[np.int64]
Span = tuple[float, float]

_MOST_TURNS = 16
_DOTS_IN_A_COLUMN = 8


def is_scattered(x: Floats) -> bool:
    """Whether `x` changes direction so often that a line through the points would be a scribble."""
    if not (is_down := x[1:] < x[:-1]).any():
        return False
    is_down = is_down[x[1:] != x[:-1]]
    return int(np.count_nonzero(is_down[1:] != is_down[:-1])) > _MOST_TURNS


class Buckets:
    """A curve's points inside `span`, split wherever they pass to another of a plot's columns, or a stroke begins.

    Curves with the same `x` and `strokes` can share one.
    """

    def __init__(self, x: Floats, strokes: Indexes, span: Span | None, count: int) -> None:
        self.x, self.strokes, self.is_scattered = x, strokes, is_scattered(x)
        low, high = span or (float(x.min()), float(x.max()))
        with np.errstate(all="ignore"):
            # In halves, since the difference of two finite numbers may not be finite.
            place = (x / 2 - low / 2) / (high / 2 - low / 2 or 1) * count
        columns = (place.clip(-1, count) + 1).astype(np.int32)  # 0 is left of the span, and count + 1 right of it
        columns[x == high] = count
        order = columns.argsort(kind="stable") if self.is_scattered else None
        if order is not None:
            columns, strokes = columns[order], strokes[:0]
        is_first = np.ones(len(x), bool)
        np.not_equal(columns[1:], columns[:-1], out=is_first[1:])
        is_first[strokes] = True
        begins = np.flatnonzero(is_first)
        own = columns[begins]
        is_inside = (own > 0) & (own <= count)
        self._cells = _table(begins[is_inside], np.diff(begins, append=len(x))[is_inside])
        # A line leaves the plot, crosses a gap and ends at the same points as it would with all of them.
        is_edge = (abs(np.diff(own)) > 1) | ~is_inside[1:] | ~is_inside[:-1]
        edges = np.concatenate((begins[1:][is_edge], strokes[strokes > 0]))
        always = [edges, edges - 1]
        if order is not None:  # a sample of the dots between each column's extremes
            self._cells = order[self._cells]
            always = [self._cells[:, :: max(self._cells.shape[1] // _DOTS_IN_A_COLUMN, 1)].ravel()]
        self._is_always = np.zeros(len(x), bool)
        self._is_always[np.concatenate([np.array([0, len(x) - 1]), *always])] = True
        self._rows = np.arange(len(self._cells)) * self._cells.shape[1]

    def kept(self, values: Floats, *, log: bool = False, band: tuple[Floats, Floats] | None = None) -> Indexes:
        """In order: each bucket's lowest and highest finite value, and its first that is not finite.

        With `log`, also its lowest value above zero. With `band`, also where that reaches lowest and highest.
        """
        found = self._extremes(values, log)
        if band is not None:
            found += self._extremes(band[0], log, highest=False) + self._extremes(band[1], False, lowest=False)
        is_kept = self._is_always.copy()
        is_kept[self._cells.take(np.concatenate(found))] = True
        kept: Indexes = is_kept.nonzero()[0]
        return kept

    def highest(self, values: Floats) -> Indexes:
        """Each bucket's highest point, or its first NaN."""
        places: Indexes = self._rows + values.take(self._cells).argmax(axis=1)
        return self._cells.take(places)

    def _extremes(self, values: Floats, log: bool, lowest: bool = True, highest: bool = True) -> list[Indexes]:
        """As places in the table of cells."""
        table, rows = values.take(self._cells), self._rows
        low, high, more = rows + table.argmin(axis=1), rows + table.argmax(axis=1), []
        least = table.take(low)  # A bucket that has a NaN has it as both extremes.
        if np.count_nonzero(is_plain := np.isfinite(least) & np.isfinite(table.take(high))) < len(rows):
            odd = (~is_plain).nonzero()[0]
            is_finite, firsts = np.isfinite(cells := table[odd]), rows[odd]
            low[odd] = firsts + np.where(is_finite, cells, math.inf).argmin(axis=1)
            high[odd] = firsts + np.where(is_finite, cells, -math.inf).argmax(axis=1)
            more.append(firsts + is_finite.argmin(axis=1))
        if log and not (is_above := least > 0).all():
            rest = table[~is_above]
            more.append(rows[~is_above] + np.where(rest > 0, rest, math.inf).argmin(axis=1))
        return [low] * lowest + [high] * highest + more


def _table(begins: Indexes, sizes: Indexes) -> Indexes:
    """A row of points for each bucket, filled up with its last. A crowded one gets several, to keep the table small."""
    width = min(int(sizes.max(initial=1)), 2 * int(sizes.sum()) // max(len(sizes), 1) or 1)
    parts = -(-sizes // width)
    firsts = begins.repeat(parts) + width * (np.arange(parts.sum()) - (parts.cumsum() - parts).repeat(parts))
    table: Indexes = firsts[:, None] + np.arange(width)
    return np.minimum(table, (begins + sizes - 1).repeat(parts)[:, None], out=table)


def smoothed(values: Floats, weight: float, restarts: list[int]) -> Floats:
    """An exponential moving average in which the past has this `weight`. It begins anew at each of `restarts`.

    Values that are not finite stay as they are, and do not count. `smooth` in the page's `curve_disk.js` is the same.
    """
    result = values.copy()
    for part in np.split(result, restarts):
        # The window is at most a tenth of the curve, so what suits a long one does not flatten a short one.
        if (keep := min(weight, 1 - 10 / max(len(part), 1))) > 0 and (is_finite := np.isfinite(part)).any():
            part[is_finite] = _averages(part[is_finite], keep)
    return result


def _averages(values: Floats, keep: float) -> Floats:
    """Within a block it is a cumulative sum of ever more magnified values. Blocks are short enough not to overflow."""
    count = len(values)
    size = min(count, max(int(-40 / math.log10(keep)), 1), 2048)
    blocks = np.zeros((-(-count // size), size))
    blocks.reshape(-1)[:count] = values
    fading = keep ** np.arange(size)
    with np.errstate(all="ignore"):
        sums = (blocks / fading).cumsum(axis=1) * fading
        across = keep**size
        carried = list(accumulate(sums[:-1, -1].tolist(), lambda before, own: before * across + own))
        sums[1:] += np.multiply.outer(carried, fading * keep)
        averages: Floats = sums.reshape(-1)[:count] * (1 - keep)
        early = min(count, int(-17 / math.log10(keep)) + 1)  # later on, the weights add up to 1
        averages[:early] /= 1 - keep ** np.arange(1, early + 1)
    return averages
