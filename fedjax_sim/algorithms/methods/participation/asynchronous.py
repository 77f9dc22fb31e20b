"""Nguyen et al. (2022), Federated learning with buffered asynchronous aggregation; Xie, Koyejo and Gupta (2019)."""

from typing import Literal, Unpack

import optax

from fedjax_sim._options import Count, Fraction, NonNegative, Positive, Whole, checked
from fedjax_sim.algorithms.algorithm import Algorithm, Parts, with_parts
from fedjax_sim.algorithms.local_rule import LocalRule
from fedjax_sim.algorithms.methods.losses.fedprox import proximal_rule
from fedjax_sim.algorithms.numbers import at_rate
from fedjax_sim.algorithms.protocols._buffered import Staleness, buffered

_OWN_PROTOCOL = "this method is its protocol; give the protocol's options to the algorithm"


@checked
def fedbuff(
    *,
    concurrency: Count = 20,
    buffer: Count = 10,
    server_learning_rate: Positive = 1.0,
    mu: NonNegative = 0.0,
    staleness: Staleness = "polynomial",
    decay: NonNegative | None = None,
    hinge: Whole = 4,
    max_staleness: Whole | None = None,
    refill: Literal["always", "step"] = "always",
    **parts: Unpack[Parts],
) -> Algorithm:
    """Asynchronous FedAvg: a step for each `buffer` updates, with the stale ones shrunk (Nguyen et al. 2022)."""
    ageing = {"staleness": staleness, "decay": decay, "hinge": hinge, "max_staleness": max_staleness}
    algorithm = Algorithm(
        proximal_rule(mu) if mu else LocalRule(),
        protocol=buffered(concurrency=concurrency, buffer=buffer, refill=refill, **ageing),  # type: ignore[arg-type]
        server=at_rate(optax.sgd, server_learning_rate),
        weighting="uniform",
        fixed={"protocol": _OWN_PROTOCOL},
    )
    return with_parts(algorithm, **parts)


@checked
def fedasync(
    *,
    concurrency: Count = 20,
    alpha: Fraction = 0.6,
    mu: NonNegative = 0.005,
    staleness: Staleness = "polynomial",
    decay: NonNegative | None = None,
    hinge: Whole = 4,
    max_staleness: Whole | None = None,
    **parts: Unpack[Parts],
) -> Algorithm:
    """Moves a share α, less if it is stale, towards each client's model as it arrives (Xie et al. 2019)."""
    ageing = {"staleness": staleness, "decay": decay, "hinge": hinge, "max_staleness": max_staleness}
    protocol = buffered(concurrency=concurrency, buffer=1, mixing=alpha, **ageing)  # type: ignore[arg-type]
    alone = dict.fromkeys(("preaggregator", "aggregator"), "FedAsync takes one update at a time; use fedbuff")
    algorithm = Algorithm(proximal_rule(mu), protocol=protocol, fixed=alone | {"protocol": _OWN_PROTOCOL})
    return with_parts(algorithm, **parts)
