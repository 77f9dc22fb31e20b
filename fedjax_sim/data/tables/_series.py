"""Features of time series. Arrays are float64 with NaN for a gap, and `runs` lists each series' rows in time order."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fedjax_sim.data.cuts import rows_by_group
from fedjax_sim.data.tables._timeline import Timeline
from fedjax_sim.data.tables.options import Steps

_WINDOWS = {"drained": 900.0, "windowed": 300.0}  # seconds, as in Ribeiro et al. (2026)


def labelled(values: np.ndarray, times: np.ndarray, runs: Sequence[np.ndarray], steps: Steps) -> np.ndarray:
    """At each row, the percentile of the values up to and including it.

    `cumulative` looks back to the start, `drained` to the last multiple of `window` since the start, and `windowed`
    over (t − window, t].
    """
    if steps.labelling is None:
        return values
    labels, window = np.empty(len(values)), steps.window or _WINDOWS.get(steps.labelling, np.inf)
    for rows in runs:
        run, elapsed = pd.Series(values[rows]), times[rows] - times[rows[0]]
        if steps.labelling == "windowed":
            run.index = pd.to_timedelta(np.round(elapsed * 1e6).astype(np.int64), unit="us")
            past = run.rolling(pd.Timedelta(seconds=window))
        elif steps.labelling == "drained":
            past = run.groupby(np.round(elapsed, 6) // window).expanding()
        else:
            past = run.expanding()
        labels[rows] = past.quantile(steps.percentile / 100).to_numpy()
    return labels


def mean_and_sd(values: np.ndarray) -> tuple[float, float]:
    """Of the values that are present. A constant gets an sd of exactly 0, which summing need not give."""
    present = values[~np.isnan(values)] if values.dtype.kind == "f" else values
    if not len(present):
        return 0.0, 0.0
    if present.min() == present.max():
        return float(present[0]), 0.0
    present = present.astype(np.float64, copy=False)
    return float(present.mean()), float(present.std())


def by_client(values: np.ndarray, clients: pd.Categorical) -> dict[str, tuple[float, float]]:
    return {clients[rows[0]]: mean_and_sd(values[rows]) for rows in rows_by_group(clients.codes)}


def moments(times: np.ndarray, runs: Sequence[np.ndarray]) -> np.ndarray:
    """For each row, how many earlier times its series has."""
    counts = np.empty(len(times), np.int64)
    for rows in runs:
        counts[rows] = np.cumsum(np.diff(times[rows], prepend=times[rows[0]]) != 0)
    return counts


def history(
    target: str, values: np.ndarray, timeline: Timeline, lags: int, rolling_mean: int = 0
) -> dict[str, np.ndarray]:
    """y[t−1] … y[t−lags], and the mean of y[t−rolling_mean] … y[t−1]. Rows that share a time count as their mean."""
    if not lags and not rolling_mean:
        return {}
    rolling, moment = f"{target}[mean of last {rolling_mean}]", moments(timeline.times, timeline.runs)
    back = {f"{target}[t-{lag}]": lag for lag in range(1, lags + 1)} | ({rolling: 1} if rolling_mean else {})
    columns = {name: np.empty(len(values)) for name in back}
    for rows in timeline.runs:
        now, present = moment[rows], ~np.isnan(values[rows])
        with np.errstate(invalid="ignore"):
            means = np.bincount(now, np.where(present, values[rows], 0)) / np.bincount(now, present)
        for name, lag in back.items():
            past = pd.Series(means).rolling(rolling_mean, min_periods=1).mean().to_numpy() if name == rolling else means
            columns[name][rows] = np.where(now >= lag, past[np.maximum(now - lag, 0)], np.nan)
    return columns
