"""The two parts of the authors' federated client that are not built in."""

import jax
import optax

from fedjax_sim.algorithms import Algorithm, LocalRule


def fedprox(*, mu: float = 0.05) -> Algorithm:
    """FedAvg with the penalty (μ/2) Σ‖v − w‖, summed over tensors. Unlike FedProx's, its pull does not fade near w."""

    def run(client, w, memory, total):
        def penalty(params, *_):
            # A client starts at v = w, where a norm has no gradient. PyTorch takes 0 there, and so does this.
            distances = jax.tree.map(lambda v, anchor: optax.safe_norm(v - anchor, 0.0), params, w["params"])
            return mu / 2 * sum(jax.tree.leaves(distances))

        return client.train(w, penalty), memory, None, None

    return Algorithm(LocalRule(run=run))


def adamw(*, learning_rate: float, weight_decay: float, steps: int) -> optax.GradientTransformation:
    """AdamW whose rate falls to a hundredth along a cosine within each round, of about this many `steps`."""
    return optax.adamw(optax.cosine_decay_schedule(learning_rate, steps, alpha=0.01), weight_decay=weight_decay)
