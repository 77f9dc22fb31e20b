"""Byzantine attacks, to try robust aggregators against."""

import statistics
from collections.abc import Callable
from typing import Annotated, NamedTuple

import jax
import numpy as np
from pydantic import Field

from fedjax_sim._options import NonNegative, Probability, checked
from fedjax_sim.algorithms.aggregators import flatten
from fedjax_sim.algorithms.local_rule import Tree

Send = Callable[[Tree, np.ndarray, jax.Array], Tree]


class Attack(NamedTuple):
    """What the attackers do. They are ⌊fraction·K⌋ clients but at least one, drawn once from the run's seed.

    Attributes:
        fraction: the share of all clients that attack.
        send: `(updates, malicious, key) -> updates`, over the whole cohort; `malicious` is (m,) and boolean.
        relabel: `(labels, classes) -> labels`, applied to the attackers' training rows beforehand.
        can_forge: `(attackers, honest) -> bool`, whether `send` can do anything in a cohort with these counts.
    """

    fraction: float
    send: Send | None = None
    relabel: Callable[[np.ndarray, int], np.ndarray] | None = None
    can_forge: Callable[[int, int], bool] | None = None


@checked
def no_attack(*, fraction: Probability = 0.2) -> Attack:
    """The attackers are marked, and behave."""
    return Attack(fraction)


@checked
def sign_flip(*, fraction: Probability = 0.2, scale: NonNegative = 1.0) -> Attack:
    """Each attacker sends −scale times its update."""
    return Attack(fraction, _forging(lambda own, honest, key: -scale * own))


@checked
def gaussian(*, fraction: Probability = 0.2, scale: NonNegative = 1.0) -> Attack:
    """Each attacker sends normal noise of standard deviation `scale`."""

    def forge(own: np.ndarray, honest: np.ndarray, key: jax.Array) -> np.ndarray:
        return np.random.default_rng(np.asarray(jax.random.key_data(key))).normal(0, scale, own.shape)

    return Attack(fraction, _forging(forge))


@checked
def label_flip(*, fraction: Probability = 0.2) -> Attack:
    """Each attacker trains on labels C − 1 − y."""
    return Attack(fraction, relabel=lambda labels, classes: classes - 1 - labels)


@checked
def ipm(*, fraction: Probability = 0.2, scale: NonNegative = 0.5) -> Attack:
    """Inner-product manipulation: each attacker sends −scale times the honest mean (Xie et al. 2019)."""

    def can_forge(attackers: int, honest: int) -> bool:
        return honest >= 2

    def forge(own: np.ndarray, honest: np.ndarray, key: jax.Array) -> np.ndarray:
        return -scale * honest.mean(axis=0) if can_forge(len(own), len(honest)) else own

    return Attack(fraction, _forging(forge), can_forge=can_forge)


@checked
def alie(*, fraction: Probability = 0.2, z: Annotated[float, Field(allow_inf_nan=False)] | None = None) -> Attack:
    """A little is enough: each attacker sends the honest mean less z standard deviations (Baruch et al. 2019)."""

    def needed_for_majority(attackers: int, honest: int) -> int:
        return (attackers + honest) // 2 + 1 - attackers

    def can_forge(attackers: int, honest: int) -> bool:
        return honest >= 2 and (z is not None or 0 < needed_for_majority(attackers, honest) < honest)

    def forge(own: np.ndarray, honest: np.ndarray, key: jax.Array) -> np.ndarray:
        if not can_forge(len(own), len(honest)):
            return own
        supporters = needed_for_majority(len(own), len(honest))
        shift = statistics.NormalDist().inv_cdf(1 - supporters / len(honest)) if z is None else z
        return honest.mean(axis=0) - shift * honest.std(axis=0, ddof=1)

    return Attack(fraction, _forging(forge), can_forge=can_forge)


def _forging(forge: Callable[[np.ndarray, np.ndarray, jax.Array], np.ndarray]) -> Send:
    def send(updates: Tree, malicious: np.ndarray, key: jax.Array) -> Tree:
        rows, unflatten = flatten(updates)
        with np.errstate(over="ignore", invalid="ignore"):  # an attacker may send anything
            rows[malicious] = forge(rows[malicious], rows[~malicious], key)
        return unflatten(rows)

    return send


ATTACKS: dict[str, Callable[..., Attack]] = {
    "none": no_attack,
    **{f.__name__: f for f in (sign_flip, gaussian, label_flip, alie, ipm)},
}
