"""Andrew et al. (2023). One-shot empirical privacy estimation for federated learning."""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fedjax_sim import _random
from fedjax_sim._errors import InputError
from fedjax_sim._options import checked
from fedjax_sim.privacy.accounting import Delta, gaussian_epsilon

_LEAST_VALUES = 1000  # in the model, for the score of an unseen canary to be Gaussian
_KEPT_BYTES = 256 << 20


class Audit(NamedTuple):
    """What one observer of the final model can tell. Neither figure is a guarantee.

    Attributes:
        canaries: their number.
        mean_score: it is 0, give or take one over the root of that number, if they have left no trace.
        estimate: the ε of a Gaussian mechanism whose scores have that mean.
        lower_bound: the ε that the best threshold on the scores shows, at a nominal confidence of 95 %.
    """

    canaries: int
    mean_score: float
    estimate: float
    lower_bound: float


class Canaries:
    """Made-up clients. Each always sends `direction(its number)`, a (P,) unit vector that follows from the seed."""

    def __init__(self, count: int, values: int, seed: int) -> None:
        if values < _LEAST_VALUES:
            raise InputError(
                f"privacy.audit needs a model that shares at least {_LEAST_VALUES:,} values, and this one has {values}"
            )
        self.count, self._values = count, values
        self.direction = functools.lru_cache(_KEPT_BYTES // (4 * values))(functools.partial(_direction, values, seed))

    def scores(self, change: np.ndarray) -> np.ndarray:
        """Each canary's cosine with the model's (P,) change, scaled to be N(0, 1) for one that never took part."""
        along = np.array([self.direction(number) @ change for number in range(self.count)], np.float64)
        return math.sqrt(self._values) * along / (np.linalg.norm(change) or 1)


@checked
def audit(scores: ArrayLike, /, *, delta: Delta = 1e-5, fit_spread: bool = False) -> Audit:
    """From the scores of canaries that took part, where one that did not would score N(0, 1)."""
    from scipy import stats

    ordered = np.sort(np.asarray(scores, np.float64), axis=None)
    if len(ordered) < 2 or not np.isfinite(ordered).all():
        raise InputError("an audit needs at least two scores, and all of them finite")
    below, mean = np.arange(len(ordered)), float(ordered.mean())
    missed = stats.beta.ppf(0.95, below + 0.5, len(ordered) - below + 0.5)
    log_false_alarm = stats.norm.logsf(ordered)
    with np.errstate(invalid="ignore", divide="ignore"):  # a threshold that shows nothing gives NaN
        shown = np.log(1 - delta - missed) - log_false_alarm, np.log((1 - delta - np.exp(log_false_alarm)) / missed)
    estimate = _between_gaussians(mean, ordered.std(), delta) if fit_spread else gaussian_epsilon(mean, delta)
    return Audit(len(ordered), mean, estimate, float(np.nanmax([0, *np.concatenate(shown)])))


def _direction(values: int, seed: int, number: int) -> np.ndarray:
    direction = _random.generator(seed, "canary", number).standard_normal(values, np.float32)
    return direction / np.linalg.norm(direction)


def _between_gaussians(mean: float, spread: float, delta: float) -> float:
    """The least ε with ∫ (p − e^ε q)₊ ≤ δ, for N(0, 1) and N(mean, spread²) in both orders."""
    from scipy.optimize import brentq
    from scipy.stats import norm

    if not spread:
        return math.inf if mean else 0.0  # all are 0 before the model has moved
    x, step = np.linspace(-10, 10, 20_001, retstep=True)
    moved, mass = mean + spread * x, norm.pdf(x) * step
    losses = norm.logpdf(x) - norm.logpdf(x, mean, spread), norm.logpdf(moved, mean, spread) - norm.logpdf(moved)

    def excess(epsilon: float) -> float:
        return max(mass @ -np.expm1(np.minimum(epsilon - loss, 0)) for loss in losses) - delta

    return float(brentq(excess, 0, np.max(losses))) if excess(0) > 0 else 0.0
