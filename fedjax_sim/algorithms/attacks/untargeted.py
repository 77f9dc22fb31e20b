"""Attacks that aim to spoil the model, and need no knowledge of the defence."""

from typing import Literal

import numpy as np

from fedjax_sim._calling import safe_for
from fedjax_sim._options import NonNegative, Probability, checked
from fedjax_sim.algorithms.attacks._forging import View, forging, has_two_honest
from fedjax_sim.algorithms.attacks.interface import Attack


@checked
def no_attack(*, fraction: Probability = 0.2) -> Attack:
    """The attackers are marked, and behave."""
    return Attack(fraction)


@checked
def sign_flip(*, fraction: Probability = 0.2, scale: NonNegative = 1.0) -> Attack:
    """Each attacker sends −scale times its update."""
    return _on_its_own(forging(fraction, lambda view: -scale * view.own))


@checked
def gaussian(*, fraction: Probability = 0.2, scale: NonNegative = 1.0) -> Attack:
    """Each attacker sends normal noise of standard deviation `scale`."""
    return _on_its_own(forging(fraction, lambda view: view.rng.normal(0, scale, view.own.shape)))


@checked
def label_flip(*, fraction: Probability = 0.2) -> Attack:
    """Each attacker trains on labels C − 1 − y."""
    return Attack(fraction, relabel=safe_for("central")(lambda labels, classes: classes - 1 - labels))


@checked
def non_finite(*, fraction: Probability = 0.2, value: Literal["nan", "inf", "-inf"] = "nan") -> Attack:
    """Each attacker sends NaN, or an infinity, everywhere."""
    return _on_its_own(forging(fraction, lambda view: np.full_like(view.own, float(value))))


@checked
def mimic(*, fraction: Probability = 0.2, target: Literal["first", "spread"] = "first") -> Attack:
    """Each attacker sends a copy of one honest update, which then counts many times (Karimireddy et al. 2022)."""

    def forge(view: View) -> np.ndarray:
        if target == "first":
            return view.honest[0]
        centred = view.honest - view.honest.mean(axis=0, dtype=np.float64)
        along_top_axis = np.linalg.eigh(centred @ centred.T)[1][:, -1]
        return view.honest[np.abs(along_top_axis).argmax()]

    return forging(fraction, forge, has_two_honest)


def _on_its_own(attack: Attack) -> Attack:
    """What such an attacker sends depends on no other client."""
    assert attack.send
    return attack._replace(send=safe_for("central")(attack.send))
