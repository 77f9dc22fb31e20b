"""Client selection. The Power-of-Choice family is from Cho, Wang and Joshi (2022)."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator

from fedjax_sim._errors import InputError
from fedjax_sim._options import Count, Fraction, checked

Selector = Callable[..., Any]
Probe = Callable[..., np.ndarray]


def everyone(sizes: np.ndarray) -> np.ndarray:
    """Every client, every round."""
    return np.arange(len(sizes))


@checked
def uniform(rng: Generator, sizes: np.ndarray, *, fraction: Fraction = 0.5) -> np.ndarray:
    """A fraction of the clients, uniformly and without replacement."""
    return rng.choice(len(sizes), _cohort_size(fraction, sizes), replace=False)


@checked
def by_size(rng: Generator, sizes: np.ndarray, *, fraction: Fraction = 0.7) -> np.ndarray:
    """A fraction of the clients, drawn in proportion to their size without replacement."""
    return _draw_by_size(rng, sizes, _cohort_size(fraction, sizes))


@checked
def pow_d(
    rng: Generator, sizes: np.ndarray, probe: Probe, *, fraction: Fraction = 0.5, d: Count | None = None
) -> np.ndarray:
    """Of d candidates drawn by size, those on whose data the global model has the highest loss."""
    return _highest_losses(rng, sizes, probe, fraction, d)


@checked
def cpow_d(
    rng: Generator, sizes: np.ndarray, probe: Probe, *, fraction: Fraction = 0.5, d: Count | None = None
) -> np.ndarray:
    """As pow_d, with each loss estimated on one mini-batch."""
    return _highest_losses(rng, sizes, lambda ids: probe(ids, one_batch=True), fraction, d)


@checked
def rpow_d(
    rng: Generator, sizes: np.ndarray, last_loss: np.ndarray, *, fraction: Fraction = 0.5, d: Count | None = None
) -> np.ndarray:
    """As pow_d, with each client's training loss from the last round that it took part in."""
    return _highest_losses(rng, sizes, lambda ids: last_loss[ids], fraction, d)


def _cohort_size(fraction: float, sizes: np.ndarray) -> int:
    return max(math.ceil(fraction * len(sizes) - 1e-9), 1)  # 0.1 * 30 is just over 3


def _draw_by_size(rng: Generator, sizes: np.ndarray, count: int) -> np.ndarray:
    return rng.choice(len(sizes), count, replace=False, p=sizes / sizes.sum())


def _highest_losses(rng: Generator, sizes: np.ndarray, loss_of: Probe, fraction: float, d: int | None) -> np.ndarray:
    m = _cohort_size(fraction, sizes)
    d = d or min(max(m + 1, _cohort_size(0.6, sizes)), len(sizes))  # with only m candidates, no loss would count
    if not m <= d <= len(sizes):
        raise InputError(
            f"d is {d}, but must lie between the cohort's size ({m}) and the clients' number ({len(sizes)})"
        )
    candidates = rng.permutation(_draw_by_size(rng, sizes, d))  # shuffled, so that ties fall at random
    return candidates[np.argsort(-loss_of(candidates), kind="stable")[:m]]


SELECTORS: dict[str, Selector] = {"all": everyone} | {f.__name__: f for f in (uniform, by_size, pow_d, cpow_d, rpow_d)}
