"""Taking turns in a fixed order, which limits how often a client takes part. Correlated noise needs that."""

from functools import partial

import numpy as np
from numpy.random import Generator

from fedjax_sim._options import Fraction, checked
from fedjax_sim.algorithms.selectors import StatefulSelector, cohort_size


def _no_order(clients: int) -> np.ndarray:
    return np.zeros(0, int)


def _next_in_turn(
    order: np.ndarray, rng: Generator, round: int, sizes: np.ndarray, *, fraction: float
) -> tuple[np.ndarray, np.ndarray]:
    order = order if len(order) else rng.permutation(len(sizes))
    cohort = cohort_size(fraction, np.ones(len(sizes), bool), None)
    return order.take((round - 1) * cohort + np.arange(cohort), mode="wrap"), order


@checked
def cyclic(*, fraction: Fraction = 0.1) -> StatefulSelector:
    """The next m clients of one fixed shuffle, so that a client's turns are at least ⌊K / m⌋ rounds apart."""
    return StatefulSelector(_no_order, partial(_next_in_turn, fraction=fraction))
