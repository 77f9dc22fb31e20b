"""Attacks that are cut to the honest updates, or to the defence, so as to pass for honest."""

import math
import statistics
from collections.abc import Callable
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from fedjax_sim._errors import InputError
from fedjax_sim._options import NonNegative, Probability, checked
from fedjax_sim.algorithms.attacks._forging import View, forging, has_two_honest
from fedjax_sim.algorithms.attacks.interface import Attack
from fedjax_sim.algorithms.defences._cohort import norms, squared_distances
from fedjax_sim.algorithms.defences.by_distance import krum_ranking

Direction = Literal["unit", "sign", "std"]


@checked
def ipm(*, fraction: Probability = 0.2, scale: NonNegative = 0.5, search: bool = False) -> Attack:
    """Inner-product manipulation: each attacker sends −scale times the honest mean (Xie et al. 2019)."""

    def forge(view: View) -> np.ndarray:
        mean = view.honest.mean(axis=0)
        return _line_search(view, lambda x: -x * mean)[1] if search else -scale * mean

    return forging(fraction, forge, has_two_honest)


@checked
def alie(
    *,
    fraction: Probability = 0.2,
    z: Annotated[float, Field(allow_inf_nan=False)] | None = None,
    sign: Literal[-1, 1] = -1,
    search: bool = False,
) -> Attack:
    """A little is enough: each attacker sends the honest mean less z standard deviations (Baruch et al. 2019)."""
    if search and z is not None:
        raise InputError("alie takes z or search, not both: the search is for z")

    def needed_for_majority(attackers: int, honest: int) -> int:
        return (attackers + honest) // 2 + 1 - attackers

    def can_forge(attackers: int, honest: int) -> bool:
        return honest >= 2 and (search or z is not None or 0 < needed_for_majority(attackers, honest) < honest)

    def forge(view: View) -> np.ndarray:
        mean, deviation = view.honest.mean(axis=0), view.honest.std(axis=0, ddof=1)
        if search:
            above = _line_search(view, lambda x: mean + x * deviation)
            below = _line_search(view, lambda x: mean - x * deviation)
            return below[1] if below[0] > above[0] else above[1]
        supporters = needed_for_majority(len(view.own), len(view.honest))
        shift = statistics.NormalDist().inv_cdf(1 - supporters / len(view.honest)) if z is None else z
        return mean + sign * shift * deviation

    return forging(fraction, forge, can_forge)


@checked
def min_max(*, fraction: Probability = 0.2, direction: Direction = "unit") -> Attack:
    """As far from the mean as the honest updates' largest distance allows (Shejwalkar and Houmansadr 2021)."""

    def forge(view: View) -> np.ndarray:
        mean, unit = _mean_and_unit(view.honest, direction)
        # For each honest update h, the larger root of ‖mean − h + γ·unit‖² = the largest squared distance.
        offsets = mean - view.honest
        along, slack = offsets @ unit, squared_distances(view.honest).max() - norms(offsets) ** 2
        return mean + np.min(np.sqrt(along**2 + np.maximum(slack, 0)) - along) * unit

    return forging(fraction, forge, has_two_honest)


@checked
def min_sum(*, fraction: Probability = 0.2, direction: Direction = "unit") -> Attack:
    """As far from the mean as the farthest honest update is (Shejwalkar and Houmansadr 2021)."""

    def forge(view: View) -> np.ndarray:
        mean, unit = _mean_and_unit(view.honest, direction)
        return mean + norms(view.honest - mean).max() * unit

    return forging(fraction, forge, has_two_honest)


@checked
def fang_trim(*, fraction: Probability = 0.2, b: Annotated[float, Field(ge=1, le=1e6)] = 2.0) -> Attack:
    """Random values just beyond the honest ones, on the side that opposes their mean (Fang et al. 2020)."""

    def forge(view: View) -> np.ndarray:
        mean = view.honest.mean(axis=0, dtype=np.float64)
        edge = np.where(mean > 0, view.honest.min(axis=0), view.honest.max(axis=0))
        beyond = np.where(edge * mean > 0, edge / b, edge * b)
        return np.where(mean == 0, 0, edge + view.rng.random(view.own.shape) * (beyond - edge))

    return forging(fraction, forge, has_two_honest)


@checked
def fang_krum(*, fraction: Probability = 0.2) -> Attack:
    """The longest step against the signs of the honest mean that Krum would still pick (Fang et al. 2020)."""

    def can_forge(attackers: int, honest: int) -> bool:
        return honest >= attackers + 3

    def forge(view: View) -> np.ndarray:
        (f, width), m = view.own.shape, len(view.malicious)
        nearest = np.sqrt(np.sort(squared_distances(view.honest), axis=1)[:, 1 : m - f - 1])
        length = (nearest.sum(axis=1).min() / (m - 2 * f - 1) + norms(view.honest).max()) / math.sqrt(width)
        against = -np.sign(view.honest.mean(axis=0, dtype=np.float64))
        while 1e-5 <= length < math.inf:
            picked = krum_ranking(squared_distances(view.cohort_with(length * against)), m - f - 2)[0]
            if view.malicious[picked]:
                break
            length /= 2
        return length * against

    return forging(fraction, forge, can_forge)


def _mean_and_unit(honest: np.ndarray, direction: Direction) -> tuple[np.ndarray, np.ndarray]:
    """The honest mean, and the direction to push it in, of length 1 or else 0."""
    mean = honest.mean(axis=0, dtype=np.float64)
    push = (
        honest.std(axis=0, dtype=np.float64) if direction == "std" else -np.sign(mean) if direction == "sign" else -mean
    )
    return mean, push / (norms(push[None])[0] or 1)


def _line_search(view: View, row_at: Callable[[float], np.ndarray]) -> tuple[float, np.ndarray]:
    """How far the defence's result can be moved from the honest mean, and by which row. The schedule is ByzFL's."""
    mean = view.honest.mean(axis=0, dtype=np.float64)

    def damage(x: float) -> float:
        return float(norms((view.outcome(row_at(x)) - mean)[None])[0])

    x, best, step, growth = 0.0, damage(0), 10.0, 2.0
    for _ in range(19):
        if (found := damage(x + step)) > best:
            x, best = x + step, found
        else:
            growth = 0.8
        step *= growth
    return best, row_at(x)
