"""Noise that partly cancels over rounds: McMahan, Xu and Zhang (2024), buffered linear Toeplitz (BLT) mechanisms."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from fedjax_sim._errors import InputError


@dataclass(frozen=True)
class Buffers:
    """The coefficients c₀ = 1 and c_j = Σ_i scales_i · decays_i^(j − 1), by which the noise is undone."""

    decays: tuple[float, ...]
    scales: tuple[float, ...]

    def __post_init__(self) -> None:
        if len(self.decays) != len(self.scales):
            raise InputError("privacy.decays and privacy.scales need one number each for every buffer")
        if not all(0 <= number <= 1 for number in (*self.decays, *self.scales, sum(self.scales))):
            raise InputError(
                "privacy.decays and privacy.scales must lie between 0 and 1, and the scales add up to at most 1: the "
                "sensitivity is known only for coefficients that never rise and are never negative"
            )

    def correlate(self, fresh: np.ndarray, buffers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """This round's noise from (P,) independent draws, and the next (buffers, P) state."""
        noise = fresh - np.asarray(self.scales, fresh.dtype) @ buffers
        return noise, np.asarray(self.decays, fresh.dtype)[:, None] * buffers + noise

    def sensitivities(self, rounds: int, gap: int) -> np.ndarray:
        """Of the first 1, 2, ... rounds, to a client whose turns are at least `gap` rounds apart."""
        padded = -(-rounds // gap) * gap
        coefficients = np.r_[1, np.power.outer(self.decays, np.arange(padded - 1)).T @ self.scales]
        earliest_turns = coefficients.reshape(-1, gap).cumsum(axis=0).ravel()[:rounds]  # which are the worst
        return np.sqrt(np.cumsum(earliest_turns**2))

    def error(self, rounds: int, gap: int) -> float:
        """The root mean square, over rounds, of the noise that has added up in the model at a multiplier of 1."""
        from scipy.signal import lfilter

        # The coefficients are the impulse response of above / below, so the noise is that of below / above.
        above, below = np.ones(1), np.ones(1)
        for decay, scale in zip(self.decays, self.scales, strict=True):
            above = np.convolve(above, [1, -decay]) + np.convolve(below, [0, scale])
            below = np.convolve(below, [1, -decay])
        added_up = lfilter(below, above, np.ones(rounds))
        return self.sensitivities(rounds, gap)[-1] * math.sqrt(np.cumsum(added_up**2).mean())


@functools.lru_cache(maxsize=64)
def fitted(count: int, rounds: int, gap: int) -> Buffers:
    """Those with the least `error` that the search finds. A poor fit costs accuracy, and never privacy."""
    from scipy.optimize import minimize
    from scipy.special import expit, softmax

    def buffers_at(point: np.ndarray) -> Buffers:
        return Buffers(tuple(expit(point[:count]).tolist()), tuple(softmax(np.r_[0, point[count:]])[1:].tolist()))

    start = np.r_[np.linspace(math.log(gap + 1), 0, count), np.full(count, -math.log(count))]
    best = minimize(lambda point: math.log(buffers_at(point).error(rounds, gap)), start, bounds=[(-15, 15)] * 2 * count)
    return buffers_at(best.x)
