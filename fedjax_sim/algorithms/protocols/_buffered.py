"""Asynchronous training: clients come and go, and the server steps whenever its buffer is full."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from fedjax_sim._calling import safe_for
from fedjax_sim._options import Count, Fraction, NonNegative, Whole, checked
from fedjax_sim.algorithms.local_rule import Variables
from fedjax_sim.algorithms.protocols.interface import Jobs, Protocol, Round, refusing

Staleness = Literal["constant", "polynomial", "hinge"]

_MOST_DISCARDS = 1000


@checked
def buffered(
    *,
    concurrency: Count = 20,
    buffer: Count = 10,
    staleness: Staleness = "polynomial",
    decay: NonNegative | None = None,
    hinge: Whole = 4,
    max_staleness: Whole | None = None,
    refill: Literal["always", "step"] = "always",
    mixing: Fraction | None = None,
) -> Protocol:
    """Up to `concurrency` jobs run at once, and each `buffer` updates make a round (Nguyen et al. 2022).

    Args:
        concurrency: the most jobs that run at once, one to a client.
        buffer: the updates in a step.
        staleness: the factor on an update that is s steps old: 1, (1 + s)^−decay, or 1 / (decay (s − hinge)⁺ + 1).
        decay: 0.5 for the polynomial and 10 for the hinge by default.
        hinge: the staleness up to which the hinge leaves an update whole.
        max_staleness: an older update is discarded.
        refill: "step" starts new jobs only after a step, or when none is running.
        mixing: move this share of the way to the clients' models, in place of adding their updates (Xie et al. 2019).
    """
    factor: Callable[[np.ndarray], np.ndarray] = {
        "constant": lambda s: np.ones(len(s)),
        "polynomial": lambda s: (1.0 + s) ** -(0.5 if decay is None else decay),
        "hinge": lambda s: 1 / ((10 if decay is None else decay) * np.maximum(s - hinge, 0) + 1),
    }[staleness]

    @safe_for("local", "example")
    def run(round: Round, model: Variables, running: Jobs) -> tuple[Variables, Jobs]:
        rng, arrived, discards, has_stepped = round.rng("refill"), running.take([]), 0, True
        while arrived.size < buffer:
            if (due := running.end <= round.clock).any():  # in the order in which they started
                job, running = running.take([due.argmax()]), running.take(np.arange(running.size) != due.argmax())
                if job.lost[0] or (max_staleness is not None and round.number - job.round[0] > max_staleness):
                    round.discard(job, "lost" if job.lost[0] else "stale")
                    if (discards := discards + 1) == _MOST_DISCARDS:
                        round.halt(f"{_MOST_DISCARDS:,} jobs in a row were lost or too stale")
                else:
                    arrived, discards = arrived.join(job), 0
                continue
            if not running.size:
                round.wait()
            idle = np.ones(len(round.names), bool)
            idle[running.client] = False
            if refill == "always" or has_stepped or not running.size:
                free = np.flatnonzero(idle & round.on())
                chosen = np.sort(rng.choice(free, min(concurrency - running.size, len(free)), replace=False))
                running, idle[chosen], has_stepped = running.join(round.send(chosen, model)), False, False
            comes_on = round.next_on(idle) if refill == "always" and running.size < concurrency else None
            round.clock = int(running.end.min() if comes_on is None else min(running.end.min(), comes_on))
        scale = (mixing or 1) * factor(round.number - arrived.round)
        return round.combine(model, arrived, scale=scale, mix=mixing is not None), running

    return Protocol(
        run,
        init=lambda round, model: round.send(np.zeros(0, int), model),
        needs_clock=True,
        check=refusing("buffered", selection="it draws uniformly from the clients that are idle and on"),
        aggregated=lambda selected: buffer,
        models_in_flight=concurrency,
        most_turns=buffer,
    )
