"""Acar, Zhao, Matas, Mattina, Whatmough and Saligrama (2021). Federated learning based on dynamic regularization."""

from typing import Any, Literal, Unpack

import jax
import optax
from jax.tree_util import Partial
from optax import tree

from fedjax_sim._options import Positive, checked
from fedjax_sim.algorithms.algorithm import Algorithm, Parts, with_parts
from fedjax_sim.algorithms.local_rule import Client, LocalRule, Outcome, Tree, Variables
from fedjax_sim.algorithms.methods.losses.fedprox import proximal

_FIXED = {
    **dict.fromkeys(("local", "server"), "FedDyn's server step adds back the drift that its clients accumulate"),
    "weighting": "FedDyn's means are uniform; its option `objective` says whether sizes count",
}


def _step(gradient: Tree, h: Tree, params: Tree = None, *, participation: jax.Array, **_: Any) -> tuple[Tree, Tree]:
    """h is the mean of all the clients' h_k, of which a share `participation` just moved by Δ = −gradient."""
    h = tree.add_scale(h, -participation, gradient)
    return tree.sub(h, gradient), h


def _no_drift(w: Variables) -> Tree:
    return tree.zeros_like(w["params"])


def _run(lam: jax.Array, objective: str, client: Client, w: Variables, h: Tree, total: Tree) -> Outcome:
    strength = lam / (client.population * client.share) if objective == "size" else lam
    anchor = tree.sub(w["params"], h)
    fit = client.train(w, proximal(strength, anchor))
    return Outcome(fit, memory=tree.sub(fit.variables["params"], anchor))


@checked
def feddyn(
    *, lam: Positive = 0.01, objective: Literal["size", "uniform"] = "size", **parts: Unpack[Parts]
) -> Algorithm:
    """A proximal term whose anchor moves to cancel each client's drift (Acar et al. 2021)."""
    algorithm = Algorithm(
        LocalRule(_no_drift, Partial(_run, lam, objective)),
        server=optax.GradientTransformationExtraArgs(tree.zeros_like, _step),
        weighting="uniform",
        fixed=_FIXED,
        needs_one_start="FedDyn's drifts are all measured from the server's one model",
    )
    return with_parts(algorithm, **parts)
