"""A run's guarantee: the noise that it needs, the ε that it has spent, and both in words."""

import logging
import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from fedjax_sim._errors import InputError
from fedjax_sim.privacy import correlated
from fedjax_sim.privacy.accounting import Accountant, Releases, library
from fedjax_sim.privacy.kinds import Privacy
from fedjax_sim.privacy.sampling import Sampling

_UNITS = {"central": "client", "local": "client", "example": "row"}
_MOST_CALIBRATIONS = 100  # each is a search of its own, and must then be accounted in every evaluated round


class Exposure(NamedTuple):
    """How clients' data gets into noised sums, under local or example-level privacy. Each array is (K,).

    Attributes:
        rates: the chance that a unit is in one of its client's sums.
        most: how many sums each client can make in the whole run; None if its length is not known.
    """

    rates: np.ndarray
    most: np.ndarray | None


@dataclass(frozen=True)
class CentralGuarantee:
    """For the sums of a trusted server.

    Attributes:
        noise: σ. With a simulated cohort it is that of the imitated deployment.
        buffers: those of any correlated noise.
    """

    privacy: Privacy
    accountant: Accountant
    sampling: Sampling
    rounds: int | None
    noise: float
    buffers: correlated.Buffers | None

    @classmethod
    def of(cls, privacy: Privacy, sampling: Sampling, rounds: int | None) -> Self:
        _require_fitting(privacy, sampling)
        buffers = privacy.correlation
        if isinstance(buffers, int):
            buffers = correlated.fitted(buffers, rounds or 1, sampling.gap)
        units = max(sampling.clients, privacy.imitated.population if privacy.imitated else 0)
        unit = cls(privacy, _accountant(privacy, units), sampling, rounds, 1.0, buffers)
        if privacy.epsilon is None or rounds is None:
            return replace(unit, noise=privacy.noise_multiplier or 0.0)
        releases = unit._imitated(rounds) if privacy.imitated else unit._releases(rounds)
        return replace(unit, noise=unit.accountant.noise_for(privacy.epsilon, releases) / releases.noise)

    def deviations(self) -> tuple[float, float]:
        """Of the draws that are added: to the sum, in units of C, and to the count of adaptive clipping."""
        privacy, on_sum, on_count = self.privacy, self.noise, 0.0
        if privacy.adaptation:
            on_sum, on_count = privacy.adaptation.split(self.noise, self.sampling.cohort / self._share)
        if self.buffers:
            on_sum *= self._sensitivity(self.rounds)
        return self._share * on_sum, self._share * on_count

    def spent(self, round: int, sums: np.ndarray | None) -> dict[str, float]:
        """The columns of the history."""
        spent = {"epsilon": self.accountant.epsilon(self._releases(round))}
        if self.privacy.imitated:
            spent["simulated_epsilon"] = self.accountant.epsilon(self._imitated(round))
        return spent

    def by_client(self, sums: np.ndarray | None) -> dict[str, np.ndarray]:
        return {}

    def terms(self, round: int, sums: np.ndarray | None) -> dict[str, Any]:
        privacy, neighbours = self.privacy, "a client's updates are zeroed"
        if self.sampling.is_random:
            neighbours = "a client's data is replaced" if privacy.replaces else "a client is added or removed"
        elif privacy.adaptation:  # were a zeroed update counted as unclipped, it could move the count by 1, not ½
            neighbours += ", and so is its part in the count of adaptive clipping"
        terms: dict[str, Any] = {
            "neighbours": neighbours,
            "sampling": str(self.sampling),
            "accountant": None if privacy.unaccounted else self.accountant.method_for(self._releases(round)),
            "noise_multiplier": self._share * self.noise,
        }
        if self.buffers:
            terms["correlated_noise"] = vars(self.buffers) | {"sensitivity": self._sensitivity(self.rounds)}
        if privacy.imitated:
            terms["simulated"] = privacy.imitated._asdict() | {"noise_multiplier": self.noise}
        return terms

    @property
    def _share(self) -> float:
        """Of any simulated cohort, that which is really trained."""
        return self.sampling.cohort / self.privacy.imitated.cohort if self.privacy.imitated else 1.0

    def _sensitivity(self, rounds: int | None) -> float:
        assert self.buffers and rounds
        return float(self.buffers.sensitivities(rounds, self.sampling.gap)[-1])

    def _releases(self, rounds: int) -> Releases:
        sampling, noise = self.sampling, self._share * self.noise
        if self.buffers and rounds:  # the rounds so far are one Gaussian mechanism
            return Releases(noise * self._sensitivity(self.rounds) / self._sensitivity(rounds), 1)
        if sampling.name == "uniform":  # a newcomer displaces another client, so the sum can move by 2C
            return Releases(noise / 2, rounds, sampling.rate, sampling.clients if self.privacy.replaces else None)
        if sampling.name == "poisson":
            return Releases(noise, rounds, sampling.rate)
        return Releases(noise, sampling.most_turns(rounds))

    def _imitated(self, rounds: int) -> Releases:
        assert self.privacy.imitated
        return Releases(self.noise, rounds, self.privacy.imitated.cohort / self.privacy.imitated.population)


