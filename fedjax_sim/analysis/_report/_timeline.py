"""The start of each method's first trial, as a bar for each job in the colour of its fate."""

import heapq
import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.ticker import MaxNLocator

from fedjax_sim._random import generator
from fedjax_sim.analysis._report._canvas import Plot, add_legend, label_axes, panels
from fedjax_sim.analysis._report._table import describe
from fedjax_sim.analysis._study import Study
from fedjax_sim.analysis._style import PALETTE
from fedjax_sim.runs.records import RunRecord

_BLUE, _RED, _GREEN, _PINK, _ORANGE, _SKY = PALETTE[:6]
_COLOURS = {"accepted": _BLUE, "partial": _SKY, "lost": "#222222", "late": _RED, "surplus": _ORANGE, "stale": _PINK}
_OTHER = _GREEN  # a fate of a user's own protocol
# More than this of each could not be told apart.
_PANELS = 8
_ROWS = 30
_BARS_IN_A_ROW = 20
_ROUND_MARKS = 20


def timeline_plot(study: Study) -> Plot | None:
    keys = [*study.settings, study.method]
    runs, more = _first_trials(study, keys)
    if not runs:
        return None
    samples = [_sample(run.jobs) for run in runs.values()]
    until = min(max(map(_last_end, samples)), max(_crowded_from(samples), *map(_first_round_end, runs.values())))
    by_client = all(jobs["client"].max() < _ROWS for jobs in samples)
    fig, axes = panels([describe(keys, labels) for labels in runs], across=2, height=1.9, sharex=True)
    fates: set[str] = set()
    for ax, run, jobs in zip(axes, runs.values(), samples, strict=True):
        shown = jobs[jobs["start"] < until].sort_values("start", kind="stable")
        _draw(ax, shown, shown["client"].to_numpy() if by_client else _lanes(shown))
        if len(ends := run.history["clock"][run.history["clock"].between(0, until, "right")]) <= _ROUND_MARKS:
            ax.vlines(ends, 0, 1, transform=ax.get_xaxis_transform(), color="#777777", linewidth=0.5, zorder=3)
        fates.update(shown["fate"])
    axes[0].set_xlim(min(jobs["start"].min() for jobs in samples), until)
    label_axes(fig, axes, "Simulated time (s)", "Client" if by_client else "Concurrent jobs")
    order = [*(fate for fate in _COLOURS if fate in fates), *sorted(fates - _COLOURS.keys())]
    add_legend(fig, {fate: {"color": _COLOURS.get(fate, _OTHER), "lw": 6, "solid_capstyle": "butt"} for fate in order})

    caption = "Jobs by their fate, each from the start of its download to the end of its upload"
    caption += ", in the first trial." if "seed" in study.runs else "."
    caption += " Grey lines end rounds, where those are few."
    if until < max(map(_last_end, samples)):
        caption += " Only the start of the run is shown; jobs.csv has every job."
    if any(len(jobs) < len(run.jobs) for run, jobs in zip(runs.values(), samples, strict=True)):
        caption += f" Where more than {_ROWS} jobs run at once, a sample of the clients is shown."
    if more:
        caption += f" The first {_PANELS} combinations are shown; a report on one run's folder shows that run."
    return Plot("timeline", caption, fig)


def _first_trials(study: Study, keys: list[str]) -> tuple[dict[tuple[str, ...], RunRecord], bool]:
    """The runs to draw, and whether there would be more."""
    runs: dict[tuple[str, ...], RunRecord] = {}
    for labels, positions in study.groups(keys).items():
        started = (run for at in positions if (run := study.records[at]) and len(run.history) > 1)
        if (run := next(started, None)) and len(run.jobs):
            if len(runs) == _PANELS:
                return runs, True
            runs[labels] = run
    return runs, False


def _sample(jobs: pd.DataFrame) -> pd.DataFrame:
    """The jobs of a random sample of the clients, so small that about `_ROWS` of its jobs run at once."""
    start, end = np.sort(jobs["start"]), np.sort(jobs["end"])
    at_once = (np.arange(1, len(jobs) + 1) - np.searchsorted(end, start, "right")).max()
    clients = generator(0, "timeline").permutation(np.unique(jobs["client"]))
    return jobs[jobs["client"].isin(clients[: math.ceil(len(clients) * _ROWS / max(at_once, _ROWS))])]


def _crowded_from(samples: list[pd.DataFrame]) -> float:
    """The time by which the panel with the shortest jobs has as many in a row as can be seen."""
    return min(jobs["start"].min() + _BARS_IN_A_ROW * (jobs["end"] - jobs["start"]).median() for jobs in samples)


def _last_end(jobs: pd.DataFrame) -> float:
    return float(jobs["end"].max())


def _first_round_end(run: RunRecord) -> float:
    return float(run.history["clock"].iloc[1])


def _lanes(jobs: pd.DataFrame) -> np.ndarray:
    """For jobs in order of their start, the lowest row, from 1, that is free at the time."""
    busy: list[tuple[float, int]] = []
    free: list[int] = []
    lanes = []
    for start, end in zip(jobs["start"], jobs["end"], strict=True):
        while busy and busy[0][0] <= start:
            heapq.heappush(free, heapq.heappop(busy)[1])
        lanes.append(heapq.heappop(free) if free else len(busy) + 1)
        heapq.heappush(busy, (end, lanes[-1]))
    return np.array(lanes)


def _draw(ax: Axes, jobs: pd.DataFrame, rows: np.ndarray) -> None:
    x = jobs[["start", "start", "end", "end"]].to_numpy(float)
    y = rows[:, None] + np.array([-0.4, 0.4, 0.4, -0.4])
    colours = [_COLOURS.get(fate, _OTHER) for fate in jobs["fate"]]
    # A white edge parts one job from the next. Among very many it would hide them.
    edge = 0.4 if len(jobs) < 100 * len(set(rows)) else 0
    ax.add_collection(PolyCollection(list(np.dstack([x, y])), facecolors=colours, edgecolors="white", linewidths=edge))
    ax.set_ylim(min(rows, default=0) - 0.6, max(rows, default=0) + 0.6)
    ax.yaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    ax.tick_params(labelleft=True)
