"""What runs spend to reach a target: one that is given, or one that their rivals set."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from fedjax_sim._errors import InputError
from fedjax_sim._scores import main_score
from fedjax_sim.analysis import run_metrics as metrics
from fedjax_sim.analysis._statistics import positions_by
from fedjax_sim.analysis.likeness import scored_alike
from fedjax_sim.analysis.scores import TARGET, TIME, Score, score_named
from fedjax_sim.analysis.sweep_axes import setting_of
from fedjax_sim.runs.records import Numbers, RunRecord

Histories = Sequence[Numbers | None]


def finished_history(run: RunRecord | None, metric: str) -> Numbers | None:
    return run.numbers if run and run.summary.get("status") == "done" and metric in run.numbers else None


def has_clock(run: RunRecord | None) -> bool:
    return run is not None and "clock" in run.numbers


def stated_target(run: RunRecord) -> float | None:
    return setting_of(run.config, "evaluation", "target")


def shared_targets(table: pd.DataFrame, histories: Histories, keys: list[str], score: Score) -> np.ndarray:
    """For each run, 90 % of the best score of any federated run that has the same `keys` and rows."""
    way = score.higher_is_better
    best = [
        math.nan if one is None else metrics.best_score(one, score.column, higher_is_better=way) for one in histories
    ]
    signed = score.sign * np.array(best)
    competes = np.isfinite(signed) & ~table["centralised"].to_numpy(bool)
    targets = np.full(len(table), math.nan)
    alike = table.assign(conditions=scored_alike(table, score.column))
    for runs in positions_by(alike, [*keys, "conditions"]).values():
        if competes[runs].any():
            targets[runs] = metrics.target_from(score.sign * signed[runs][competes[runs]].max(), score.sign)
    return targets


def cost_to_shared_target(
    table: pd.DataFrame, histories: Histories, keys: list[str], score: Score, cost: str
) -> np.ndarray:
    """What each run spent to reach its `shared_targets`, and NaN if it did not."""
    costs = [
        None
        if history is None
        else metrics.cost_to_reach(history, target, score.column, cost=cost, higher_is_better=score.higher_is_better)
        for history, target in zip(histories, shared_targets(table, histories, keys, score), strict=True)
    ]
    return np.array(costs, float)


def with_times(
    table: pd.DataFrame, records: Sequence[RunRecord | None], keys: list[str], target: float | None
) -> pd.DataFrame:
    """`table` with the target of each finished run that has a clock, and its simulated time to that target.

    The target is `target`, or else the one in the run's config, or else the shared one of the runs with equal `keys`.
    """
    scores = [main_score(run.numbers) if run and has_clock(run) else None for run in records]
    for name in {main_score(run.numbers) for run in records if run and len(run.history)}:
        if target is not None and score_named(name).scale == 100 and not 0 <= target <= 1:
            raise InputError(f"target: {name} runs from 0 to 1, as in 0.8 for 80% (got {target:g})")
    if not any(scores):
        return table
    targets, times = np.full((2, len(table)), math.nan)
    for name in filter(None, dict.fromkeys(scores)):
        score = score_named(name)
        histories = [finished_history(run, name) for run in records]
        for at, shared in enumerate(shared_targets(table, histories, keys, score)):
            if scores[at] == name and histories[at] is not None and (run := records[at]):
                targets[at] = next(each for each in (target, stated_target(run), shared) if each is not None)
                times[at] = metrics.time_to_accuracy(run.numbers, targets[at])
    return table.assign(**{TIME: times, TARGET: targets})