@dataclass(frozen=True)
class ClientGuarantee:
    """For the sums that clients noise themselves. Their data is disjoint, so the run's ε is the largest of theirs.

    Attributes:
        noise: (K,) each client's σ.
    """

    privacy: Privacy
    accountant: Accountant
    exposure: Exposure
    noise: np.ndarray

    @classmethod
    def of(cls, privacy: Privacy, exposure: Exposure, units: int) -> Self:
        unit = cls(privacy, _accountant(privacy, units), exposure, np.ones(len(exposure.rates)))
        if privacy.epsilon is None or exposure.most is None:
            return replace(unit, noise=unit.noise * (privacy.noise_multiplier or 0.0))
        kinds, kind_of = unit._releases(exposure.most)
        if len(kinds) > _MOST_CALIBRATIONS:
            raise InputError(
                f"privacy.epsilon sets the noise for each size of client, for up to {_MOST_CALIBRATIONS} sizes, and "
                f"there are {len(kinds):,}. Give privacy.noise_multiplier, for which `inspect` prints the largest ε"
            )
        needed = [unit.accountant.noise_for(privacy.epsilon, releases) / releases.noise for releases in kinds]
        return replace(unit, noise=np.array(needed)[kind_of])

    def spent(self, round: int, sums: np.ndarray | None) -> dict[str, float]:
        """The columns of the history. Without the clients' `sums`, it is the most that the whole run can spend."""
        return {"epsilon": self.accountant.epsilon(self._dearest(sums))}

    def by_client(self, sums: np.ndarray | None) -> dict[str, np.ndarray]:
        kinds, kind_of = self._releases(sums)
        return {"epsilon": np.array([*map(self.accountant.epsilon, kinds)])[kind_of], "noise_multiplier": self.noise}

    def terms(self, round: int, sums: np.ndarray | None) -> dict[str, Any]:
        is_local, rates = self.privacy.kind == "local", self.exposure.rates
        return {
            "neighbours": "a client's data is replaced" if is_local else "a row is added or removed",
            "sampling": "none is counted" if is_local else f"each row with the chance {_span(rates)} in a step",
            "accountant": None if self.privacy.unaccounted else self.accountant.method_for(self._dearest(sums)),
            "noise_multiplier": float(self.noise.min()),
            "largest_noise_multiplier": float(self.noise.max()),
        }

    def _releases(self, sums: np.ndarray | None) -> tuple[list[Releases], np.ndarray]:
        """The distinct ones, and the position among them of each client's."""
        counts = self.exposure.most if sums is None else sums
        assert counts is not None
        sensitivity = 2 if self.privacy.kind == "local" else 1  # two clipped updates can lie 2C apart
        # Those that differ only in their count end up side by side, where they share most of the accountant's work.
        rows = np.column_stack([self.noise / sensitivity, self.exposure.rates, counts])
        kinds, kind_of = np.unique(rows, axis=0, return_inverse=True)
        return [Releases(noise, int(count), rate) for noise, rate, count in kinds.tolist()], kind_of.ravel()

    def _dearest(self, sums: np.ndarray | None) -> Releases:
        """A client with no less noise than another, no more sums and no higher rate needs no accounting."""
        candidates: list[Releases] = []
        for one in sorted(self._releases(sums)[0], key=lambda one: (one.noise, -one.sums, -one.rate)):
            if not any(other.sums >= one.sums and other.rate >= one.rate for other in candidates):
                candidates.append(one)
        return self.accountant.dearest(candidates)


