"""Karimireddy, Kale, Mohri, Reddi, Stich and Suresh (2020). SCAFFOLD: stochastic controlled averaging, option II."""

from typing import Unpack

import optax
from optax import tree

from fedjax_sim._options import Positive, checked
from fedjax_sim.algorithms.algorithm import Algorithm, Parts, with_parts
from fedjax_sim.algorithms.local_rule import Client, LocalRule, Outcome, Tree, Variables
from fedjax_sim.algorithms.numbers import at_rate


def _zero_control(w: Variables) -> Tree:
    return tree.zeros_like(w["params"])


def _run(client: Client, w: Variables, control: Tree, server_control: Tree) -> Outcome:
    correction = tree.sub(server_control, control)
    fit = client.train(w, lambda params, *_: tree.vdot(correction, params))
    # The mean uncorrected gradient: the paper's (w − v) / (τη) under SGD, and still a gradient under any optimiser.
    updated = tree.sub(fit.mean_grad, correction)
    return Outcome(fit, memory=updated, tally=tree.scale(client.weight, tree.sub(updated, control)))


@checked
def scaffold(*, server_learning_rate: Positive = 1.0, **parts: Unpack[Parts]) -> Algorithm:
    """Corrects each local gradient by control variates; a heuristic unless the optimiser is plain SGD."""
    rule = LocalRule(_zero_control, _run, init_total=_zero_control)
    return with_parts(Algorithm(rule, server=at_rate(optax.sgd, server_learning_rate)), **parts)
