"""Choosing each method's grid point by its validation score. The test score never takes part in the choice."""

from typing import Any, NamedTuple

import pandas as pd

from fedjax_sim._scores import main_score
from fedjax_sim.analysis._statistics import leaders, positions_by, summarise
from fedjax_sim.analysis.scores import score_named


class Choice(NamedTuple):
    """The outcome of one grid search."""

    labels: tuple[Any, ...]
    point: dict[str, Any]
    runs: list[int]
    """The positions, in the results, of the chosen point's trials."""
    won: bool
    """False if no point finished all its trials. `point` is then the one that came nearest."""
    edges: list[str]
    """The keys whose winning value is the least or the greatest that was tried."""
    points: int
    unstable: int
    """How many points had a trial that diverged or failed."""
    provisional: bool
    """Whether some of the grid has yet to run."""


def choose(results: pd.DataFrame, axes: list[str], tuned: list[str]) -> list[Choice]:
    """One choice for each combination of `axes`, among the values that the keys in `tuned` take in it."""
    return [_choice(labels, runs, results.iloc[runs], tuned) for labels, runs in positions_by(results, axes).items()]


def _choice(labels: tuple[Any, ...], runs: list[int], grid: pd.DataFrame, tuned: list[str]) -> Choice:
    keys = [key for key in tuned if grid[key].notna().any()]
    points = positions_by(grid, keys)
    known = grid.dropna(axis=1, how="all")
    metric = main_score(known, "val_")
    summary = summarise(grid if metric in known else grid.assign(**{metric: float("nan")}), keys, metric)
    best = leaders(summary, score_named(metric).sign)
    values, trials = list(points.items())[best[0] if best else int(summary["trials"].argmax())]
    point = dict(zip(keys, values, strict=True))
    return Choice(
        labels,
        point,
        runs=[runs[trial] for trial in trials],
        won=bool(best),
        edges=[key for key in keys if best and _at_edge(point[key], grid[key].dropna().unique().tolist())],
        points=len(points),
        unstable=int((summary["diverged"] + summary["failed"] > 0).sum()),
        provisional=bool(summary["unfinished"].any()),
    )


def _at_edge(value: Any, tried: list[Any]) -> bool:
    numbers = [other for other in tried if isinstance(other, int | float) and not isinstance(other, bool)]
    return len(numbers) > 1 and value in (min(numbers), max(numbers))
