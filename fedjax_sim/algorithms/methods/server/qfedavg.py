"""Li, Sanjabi, Beirami and Smith (2020). Fair resource allocation in federated learning."""

from typing import Unpack

import jax
import numpy as np

from fedjax_sim._options import NonNegative, checked
from fedjax_sim.algorithms.aggregators import flatten, mean
from fedjax_sim.algorithms.algorithm import Algorithm, Parts, with_parts
from fedjax_sim.algorithms.displacement import require_measurable_rate
from fedjax_sim.algorithms.local_rule import Client, LocalRule, Outcome, Tree, Variables


def _run(client: Client, w: Variables, memory: Tree, total: Tree) -> Outcome:
    return Outcome(client.train(w), report=client.loss(w))


@checked
def qfedavg(*, q: NonNegative = 0.001, **parts: Unpack[Parts]) -> Algorithm:
    """Weights each update by the client's loss to the power q, for fairness (Li et al. 2020)."""

    def aggregate(updates: Tree, weights: jax.Array, reports: jax.Array, learning_rate: float, sizes: Tree) -> Tree:
        # The paper's step with d = −Δ/η, multiplied through by η.
        f = np.asarray(reports, np.float64) + 1e-10
        squared_norms = np.square(flatten(updates["params"])[0], dtype=np.float64).sum(axis=1)
        curvature = squared_norms / learning_rate if learning_rate else 0  # at a rate of 0 nobody has moved
        shares = f**q / np.sum(q * f ** (q - 1) * curvature + f**q)
        return mean(updates, sizes / sizes.sum()) | {"params": mean(updates["params"], jax.device_put(shares))}

    fixed = dict.fromkeys(("local", "aggregator", "weighting"), "qFedAvg's aggregator weights clients by their losses")
    algorithm = Algorithm(
        LocalRule(run=_run),
        aggregator=aggregate,
        weighting="uniform",
        fixed=fixed,
        needs_one_start="qFedAvg compares the clients' losses on one model",
        check=require_measurable_rate,
    )
    return with_parts(algorithm, **parts)
