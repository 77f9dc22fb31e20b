"""Wang, Liu, Liang, Joshi and Poor (2020). Tackling the objective inconsistency problem in federated optimization."""

from typing import Any, Literal, Unpack

import jax
import numpy as np
import optax
from jax.tree_util import Partial

from fedjax_sim._errors import InputError
from fedjax_sim._options import NonNegative, checked
from fedjax_sim.algorithms.aggregators import mean
from fedjax_sim.algorithms.algorithm import Algorithm, Parts, with_parts
from fedjax_sim.algorithms.displacement import displacement, require_measurable_rate
from fedjax_sim.algorithms.local_rule import Client, LocalRule, Outcome, Tree, Variables
from fedjax_sim.algorithms.methods.losses.fedprox import proximal

_FIXED = {
    **dict.fromkeys(("local", "aggregator"), "FedNova's aggregator rescales each update by the client's reported work"),
    "keep_optimizer": "FedNova's step weights assume that momentum starts from zero",
}


def _require_linear(optimizer: optax.GradientTransformation, params: Tree) -> None:
    require_measurable_rate(optimizer, params)
    small, large = (displacement(optimizer, params, gradient=g) / g for g in (2.0**-20, 2.0**20))
    if not np.isclose(small, large, rtol=1e-4, atol=0):
        raise InputError(
            "FedNova needs a local optimiser that is linear in the gradient, such as SGD with or without momentum; "
            "its step weights are undefined for Adam and under gradient clipping"
        )


def _run(mu: Any, client: Client, w: Variables, memory: Tree, total: Tree) -> Outcome:
    fit = client.train(w, None if mu is None else proximal(mu, w["params"]))
    rate = displacement(client.optimizer, w["params"])
    work = displacement(client.optimizer, w["params"], fit.steps, mu=0.0 if mu is None else mu) / rate
    return Outcome(fit, report=jax.numpy.where(rate > 0, work, fit.steps))  # a schedule may reach a rate of 0


@checked
def fednova(
    *, mu: NonNegative = 0.0, effective_steps: Literal["weights", "steps"] = "weights", **parts: Unpack[Parts]
) -> Algorithm:
    """Normalises each update by the local work behind it (Wang et al. 2020)."""

    def aggregate(updates: Tree, weights: jax.Array, reports: jax.Array, steps: np.ndarray) -> Tree:
        effective = weights @ (reports if effective_steps == "weights" else steps)
        return mean(updates, weights) | {"params": mean(updates["params"], effective * weights / reports)}

    algorithm = Algorithm(
        LocalRule(run=Partial(_run, mu or None)),
        aggregator=aggregate,
        fixed=_FIXED,
        needs_one_start="FedNova compares the work of updates that share a start",
        check=_require_linear,
    )
    return with_parts(algorithm, **parts)
