"""Lai, Zhu, Madhyastha and Chowdhury (2021). Oort: efficient federated learning via guided participant selection.

It follows the authors' code, with FedScale's defaults.
"""

from typing import Any

import numpy as np
from numpy.random import Generator

from fedjax_sim._options import Fraction, Probability, checked
from fedjax_sim.algorithms.selectors import StatefulSelector, cohort_size

Pacer = dict[str, Any]  # the `percentile` ρ, the clients `exploited` last round, and their recent mean `utilities`

_WINDOW = 20  # rounds


def scores(utility: np.ndarray, last_round: np.ndarray, speed: np.ndarray, round: int) -> np.ndarray:
    """Of the clients that have been explored: their clipped utility, plus a bonus for a long absence."""
    least = 0.999 * utility.min()
    scaled = (np.minimum(utility, _entry(utility, 0.9)) - least) / max(utility.max() - least, 1e-4)
    return (scaled + np.sqrt(0.1 * np.log(round) / last_round)) * speed


def speed_factor(job_seconds: np.ndarray, percentile: int) -> np.ndarray:
    """1 for a client that is as fast as the preferred round, and the square of the ratio for a slower one."""
    return np.minimum(1, _entry(job_seconds, percentile / 100) / job_seconds) ** 2


@checked
def oort(*, fraction: Fraction = 0.1, cutoff: Probability = 0.95) -> StatefulSelector:
    """Prefers clients whose loss is high and whose device is fast, and explores the rest (Lai et al. 2021)."""

    def init(clients: int) -> Pacer:
        return {"percentile": 30, "exploited": np.zeros(0, int), "utilities": np.zeros(0)}

    def select(
        pacer: Pacer,
        rng: Generator,
        round: int,
        sizes: np.ndarray,
        available: np.ndarray,
        over_selection: float,
        job_seconds: np.ndarray,
        last_round: np.ndarray,
        last_squared_loss: np.ndarray,
    ) -> tuple[np.ndarray, Pacer]:
        wanted = cohort_size(fraction, available, over_selection)
        utility = sizes * np.sqrt(np.nan_to_num(last_squared_loss, posinf=0).astype(np.float64))
        pacer = _paced(pacer, utility[pacer["exploited"]], round)
        speed = speed_factor(job_seconds, pacer["percentile"])
        explored, new = np.flatnonzero(available & (last_round > 0)), np.flatnonzero(available & (last_round == 0))

        exploration = max(0.9 * 0.98**round, 0.3) if len(new) else 0
        count, exploited = min(int(wanted * (1 - exploration) + 1e-9), len(explored)), explored[:0]
        if count:
            score = scores(utility[explored], last_round[explored], speed[explored], round)
            good = score >= (cutoff * np.sort(score)[-count - 1] if count < len(explored) else 0)
            exploited = _draw(rng, explored[good], score[good], count)
        new = rng.permutation(new)  # so that ties fall at random
        promising = new[np.argsort(-(sizes * speed)[new], kind="stable")[: 5 * (wanted - count)]]
        chosen = np.r_[exploited, _draw(rng, promising, (sizes * speed)[promising], wanted - count)]
        rest = np.setdiff1d(np.flatnonzero(available), chosen)
        return np.r_[chosen, rng.choice(rest, wanted - len(chosen), replace=False)], pacer | {"exploited": exploited}

    return StatefulSelector(init, select)


def _paced(pacer: Pacer, exploited: np.ndarray, round: int) -> Pacer:
    """Allow slower clients when the utility that is gathered has stalled, and fewer when it has jumped."""
    utilities = np.r_[pacer["utilities"], exploited.mean() if len(exploited) else 0][-2 * _WINDOW :]
    percentile: int = pacer["percentile"]
    if round >= 2 * _WINDOW and round % _WINDOW == 0:
        before, now = utilities[:-_WINDOW].sum(), utilities[-_WINDOW:].sum()
        percentile += 5 if abs(now - before) <= 0.1 * before else -5 if abs(now - before) >= 5 * before else 0
    return pacer | {"percentile": min(max(percentile, 5), 100), "utilities": utilities}


def _entry(values: np.ndarray, share: float) -> float:
    at = min(int(share * len(values) + 1e-9), len(values) - 1)
    return np.partition(values, at)[at]


def _draw(rng: Generator, clients: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """In proportion to `weights`, without replacement. Those of weight 0 are left for the uniform fill."""
    count = min(count, int(np.count_nonzero(weights)))
    return rng.choice(clients, count, replace=False, p=weights / weights.sum()) if count else clients[:0]
