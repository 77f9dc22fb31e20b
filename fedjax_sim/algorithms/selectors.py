"""Client selection. The Power-of-Choice family is from Cho, Wang and Joshi (2022)."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from fedjax_sim._errors import InputError
from fedjax_sim._options import Count, Fraction, checked


class StatefulSelector(NamedTuple):
    """A selector that keeps state across rounds. Any pair of such functions will do.

    Attributes:
        init: `(clients) -> state`, from their number.
        select: `(state, ...) -> (ids, state)`, which names its further arguments as any selector does.
    """

    init: Callable[[int], Any]
    select: Callable[..., tuple[Any, Any]]


Selector = Callable[..., Any] | StatefulSelector
Probe = Callable[..., np.ndarray]
On = np.ndarray | None  # (K,) marks the clients that are on; all of them, where a selector is called by hand


def everyone(sizes: np.ndarray, available: On = None) -> np.ndarray:
    """Every client, every round."""
    return np.flatnonzero(_of_those_on(sizes, available))


@checked
def uniform(
    rng: Generator,
    sizes: np.ndarray,
    available: On = None,
    over_selection: float | None = None,
    *,
    fraction: Fraction = 0.5,
) -> np.ndarray:
    """A fraction of the clients, uniformly and without replacement."""
    on = _of_those_on(sizes, available)
    return rng.choice(np.flatnonzero(on), cohort_size(fraction, on, over_selection), replace=False)


@checked
def poisson(rng: Generator, sizes: np.ndarray, *, fraction: Fraction = 0.1) -> np.ndarray:
    """Each client with the chance `fraction`, on its own, so that the cohort's size varies and may be 0."""
    return np.flatnonzero(rng.random(len(sizes)) < fraction)


@checked
def by_size(
    rng: Generator,
    sizes: np.ndarray,
    available: On = None,
    over_selection: float | None = None,
    *,
    fraction: Fraction = 0.7,
) -> np.ndarray:
    """A fraction of the clients, drawn in proportion to their size without replacement."""
    on = _of_those_on(sizes, available)
    return _draw_by_size(rng, on, cohort_size(fraction, on, over_selection))


@checked
def pow_d(
    rng: Generator,
    sizes: np.ndarray,
    probe: Probe,
    available: On = None,
    over_selection: float | None = None,
    *,
    fraction: Fraction = 0.5,
    d: Count | None = None,
) -> np.ndarray:
    """Of d candidates drawn by size, those on whose data the global model has the highest loss."""
    return _highest_losses(rng, _of_those_on(sizes, available), over_selection or 1, probe, fraction, d)


@checked
def cpow_d(
    rng: Generator,
    sizes: np.ndarray,
    probe: Probe,
    available: On = None,
    over_selection: float | None = None,
    *,
    fraction: Fraction = 0.5,
    d: Count | None = None,
) -> np.ndarray:
    """As pow_d, with each loss estimated on one mini-batch."""
    return pow_d(rng, sizes, partial(probe, one_batch=True), available, over_selection, fraction=fraction, d=d)


@checked
def rpow_d(
    rng: Generator,
    sizes: np.ndarray,
    last_loss: np.ndarray,
    available: On = None,
    over_selection: float | None = None,
    *,
    fraction: Fraction = 0.5,
    d: Count | None = None,
) -> np.ndarray:
    """As pow_d, with each client's training loss from the last round that it took part in."""
    return pow_d(rng, sizes, last_loss.take, available, over_selection, fraction=fraction, d=d)


def cohort_size(fraction: float, on: np.ndarray, over_selection: float | None) -> int:
    """That fraction of all the clients, times the over-selection, but no more than are on."""
    return min(_share_of(over_selection or 1, _share_of(fraction, len(on))), int(np.count_nonzero(on)))


def _of_those_on(sizes: np.ndarray, available: On) -> np.ndarray:
    """The sizes, with 0 for a client that is off."""
    return sizes if available is None else sizes * available


def _share_of(share: float, total: int) -> int:
    return max(math.ceil(share * total - 1e-9), 1)  # 0.1 * 30 is just over 3


def _draw_by_size(rng: Generator, sizes: np.ndarray, count: int) -> np.ndarray:
    return rng.choice(len(sizes), count, replace=False, p=sizes / sizes.sum())


def _highest_losses(
    rng: Generator, sizes: np.ndarray, over_selection: float, loss_of: Probe, fraction: float, d: int | None
) -> np.ndarray:
    m = _share_of(fraction, len(sizes))
    d = d or min(max(m + 1, _share_of(0.6, len(sizes))), len(sizes))  # with only m candidates, no loss would count
    if not m <= d <= len(sizes):
        raise InputError(
            f"d is {d}, but must lie between the cohort's size ({m}) and the clients' number ({len(sizes)})"
        )
    drawn = _draw_by_size(rng, sizes, min(_share_of(over_selection, d), int(np.count_nonzero(sizes))))
    candidates = rng.permutation(drawn)  # shuffled, so that ties fall at random
    return candidates[np.argsort(-loss_of(candidates), kind="stable")[: _share_of(over_selection, m)]]
