"""Checking a simulation's arguments against each other, and turning them into the engine's parts."""

from typing import Any

import jax
import numpy as np
import optax

from fedjax_sim import kernels
from fedjax_sim._errors import InputError
from fedjax_sim._options import Probability, check_value
from fedjax_sim.algorithms import Algorithm, Attack, LocalRule
from fedjax_sim.algorithms._local_rule import Loss, Variables
from fedjax_sim.algorithms._optimizers import is_optimizer
from fedjax_sim.engine._batches import Batching, require_countable
from fedjax_sim.engine._compiling import SMALL_VALUES
from fedjax_sim.engine._federation import Federation
from fedjax_sim.engine._objective import Objective, cross_entropy, mae, mse
from fedjax_sim.kernels._backend import chosen, resolve
from fedjax_sim.models._network import adapt
from fedjax_sim.models._transfer import trainable
from fedjax_sim.partition import Clients

_LOSSES_OF_LOGITS = (cross_entropy, optax.softmax_cross_entropy_with_integer_labels)


def check_arguments(clients: Any, algorithm: Any, optimizer: Any, attack: Any) -> None:
    if not isinstance(clients, Clients):
        raise InputError(f"clients must come from a partitioner, such as partition.iid(data), not {clients!r:.80}")
    if not len(clients.data.y_test):
        raise InputError("these clients were split from labels alone, or without test rows; training needs a dataset")
    if not isinstance(algorithm, Algorithm):
        raise InputError(f"algorithm must be a recipe's result, such as algorithms.fedavg(), not {algorithm!r:.80}")
    if not isinstance(algorithm.local, LocalRule):
        raise InputError(f"local must be an algorithms.LocalRule, not {algorithm.local!r:.80}")
    if not is_optimizer(algorithm.server):
        raise InputError(f"server must be an Optax optimiser, not {algorithm.server!r:.80}")
    bare = getattr(optimizer, "__module__", "").startswith("optax.") and callable(optimizer)
    if bare or not is_optimizer(optimizer(1) if callable(optimizer) else optimizer):
        raise InputError("optimizer must be an Optax optimiser, such as optax.sgd(0.1), or map the round to one")
    if not isinstance(attack, Attack):
        raise InputError(f"attack must be an algorithms.Attack, such as algorithms.sign_flip(), not {attack!r:.80}")
    check_value(Probability, attack.fraction, "attack.fraction")
    if algorithm.pooled and attack.send:
        raise InputError("centralised training sends no updates, so there are none to attack")


def check_attack(attack: Attack, attackers: np.ndarray, cohort: int) -> None:
    """Refuse an attack that could not be what was asked for in any cohort of this size."""
    count, honest = int(attackers.sum()), int((~attackers).sum())
    if not count or not (attack.send or attack.relabel):
        return
    if len(attackers) == 1 and attack.fraction < 1:
        raise InputError(f"an attack.fraction of {attack.fraction} needs at least 2 clients, and there is 1")
    possible = range(max(cohort - honest, 1), min(count, cohort) + 1)
    if attack.can_forge and not any(attack.can_forge(f, cohort - f) for f in possible):
        raise InputError(
            f"this attack would never act, with {count} of {len(attackers)} clients attacking and {cohort} in a round: "
            "it forges its update from those of at least 2 honest clients, and alie without z needs an honest "
            "majority. Use more clients a round, or lower attack.fraction"
        )


def batching(
    federation: Federation, algorithm: Algorithm, size: int, epochs: int | None, steps: int | None
) -> Batching:
    if epochs and steps:
        raise InputError("give epochs or steps, not both")
    # A batch beyond the largest client would be all padding; a power of two lets other partitions share the shape.
    size = min(size, 1 << int(federation.sizes.max() - 1).bit_length(), len(federation.labels))
    if algorithm.pooled and steps:
        steps *= len(federation.clients)  # the work of a federated round, as with epochs
    work = Batching(size, epochs or 1, steps)
    require_countable(work.most_steps(federation.sizes.max()))
    return work


def objective(federation: Federation, model: Any, loss: Loss | None, kernel: str, scope: object) -> Objective:
    data, x = federation.clients.data, federation.store_shapes.x
    example = jax.eval_shape(federation.scaling, jax.ShapeDtypeStruct((2, *x.shape[1:]), x.dtype))
    network, regression = adapt(trainable(model), example), data.task == "regression"
    if network.output_shape not in (((), (1,)) if regression else ((data.classes,),)):
        wanted = "1 for a regression" if regression else f"{data.classes}, one for each class of the data"
        raise InputError(f"the model's outputs have shape {network.output_shape} a row, and it needs {wanted}")
    if loss in ((cross_entropy,) if regression else (mse, mae)):
        raise InputError(f"the loss {loss.__name__} does not suit a {data.task}")  # type: ignore[union-attr]
    kernel = chosen() if kernel == "auto" else kernel  # read now, as worker threads do not see the caller's context
    with kernels.using(kernel):
        build = resolve().build
    loss = loss or (mse if regression else cross_entropy)
    if network.probabilities and loss in _LOSSES_OF_LOGITS:
        raise InputError(
            f"the model {type(model).__name__} ends in a softmax or a sigmoid, but the cross-entropy loss takes logits "
            "and applies the softmax itself. Return the last layer's outputs as they are, or set client.loss "
            "(loss= in Python) to a loss on probabilities"
        )
    return Objective(network, loss, federation.scaling, regression, x.size < SMALL_VALUES, kernel, scope, build)


def fitting(variables: Any, shapes: Variables) -> Variables:
    """`variables` in the model's types, if they have its layers and shapes."""
    given, wanted = (
        {jax.tree_util.keystr(p): leaf for p, leaf in jax.tree.leaves_with_path(t)} for t in (variables, shapes)
    )
    for path in wanted | given:
        found, needed = (f"shape {np.shape(tree[path])}" if path in tree else "nothing" for tree in (given, wanted))
        if found != needed:
            raise InputError(
                f"the initial weights do not fit the model: at {path} they have {found}, and it has {needed}"
            )
    leaves = (np.asarray(given[path], leaf.dtype) for path, leaf in wanted.items())
    return jax.tree.unflatten(jax.tree.structure(shapes), leaves)
