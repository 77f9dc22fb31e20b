"""The three kinds of privacy, and the options of each."""

from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from fedjax_sim._calling import PrivacyKind
from fedjax_sim._errors import InputError
from fedjax_sim._options import Count, NonNegative, Positive, checked
from fedjax_sim.privacy.accounting import Delta, Method, Target
from fedjax_sim.privacy.clipping import Adaptation
from fedjax_sim.privacy.correlated import Buffers

Canaries = bool | Annotated[int, Field(ge=10, le=10**6)]

_USUAL_CANARIES = 1000


class Imitated(NamedTuple):
    """A larger deployment, in which each of `population` clients takes part with the chance cohort / population."""

    cohort: int
    population: int


@dataclass(frozen=True)
class Privacy:
    """What `central`, `local` and `example` return. They say what each field means."""

    kind: PrivacyKind
    clip: float
    noise_multiplier: float | None
    epsilon: float | None
    delta: float | None
    accountant: Method
    unaccounted: bool
    canaries: int = 0
    audit_spread: bool = False
    size_cap: int | None = None
    replaces: bool = False
    adaptation: Adaptation | None = None
    correlation: Buffers | int | None = None  # a number is that of the buffers to be fitted
    imitated: Imitated | None = None

    def __post_init__(self) -> None:
        if (self.noise_multiplier is None) == (self.epsilon is None):
            raise InputError("privacy needs either noise_multiplier or epsilon, the target that sets it; give just one")
        if self.unaccounted and self.epsilon:
            raise InputError("privacy.unaccounted reports no ε, so it can meet no target: give noise_multiplier")
        if self.audit_spread and not self.canaries:
            raise InputError("privacy.audit_spread has no effect without privacy.audit")

    @property
    def is_user_level(self) -> bool:
        return self.kind != "example"

    @property
    def needs_rounds(self) -> bool:
        """Whether the noise depends on how many rounds there will be."""
        return bool(self.epsilon or self.correlation)


@checked
def central(
    *,
    clip: Positive | None = None,
    noise_multiplier: NonNegative | None = None,
    epsilon: Target | None = None,
    delta: Delta | None = None,
    accountant: Method = "pld",
    neighbours: Literal["add_or_remove", "replace"] = "add_or_remove",
    size_cap: Count | None = None,
    adaptive: bool = False,
    quantile: Annotated[float, Field(gt=0, lt=1)] = 0.5,
    clip_rate: Positive = 0.2,
    count_noise: NonNegative | None = None,
    noise: Literal["independent", "blt"] = "independent",
    buffers: Annotated[int, Field(ge=1, le=8)] = 2,
    decays: tuple[float, ...] | None = None,
    scales: tuple[float, ...] | None = None,
    simulated_cohort: Count | None = None,
    simulated_population: Count | None = None,
    audit: Canaries = False,
    audit_spread: bool = False,
    unaccounted: bool = False,
) -> Privacy:
    """Hides a client: the server clips each update, and adds noise to the sum (McMahan et al. 2018).

    Args:
        clip: C, the largest norm of an update; 1 by default. If it is `adaptive`, its first value; 0.1 by default.
        noise_multiplier: σ. The noise on the sum has a standard deviation of σC.
        epsilon: in its place, the ε that the whole run may spend.
        delta: by default the smaller of 1e-5 and a tenth of one over the number of clients.
        accountant: "pld" is the tighter.
        neighbours: "replace" protects against a change of a client's data. It goes with `uniform` selection.
        size_cap: weigh each update by min(its client's rows / this, 1), and not equally.
        adaptive: move C towards a `quantile` of the updates' norms, at `clip_rate` (Andrew et al. 2021).
        count_noise: the noise on the count of unclipped updates; by default the larger of σ and the cohort over 20.
        noise: "blt" correlates the noise over rounds, with `cyclic` selection (McMahan et al. 2024).
        buffers: how many models that noise keeps. Their `decays` and `scales` are fitted, unless both are given.
        simulated_cohort: add the noise that a mean over this many clients of `simulated_population` would carry.
        audit: add canaries, 1,000 unless it is a number, and estimate ε from the final model (Andrew et al. 2023).
        audit_spread: the estimate fits the spread of the canaries' scores too, which makes it much less stable.
        unaccounted: run with parts that void the guarantee, and report no ε.
    """
    if not adaptive and (quantile, clip_rate, count_noise) != Adaptation():
        raise InputError("privacy.quantile, clip_rate and count_noise have no effect without `adaptive: true`")
    if (simulated_cohort is None) != (simulated_population is None):
        raise InputError("give privacy.simulated_cohort and privacy.simulated_population together")
    imitated = Imitated(simulated_cohort, simulated_population) if simulated_cohort and simulated_population else None
    if imitated and imitated.cohort > imitated.population:
        raise InputError(f"privacy.simulated_cohort, {imitated.cohort}, is larger than its population")
    if noise == "blt" and adaptive:
        raise InputError("correlated noise needs one clipping norm for the whole run, so it cannot be adaptive")
    if noise == "blt" and imitated:
        raise InputError("a simulated cohort is sampled, and correlated noise is accounted without sampling")
    if noise != "blt" and (decays or scales or buffers != 2):
        raise InputError("privacy.buffers, decays and scales have no effect without `noise: blt`")
    correlation = Buffers(decays or (), scales or ()) if decays or scales else buffers
    return Privacy(
        "central",
        clip or (0.1 if adaptive else 1.0),
        noise_multiplier,
        epsilon,
        delta,
        accountant,
        unaccounted,
        _canaries(audit),
        audit_spread,
        size_cap,
        replaces=neighbours == "replace",
        adaptation=Adaptation(quantile, clip_rate, count_noise) if adaptive else None,
        correlation=correlation if noise == "blt" else None,
        imitated=imitated,
    )


@checked
def local(
    *,
    clip: Positive = 1.0,
    noise_multiplier: NonNegative | None = None,
    epsilon: Target | None = None,
    delta: Delta | None = None,
    accountant: Method = "pld",
    audit: Canaries = False,
    audit_spread: bool = False,
    unaccounted: bool = False,
) -> Privacy:
    """Hides a client's data from the server too: each client clips its update, and adds the noise itself.

    The options are those of `central`. A target `epsilon` holds for a client that gets every turn that it can.
    """
    accounting = noise_multiplier, epsilon, delta, accountant, unaccounted
    return Privacy("local", clip, *accounting, _canaries(audit), audit_spread)


@checked
def example(
    *,
    clip: Positive = 1.0,
    noise_multiplier: NonNegative | None = None,
    epsilon: Target | None = None,
    delta: Delta | None = None,
    accountant: Method = "pld",
    unaccounted: bool = False,
) -> Privacy:
    """Hides one row: clients train by DP-SGD, on Poisson batches (Abadi et al. 2016).

    The options are those of `central`, with `clip` on each row's gradient, and `delta` by the number of rows. A target
    `epsilon` gives each client the noise that it needs for the most steps that it can take.
    """
    return Privacy("example", clip, noise_multiplier, epsilon, delta, accountant, unaccounted)


def _canaries(audit: bool | int) -> int:
    return _USUAL_CANARIES if audit is True else int(audit)
