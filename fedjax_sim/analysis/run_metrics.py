"""The metrics of one run. Round 0, the untrained model, and rounds that were not evaluated enter none of them."""

import math

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fedjax_sim import _scores
from fedjax_sim._errors import InputError, unknown
from fedjax_sim._options import Fraction, NonNegative, checked
from fedjax_sim.analysis.scores import History, score_in
from fedjax_sim.runs.records import Numbers

FAIRNESS = ("mean", "weighted_mean", "sd", "worst", "worst_tenth", "best_tenth", "jain")

# 0.72 has reached 0.9 × 0.8, and five rounds of 0.1 MB fit in 0.5 MB, however the last bit was rounded.
_ROUNDING = 1e-12
# No run of the five studies ends at more than 5 times its first loss, or passes 12 times on the way.
_EXPLOSION = 10_000


def final_score(history: History, metric: str | None = None) -> float:
    """The score in the last evaluated round. `metric` is a column, by default the main score."""
    return last(evaluated(history, metric)[1])


def best_score(history: History, metric: str | None = None, *, higher_is_better: bool | None = None) -> float:
    """The best score of any round. It is chosen on test data, and so is optimistic."""
    _, scores = evaluated(history, metric)
    sign = score_in(history, metric, higher_is_better).sign
    return float(sign * np.max(sign * scores)) if len(scores) else math.nan


@checked
def rounds_to_accuracy(
    history: History,
    metric: str | None = None,
    *,
    fraction: Fraction = 0.9,
    best: float | None = None,
    higher_is_better: bool | None = None,
) -> int | None:
    """The first round that reaches `fraction` of `best`, or None if no round does.

    `best` is by default the run's own best score. For an error such as NMAE the target is `best / fraction`.
    """
    best = best_score(history, metric, higher_is_better=higher_is_better) if best is None else best
    target = target_from(best, score_in(history, metric, higher_is_better).sign, fraction)
    reached = cost_to_reach(history, target, metric, cost="round", higher_is_better=higher_is_better)
    return None if reached is None else int(reached)


def cost_to_reach(
    history: History,
    target: float,
    metric: str | None = None,
    *,
    cost: str = "mb",
    higher_is_better: bool | None = None,
) -> float | None:
    """The least cumulative `cost` at which the score is `target` or better, or None.

    `cost` is a column: `mb`, `mb_up`, `mb_down`, `seconds`, `clock` or `round`.
    """
    costs, scores = evaluated(history, metric, cost)
    reached = score_in(history, metric, higher_is_better).sign * (scores - target) >= -_ROUNDING * abs(target)
    return float(costs[reached][0]) if reached.any() else None


def time_to_accuracy(
    history: History, target: float, metric: str | None = None, *, higher_is_better: bool | None = None
) -> float | None:
    """The simulated seconds at the first evaluated model whose score is `target` or better, or None if none's is."""
    if "clock" not in history:
        raise InputError("time_to_accuracy: this history has no clock. A run keeps one if it has a devices section")
    return cost_to_reach(history, target, metric, cost="clock", higher_is_better=higher_is_better)


@checked
def score_within_budget(
    history: History,
    metric: str | None = None,
    *,
    mb: NonNegative | None = None,
    seconds: NonNegative | None = None,
    clock: NonNegative | None = None,
) -> float:
    """The score in the last evaluated round that fits the budgets given; NaN if none does.

    `seconds` are those that training really took, and `clock` is in simulated seconds.
    """
    given = {"mb": mb, "seconds": seconds, "clock": clock}
    budgets = {cost: budget for cost, budget in given.items() if budget is not None}
    if not budgets:
        raise InputError("score_within_budget: give a budget, as mb, seconds or clock")
    fits = np.all([affordable(evaluated(history, metric, cost)[0], budget) for cost, budget in budgets.items()], axis=0)
    return last(evaluated(history, metric)[1][fits])


def convergence_auc(history: History, metric: str | None = None) -> float:
    """The area under the learning curve, by trapezoids over the evaluated rounds, divided by their span."""
    rounds, scores = evaluated(history, metric)
    if len(scores) < 2:
        return final_score(history, metric)
    return float(np.trapezoid(scores, rounds) / (rounds[-1] - rounds[0]))


