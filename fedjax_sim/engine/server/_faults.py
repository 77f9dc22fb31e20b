"""Why a round left no usable model, in a sentence that names the part and the array."""

from collections.abc import Sequence

import jax
import numpy as np

from fedjax_sim.algorithms.local_rule import Tree, Variables
from fedjax_sim.algorithms.tree_leaves import is_key
from fedjax_sim.engine.executor._program import Memory
from fedjax_sim.models.network import Layer

_EPSILON = 1e-5  # what Flax's batch norm adds to a variance before it takes the root


def of_training(memories: dict[int, Memory], clients: np.ndarray, losses: np.ndarray, update: Variables) -> str:
    """`clients` are the honest ones that failed, and `update` is that of the first, or a sum that includes it."""
    memory = memories.get(int(clients[0]))
    array = _not_finite(update) or (memory and (_not_finite(memory.private) or _not_finite({"memory": memory.rule})))
    who = f"client {clients[0]}" + (f" and {len(clients) - 1} more" if len(clients) > 1 else "")
    return (
        f"local training on {who} made {array or 'the loss'} infinite or NaN, at a mean loss of {losses[0]:.3g}; "
        "try a lower learning rate, or client.clip_norm"
    )


def of_server(update: Variables, variables: Variables, attacked: bool) -> str:
    """`update` is the aggregate, which the server's step turned into the non-finite `variables`."""
    if array := _not_finite(update):
        cause = "the aggregator let an attacker's update in" if attacked else "every client's update was finite"
        return f"the aggregate of {array} is infinite or NaN: {cause}"
    return f"the server's step made {_not_finite(variables)} infinite or NaN; try a lower server learning rate"


def of_part(who: str, model: Variables) -> str | None:
    array = _not_finite(model)
    return array and f"{who} made {array} infinite or NaN"


def of_variances(variables: Variables, layers: Sequence[Layer], attacked: bool) -> str | None:
    """A mean of variances is one too, but what another aggregator returns need not be."""
    for layer in layers:
        if layer.kind != "batch_norm":
            continue
        statistics = variables.get("batch_stats", {})
        for name in layer.path:
            statistics = statistics.get(name, {})
        if "var" in statistics and (lowest := np.asarray(statistics["var"]).min()) <= -_EPSILON:
            return (
                f"aggregation made the variance batch_stats/{'/'.join(layer.path)}/var negative ({lowest:.3g}), so "
                "that batch norm gives NaN. "
                + ("An attacker's update covers" if attacked else "The updates cover")
                + " the batch statistics too. An aggregator that adds noise or rescales should change only "
                "updates['params'], and return the mean of updates['batch_stats']; fedbn keeps them on the clients"
            )
    return None


def _not_finite(tree: Tree) -> str | None:
    for path, leaf in jax.tree.leaves_with_path(tree):
        if not is_key(leaf) and not np.isfinite(leaf).all():
            return jax.tree_util.keystr(path, simple=True, separator="/")
    return None
