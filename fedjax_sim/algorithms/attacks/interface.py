"""What an attack is."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fedjax_sim.algorithms.local_rule import Tree

Rows = tuple[np.ndarray, np.ndarray]
"""Inputs as the dataset stores them, and class numbers or regression targets."""


class Attack(NamedTuple):
    """What the attackers do. They are ⌊fraction·K⌋ clients but at least one, drawn once from the run's seed.

    Attributes:
        fraction: the share of all clients that attack.
        send: `(updates, malicious, key) -> updates`, over the whole cohort; `malicious` is (m,) and boolean. It may
            name further arguments, such as `defence`. If it names `message`, it is called for all that clients send:
            each "update", "tally", "report" and "measurement". If not, only for what is shaped like the model.
        relabel: `(labels, classes) -> labels`, applied to the attackers' training rows beforehand.
        can_forge: `(attackers, honest) -> bool`, whether `send` can do anything in a cohort with these counts.
        poison: `(inputs, labels) -> (inputs, labels)`, called once on a copy of each attacker's training rows. It may
            name `data`, `rng`, `attackers` (their number) and `rank` (this one's place among them, by id).
        goal: `(inputs, labels) -> (inputs, labels)`, from a copy of the test set to the rows and labels that the
            attackers want predicted. The accuracy on those is `attack_success`. It may name `data`.
        start: the first round in which `send` and `poison` act.
        stop: the last one, if the attack ends.
    """

    fraction: float
    send: Callable[..., Tree] | None = None
    relabel: Callable[[np.ndarray, int], np.ndarray] | None = None
    can_forge: Callable[[int, int], bool] | None = None
    poison: Callable[..., Rows] | None = None
    goal: Callable[..., Rows] | None = None
    start: int = 1
    stop: int | None = None

    def acts_in(self, round: int | np.ndarray) -> np.ndarray:
        return np.logical_and(round >= self.start, self.stop is None or round <= self.stop)
