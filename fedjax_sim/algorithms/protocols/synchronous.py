"""Rounds in which the server waits for its cohort: for all of it, for the fastest, or until a deadline."""

from typing import Annotated, Any

from pydantic import Field

from fedjax_sim._calling import TO_SELECTORS, PrivacyKind, safe_for
from fedjax_sim._errors import InputError
from fedjax_sim._options import Positive, Probability, checked
from fedjax_sim.algorithms.local_rule import Variables
from fedjax_sim.algorithms.protocols.interface import Late, Protocol, Round


@checked
def synchronous(
    *,
    deadline: Positive | None = None,
    late: Late = "drop",
    over_selection: Annotated[float, Field(ge=1, le=1000)] = 1.0,
    stragglers: Probability = 0.0,
) -> Protocol:
    """The server selects, waits, and steps once.

    Args:
        deadline: the most seconds that a round lasts.
        late: "partial" keeps the whole steps that a late job or a straggler gets done.
        over_selection: select this many times the cohort, and take the first to arrive (Bonawitz et al. 2019).
        stragglers: the share of each cohort that manages only some of its epochs (Li et al. 2020).
    """
    if deadline is None and over_selection == 1 and not stragglers:
        return PLAIN

    # Under a deadline a job's fate is its own. Under the other two, one more client can change another's.
    kinds: list[PrivacyKind] = (
        ["local", "example"] if over_selection > 1 or stragglers else ["central", "local", "example"]
    )

    def init(round: Round, model: Variables) -> None:
        if stragglers and (round.epochs or 0) < 2:
            raise InputError("a straggler does fewer epochs than the others, so client.epochs must be at least 2")

    @safe_for(*kinds)
    def run(round: Round, model: Variables, state: None) -> tuple[Variables, None]:
        round.wait()
        cohort, epochs = round.select(model, over_selection=over_selection), None
        if stragglers and round.epochs:
            rng = round.rng("stragglers")
            epochs = rng.integers(1, round.epochs, len(cohort))
            epochs[rng.permutation(len(cohort))[: int(len(cohort) * (1 - stragglers) + 0.5)]] = round.epochs
        jobs = round.send(cohort, model, epochs=epochs)
        if late == "drop":
            round.discard(jobs.take(jobs.steps > 0), "late")
            jobs = jobs.take(jobs.steps == 0)
        first = round.wanted if over_selection > 1 else None
        return round.combine(model, round.gather(jobs, first=first, deadline=deadline, late=late)), state

    def check(algorithm: Any) -> None:
        selector = algorithm.selection if callable(algorithm.selection) else algorithm.selection[1]
        if over_selection > 1 and "over_selection" not in TO_SELECTORS.asked_by(selector):
            raise InputError(
                "over_selection needs a selector that picks a fixed number of the clients, such as `selection: "
                "{name: uniform, fraction: 0.1}`; one of your own takes the argument `over_selection`"
            )

    return Protocol(run, init, one_start=True, needs_clock=deadline is not None or over_selection > 1, check=check)


@safe_for("central", "local", "example")
def _plain_round(round: Round, model: Variables, state: None) -> tuple[Variables, None]:
    round.wait()
    jobs = round.send(round.select(model), model)
    return round.combine(model, round.gather(jobs)), state


PLAIN = Protocol(_plain_round, one_start=True)
