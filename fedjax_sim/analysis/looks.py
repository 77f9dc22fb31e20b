"""Testing a claim on more and more seeds, with intervals that all hold together however long one goes on.

Look j uses the first 5·2^(j−1) differences, and spends the share 2^(−j) of the error rate. The shares add up to 1.
"""

import functools
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

ERROR_RATE = 0.05
FIRST_LOOK = 5
HOLDS, RULED_OUT, UNRESOLVED = "holds", "ruled out", "unresolved"

_MOST_LOOKS = 18  # 655,360 seeds, past which an estimate would be of no use


class Hypothesis(NamedTuple):
    """That the mean difference is above `margin`, for `beats`, or within `margin` of zero, for `matches`.

    Attributes:
        comparisons: how many hypotheses share the error rate.
    """

    kind: Literal["beats", "matches"]
    margin: float = 0.0
    comparisons: int = 1


class Look(NamedTuple):
    """What some differences show.

    Attributes:
        seeds_needed: for `unresolved`, the first later look at which this mean and spread would decide, if any would.
    """

    seeds: int
    difference: float
    low: float
    high: float
    verdict: str
    seeds_needed: int | None = None


def seeds_at(look: int) -> int:
    return FIRST_LOOK * 2 ** (look - 1)


def look_sizes(max_seeds: int) -> list[int]:
    """5, 10, 20 and so on, as far as `max_seeds`."""
    return [seeds_at(look) for look in range(1, (max_seeds // FIRST_LOOK).bit_length() + 1)]


@functools.cache
def quantile(look: int, comparisons: int) -> float:
    from scipy.special import stdtrit

    return float(-stdtrit(seeds_at(look) - 1, ERROR_RATE * 2.0**-look / (2 * comparisons)))


def decide(hypothesis: Hypothesis, differences: Sequence[float] | np.ndarray, rounding: float = 1e-12) -> Look:
    """The first look that gives a verdict, or else the last one that there are enough differences for.

    Args:
        differences: at least five, by seed, such that a positive one favours the method that the claim is about.
        rounding: numbers that differ by no more than this are equal.
    """
    for look, seeds in enumerate(look_sizes(len(differences)), 1):
        seen = np.asarray(differences[:seeds], float)
        mean, sd = float(seen.mean()), float(seen.std(ddof=1))
        sd = 0.0 if sd <= rounding else sd
        if (verdict := _verdict(hypothesis, look, mean, sd, rounding)) != UNRESOLVED:
            return Look(seeds, mean, *_interval(hypothesis, look, mean, sd), verdict)
    later = range(look + 1, _MOST_LOOKS + 1)
    decisive = (seeds_at(each) for each in later if _verdict(hypothesis, each, mean, sd, rounding) != UNRESOLVED)
    return Look(seeds, mean, *_interval(hypothesis, look, mean, sd), UNRESOLVED, next(decisive, None))


def missed_rate(seeds: int) -> float:
    """A failure that strikes at this rate spares all of so many seeds one time in twenty."""
    return 1 - ERROR_RATE ** (1 / seeds)


def _interval(hypothesis: Hypothesis, look: int, mean: float, sd: float) -> tuple[float, float]:
    half = quantile(look, hypothesis.comparisons) * sd / math.sqrt(seeds_at(look))
    return mean - half, mean + half


def _verdict(hypothesis: Hypothesis, look: int, mean: float, sd: float, rounding: float) -> str:
    margin, beats = hypothesis.margin, hypothesis.kind == "beats"
    if not sd:
        if look == 1:  # a small test set can give five equal differences by chance
            return UNRESOLVED
        is_true = mean > margin + rounding if beats else abs(mean) < margin - rounding
        return HOLDS if is_true else RULED_OUT
    low, high = _interval(hypothesis, look, mean, sd)
    if beats:
        return HOLDS if low > margin else RULED_OUT if high < margin else UNRESOLVED
    if -margin < low and high < margin:
        return HOLDS
    return RULED_OUT if low > margin or high < -margin else UNRESOLVED