Guarantee = CentralGuarantee | ClientGuarantee


def summary_of(guarantee: Guarantee, round: int, sums: np.ndarray | None) -> dict[str, Any]:
    """The whole guarantee after `round` rounds, as summary.json holds it."""
    privacy = guarantee.privacy
    spent: dict[str, Any] = {"epsilon": None} if privacy.unaccounted else guarantee.spent(round, sums)
    return {
        "name": privacy.kind,
        "unit": _UNITS[privacy.kind],
        "accounted": not privacy.unaccounted,
        **spent,
        "delta": guarantee.accountant.delta,
        "target_epsilon": privacy.epsilon,
        "rounds": round,
        "clip": privacy.clip,
        "adaptive": privacy.adaptation is not None,
        **guarantee.terms(round, sums),
    }


def statement_of(summary: dict[str, Any]) -> str:
    """A summary's guarantee in one sentence, and any simulated one in another."""
    noise = _span([summary["noise_multiplier"], summary.get("largest_noise_multiplier", summary["noise_multiplier"])])
    clip = f"a clipping norm {'that starts at' if summary['adaptive'] else 'of'} {summary['clip']:g}"
    how = f"a noise multiplier of {noise} and {clip}"
    if not summary["accounted"]:
        return f"No guarantee is claimed for this run, which has {how}."
    statement = (
        f"{summary['name'].capitalize()} privacy for each {summary['unit']}: ε = {_rounded_up(summary['epsilon'])} at "
        f"δ = {summary['delta']:.3g} after {summary['rounds']} rounds, with {how}."
    )
    if simulated := summary.get("simulated"):
        statement += (
            f" With cohorts of {simulated['cohort']:,} out of {simulated['population']:,} clients, a multiplier of "
            f"{simulated['noise_multiplier']:.4g} would give ε = {_rounded_up(summary['simulated_epsilon'])}."
        )
    return statement


def _rounded_up(epsilon: float) -> str:
    return f"{math.ceil(epsilon * 1000) / 1000:.10g}" if math.isfinite(epsilon) else "∞"


def _span(values: Any) -> str:
    return " to ".join(dict.fromkeys(f"{end:.4g}" for end in (min(values), max(values))))


def _accountant(privacy: Privacy, units: int) -> Accountant:
    if privacy.canaries or (not privacy.unaccounted and privacy.noise_multiplier != 0):
        library()  # so that a missing extra is named before any training
    delta = privacy.delta or min(1e-5, 0.1 / units)
    if delta * units >= 1:
        logging.getLogger("fedjax_sim").warning(
            f"privacy.delta is {delta:g}, and there are {units:,} {_UNITS[privacy.kind]}s: a mechanism that publishes "
            "one of them outright meets such a δ. Choose one well below one over their number"
        )
    return Accountant.for_target(privacy.epsilon, delta, privacy.accountant)


def _require_fitting(privacy: Privacy, sampling: Sampling) -> None:
    if privacy.correlation and sampling.name not in ("cyclic", "all"):
        raise InputError(
            "correlated noise needs a selector that keeps a client's turns apart, and gains nothing from sampling: "
            f"set selection to {{name: cyclic, fraction: {sampling.rate:.3g}}}"
        )
    if privacy.replaces and sampling.name != "uniform":
        raise InputError("privacy.neighbours: replace is accounted only for `uniform` selection of some of the clients")
    if privacy.imitated and privacy.imitated.cohort < sampling.cohort:
        raise InputError(
            f"privacy.simulated_cohort, {privacy.imitated.cohort}, is smaller than the real one, {sampling.cohort:g}"
        )