def fluctuation(history: History, metric: str | None = None) -> float:
    """The sample standard deviation of the score's change from one evaluation to the next; NaN below three."""
    _, scores = evaluated(history, metric)
    return float(np.std(np.diff(scores), ddof=1)) if len(scores) > 2 else math.nan


def fairness(scores: ArrayLike, sizes: ArrayLike, *, higher_is_better: bool = True) -> dict[str, float]:
    """How evenly a model serves its clients, from their scores (K,) and sizes (K,). A NaN score is left out.

    The keys are `mean`, `weighted_mean` (by size), `sd` (of the population), `worst`, `worst_tenth` and `best_tenth`
    (means over ⌈K/10⌉ clients) and `jain` (Jain's index: 1 when all are equal, 1/K when one client has everything).
    """
    values, weights = _paired_vectors("fairness", scores=scores, sizes=sizes)
    scored = np.isfinite(values)
    values, weights = values[scored], weights[scored]
    if not len(values):
        return dict.fromkeys(FAIRNESS, math.nan)
    if not ((weights >= 0).all() and weights.sum() > 0):
        raise InputError("fairness: sizes must be non-negative, and not all zero")
    worst_first = np.sort(values)[:: 1 if higher_is_better else -1]
    tenth = math.ceil(len(values) / 10)
    measures = (
        values.mean(),
        np.average(values, weights=weights),
        values.std(),
        worst_first[0],
        worst_first[:tenth].mean(),
        worst_first[-tenth:].mean(),
        values.mean() ** 2 / np.mean(values**2) if values.any() else math.nan,
    )
    return dict(zip(FAIRNESS, map(float, measures), strict=True))


def nmae(targets: ArrayLike, predictions: ArrayLike) -> float:
    """The mean absolute error over the mean target, in percent; NaN unless that mean is positive."""
    y, predicted = _paired_vectors("nmae", targets=targets, predictions=predictions)
    return _scores.nmae(predicted, y) if len(y) else math.nan


def exploded_since(history: pd.DataFrame) -> int | None:
    """The round from which the loss has stayed out of all proportion to the untrained model's, if it ends so."""
    scored = history.dropna(subset="loss")
    if scored.empty:
        return None
    sane = scored["loss"].abs().to_numpy() <= _EXPLOSION * max(abs(scored["loss"].iloc[0]), 1)
    return None if sane[-1] else int(scored["round"].iloc[np.flatnonzero(sane)[-1] + 1])


def affordable(costs: np.ndarray, budget: float) -> np.ndarray:
    return costs <= budget * (1 + _ROUNDING)


def last(scores: np.ndarray) -> float:
    return float(scores[-1]) if len(scores) else math.nan


def target_from(best: float, sign: int, fraction: float = 0.9) -> float:
    """The score that counts as `fraction` of `best`: a little worse than it, whichever way is better."""
    return best * fraction if sign * best >= 0 else best / fraction


def evaluated(history: History, metric: str | None, along: str = "round") -> tuple[np.ndarray, np.ndarray]:
    """The column `along` and the score, in the trained rounds that have a score."""
    rounds, scores = column(history, "round"), column(history, metric or _scores.main_score(history))
    keep = (rounds > 0) & np.isfinite(scores)
    return (rounds if along == "round" else column(history, along))[keep], scores[keep]


def column(table: History, name: str) -> np.ndarray:
    if name not in table:
        raise unknown("column", name, table.keys())
    try:
        return table[name] if isinstance(table, Numbers) else table[name].to_numpy(float)
    except (TypeError, ValueError):
        raise InputError(f"column {name!r} does not hold numbers") from None


def _paired_vectors(where: str, **vectors: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    first, second = (np.asarray(vector, float).ravel() for vector in vectors.values())
    if len(first) != len(second):
        raise InputError(f"{where}: {' and '.join(vectors)} differ in length ({len(first)} and {len(second)})")
    return first, second
