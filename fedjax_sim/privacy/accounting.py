"""From noise to ε and back. The library dp-accounting does the accounting."""

import functools
import heapq
import logging
import math
from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from fedjax_sim._errors import InputError, import_extra
from fedjax_sim._options import Count, Fraction, NonNegative, checked

Method = Literal["pld", "rdp"]
Delta = Annotated[float, Field(ge=1e-12, lt=1)]  # the library drops tails of 1e-15
Target = Annotated[float, Field(ge=0.01, le=1e6)]

_PLD_UP_TO = 100  # beyond this ε, a privacy loss distribution takes seconds and gigabytes
_INTERVAL = 1e-3
_WHOLE_ORDERS = (2, 3, 4, 6, 8, 16, 32)
_AIM = 0.998  # of a target, which leaves room for the search's tolerance


class Releases(NamedTuple):
    """Sums with Gaussian noise.

    Attributes:
        noise: its standard deviation, over the most that one unit can change a sum by.
        sums: how many.
        rate: the chance that a unit is in a sum.
        population: if set, each sum is of a fixed number out of these many units, and neighbours replace one.
    """

    noise: float
    sums: int
    rate: float = 1.0
    population: int | None = None


class Accountant(NamedTuple):
    """Attributes: `interval` is the step to which privacy losses are rounded up."""

    delta: float
    method: Method = "pld"
    interval: float = _INTERVAL

    @classmethod
    def for_target(cls, target: float | None, delta: float, method: Method) -> "Accountant":
        return cls(delta, method, min(_INTERVAL, target / 1000) if target else _INTERVAL)

    def epsilon(self, releases: Releases) -> float:
        return _spent(self, releases)[0]

    def dearest(self, candidates: list[Releases]) -> Releases:
        """The one that spends most, of some that are listed with like ones side by side.

        None of a group spends more than its most sums would at its highest rate. So the group with the
        highest such bound is halved until it is a single one, and most candidates are never accounted.
        """

        def bounded(group: list[Releases]) -> tuple[float, list[Releases]]:
            most = group[0]._replace(sums=max(one.sums for one in group), rate=max(one.rate for one in group))
            return -self.epsilon(most), group

        if len({one.noise for one in candidates}) > 1:  # a target has made all spend alike, so no bound would help
            return max(candidates, key=self.epsilon)
        heap: list[tuple[float, list[Releases]]] = []
        highest = candidates
        while len(highest) > 1:
            heapq.heappush(heap, bounded(highest[: len(highest) // 2]))
            highest = heapq.heappushpop(heap, bounded(highest[len(highest) // 2 :]))[1]
        return highest[0]

    def method_for(self, releases: Releases) -> str:
        """What gives that ε: "pld", "rdp", or "gaussian" for the exact formula where nothing is sampled."""
        return _spent(self, releases)[1]

    def noise_for(self, target: float, releases: Releases) -> float:
        """The noise, in place of that of `releases`, at which they spend just under `target`."""
        return _calibrated(self, target, releases._replace(noise=0))


@checked
def epsilon_of(
    *, noise_multiplier: NonNegative, rate: Fraction = 1, steps: Count, delta: Delta = 1e-5, accountant: Method = "pld"
) -> float:
    """The ε of `steps` noised sums, each of which holds every unit with the chance `rate`."""
    return Accountant(delta, accountant).epsilon(Releases(noise_multiplier, steps, rate))


@checked
def noise_for(
    *, epsilon: Target, rate: Fraction = 1, steps: Count, delta: Delta = 1e-5, accountant: Method = "pld"
) -> float:
    """The noise multiplier at which such sums spend at most `epsilon`, and within 1 % of it."""
    return Accountant.for_target(epsilon, delta, accountant).noise_for(epsilon, Releases(0, steps, rate))


def gaussian_epsilon(mu: float, delta: float) -> float:
    """The ε of telling N(0, 1) from N(μ, 1)."""
    return float(library().get_epsilon_gaussian(1 / mu, delta)) if mu > 0 else 0.0


def library() -> Any:
    return import_extra("dp_accounting", "privacy")


@functools.lru_cache(maxsize=1 << 16)
def _spent(accountant: Accountant, releases: Releases) -> tuple[float, str]:
    (delta, method, interval), (noise, count, rate, population) = accountant, releases
    if not (count and noise):
        return math.inf if count else 0.0, method
    if rate == 1 and method == "pld":
        return gaussian_epsilon(math.sqrt(count) / noise, delta), "gaussian"

    def by_rdp(orders: tuple[int, ...] | None) -> float:
        once = _rdp_of_one(noise, rate, population, orders)
        return float(library().rdp.compute_epsilon(once.orders, count * once.rdp, delta)[0])

    # Whole orders are quick, and nearly always show that ε is small enough.
    if method == "rdp" or population or (by_rdp(_WHOLE_ORDERS) > _PLD_UP_TO and by_rdp(None) > _PLD_UP_TO):
        return by_rdp(None), "rdp"
    return float(_pld_of_one(noise, rate, interval).self_compose(count).get_epsilon_for_delta(delta)), "pld"


@functools.lru_cache(maxsize=128)
def _pld_of_one(noise: float, rate: float, interval: float) -> Any:
    make = library().pld.privacy_loss_distribution.from_gaussian_mechanism
    return make(noise, sampling_prob=rate, value_discretization_interval=interval)


@functools.lru_cache(maxsize=1024)
def _rdp_of_one(noise: float, rate: float, population: int | None, orders: tuple[int, ...] | None) -> Any:
    dp = library()
    event, relation = dp.GaussianDpEvent(noise), dp.NeighboringRelation.ADD_OR_REMOVE_ONE
    if population:
        event = dp.SampledWithoutReplacementDpEvent(population, round(rate * population), event)
        relation = dp.NeighboringRelation.REPLACE_ONE
    elif rate < 1:
        event = dp.PoissonSampledDpEvent(rate, event)
    logging.getLogger("absl").addFilter(_is_news)
    return dp.rdp.RdpAccountant(orders, relation).compose(event)


def _is_news(record: logging.LogRecord) -> bool:
    """The library warns of each order whose series it gives up on. Leaving an order out can only raise ε."""
    return "_compute_log_a_frac" not in str(record.msg)


@functools.lru_cache(maxsize=1 << 12)
def _calibrated(accountant: Accountant, target: float, releases: Releases) -> float:
    from scipy.optimize import brentq

    def excess(log_noise: float) -> float:
        spent = accountant.epsilon(releases._replace(noise=math.exp(log_noise)))
        return math.log(min(max(spent, 1e-9), 1e12) / (_AIM * target))

    # The central limit theorem gives the first guess (Bu et al. 2020), since a small σ is dear to try.
    mu = 1 / library().get_sigma_gaussian(target, accountant.delta)
    guess = math.sqrt(releases.sums) / mu
    if releases.rate < 1:
        guess = math.log1p((releases.rate * guess) ** -2) ** -0.5
    found = brentq(excess, *_bracket(excess, math.log(guess), target), xtol=2e-4)
    while accountant.epsilon(releases._replace(noise=math.exp(found))) > target:  # ε jumps where RDP takes over
        found += 2e-4
    return math.exp(found)


def _bracket(falling: Callable[[float], float], start: float, target: float) -> tuple[float, float]:
    step = math.copysign(0.1, falling(start))
    for _ in range(20):
        if falling(start) * falling(start + step) <= 0:
            return start, start + step
        start, step = start + step, 1.3 * step
    raise InputError(f"no noise reaches privacy.epsilon = {target:g} with this accountant; raise epsilon or delta")
