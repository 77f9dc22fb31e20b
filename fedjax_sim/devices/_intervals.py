"""Availability from lists of intervals, which may repeat."""

import numpy as np
import pandas as pd

from fedjax_sim.devices._time import NEVER


class Intervals:
    """A presence in which client k follows trace number `followed[k]`. Times are in microseconds.

    Args:
        intervals: `trace`, `start` and `end` of each stretch [start, end) in which a trace is on. They may overlap.
        periods: after how long each trace repeats, or 0 if it does not.
    """

    def __init__(self, intervals: pd.DataFrame, periods: np.ndarray, followed: np.ndarray) -> None:
        # A second period is written out, so that the next change after any moment of the first one is in the list.
        intervals = intervals[intervals["start"] < intervals["end"]]
        period = periods[intervals["trace"]]
        again = intervals.assign(start=intervals["start"] + period, end=intervals["end"] + period)
        merged = _merged(pd.concat([intervals, again[period > 0]]))
        trace, start, end = (merged[name].to_numpy(np.int64) for name in ("trace", "start", "end"))
        end = np.where((start == 0) & (end == 2 * periods[trace]), NEVER, end)  # on throughout
        # Each trace's changes are in one list: on, off, on, off, and so on.
        self._changes = np.append(np.column_stack([start, end]), NEVER)
        bounds = 2 * np.searchsorted(trace, np.arange(len(periods) + 1))
        self._first, self._stop, self._periods = bounds[followed], bounds[followed + 1], periods[followed]
        # What was last worked out for everyone: each client is as `_on` says from `_since` to just before `_until`.
        self._on = np.zeros(len(followed), bool)
        self._since, self._until = np.zeros((2, len(followed)), np.int64)

    def on(self, time: int) -> np.ndarray:
        if (stale := np.flatnonzero((time < self._since) | (time >= self._until))).size:
            self._on = self._on.copy()
            self._on[stale], self._since[stale], self._until[stale] = self._stretch(stale, time)
            self._on.flags.writeable = False
        return self._on

    def next_on(self, ids: np.ndarray, time: int) -> int:
        self.on(time)
        return int(self._until[ids].min())

    def interrupted(self, ids: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        on, _, until = self._stretch(ids, start)
        return ~on | (until < end)

    def _stretch(self, ids: np.ndarray, time: np.ndarray | int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Whether each client is on at `time`, a time since which it has been so, and when that changes."""
        periods, first, stop = self._periods[ids], self._first[ids], self._stop[ids]
        period_start = np.where(periods > 0, time - time % np.maximum(periods, 1), 0)
        low, high = first, stop
        while (searching := low < high).any():  # a bisection in each client's own part of the list
            middle = (low + high) // 2
            passed = self._changes[middle] <= time - period_start
            low, high = np.where(searching & passed, middle + 1, low), np.where(passed, high, middle)
        since = period_start + np.where(low > first, self._changes[low - 1], 0)
        until = period_start + np.where(low < stop, self._changes[low], NEVER)
        return low % 2 == 1, since, np.minimum(until, NEVER)


def _merged(intervals: pd.DataFrame) -> pd.DataFrame:
    """In order, with those that touch or overlap made one: a client is not off between them."""
    intervals = intervals.sort_values(["trace", "start"], ignore_index=True)
    reach = intervals.groupby("trace")["end"].cummax()
    follows_a_gap = intervals["start"] > reach.groupby(intervals["trace"]).shift(fill_value=-1)
    return intervals.groupby(follows_a_gap.cumsum()).agg({"trace": "first", "start": "first", "end": "max"})
