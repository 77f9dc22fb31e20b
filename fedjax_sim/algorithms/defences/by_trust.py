"""Rules that weigh each client by the direction of its updates."""

from collections.abc import Callable

import jax
import numpy as np

from fedjax_sim._calling import asks
from fedjax_sim.algorithms.aggregators import Log, StatefulAggregator, flatten, no_log
from fedjax_sim.algorithms.defences._cohort import Cohort, average, norms, weighs_equally
from fedjax_sim.algorithms.local_rule import Tree, Variables

_EPSILON = 1e-5


@weighs_equally("always")
@asks("log")
def fltrust(
    updates: Tree,
    weights: jax.Array,
    variables: Variables,
    train_on_server: Callable[[Variables], Variables],
    log: Log = no_log,
) -> Tree:
    """Trusts an update as far as it points along the server's own, from holdout.server (Cao et al. 2021)."""
    cohort = Cohort.of(updates, weights)
    own, _ = flatten(jax.tree.map(lambda v, w: np.subtract(v, w)[None], train_on_server(variables), variables))
    directions = _directions(cohort.rows)
    trust = np.maximum(np.einsum("mp,p->m", directions, _directions(own)[0]), 0)
    log(rejected=cohort.rejected(trust > 0))
    return cohort.unflatten(norms(own) * average(directions, trust) if trust.any() else np.zeros(own.size))


def foolsgold() -> StatefulAggregator:
    """Weighs down clients whose summed updates point the same way as another's (Fung et al. 2020)."""

    def init(variables: Tree, clients: int) -> np.ndarray:
        return np.broadcast_to(np.float32(0), (clients, sum(leaf.size for leaf in jax.tree.leaves(variables))))

    @weighs_equally("always")
    def update(updates: Tree, weights: jax.Array, history: np.ndarray, ids: np.ndarray) -> tuple[Tree, Tree, dict]:
        cohort = Cohort.of(updates, weights)
        trust = np.zeros(cohort.require(2, "foolsgold", "a pair"))
        finite, history = np.isfinite(norms(cohort.rows)), np.require(history, requirements="W")  # the first is a view
        if finite.any():
            senders = np.asarray(ids)[cohort.present][finite]
            with np.errstate(over="ignore"):  # an attacker may send anything
                np.add.at(history, senders, cohort.rows[finite])
            trust[finite] = _trust_in(history[senders])
        result = average(cohort.rows, trust) if trust.any() else np.zeros(history.shape[1])
        return cohort.unflatten(result), history, {"rejected": cohort.rejected(trust > 0)}

    return StatefulAggregator(init, update)


def _trust_in(histories: np.ndarray) -> np.ndarray:
    directions = _directions(histories)
    similarity = directions @ directions.T
    np.fill_diagonal(similarity, 0)
    highest = similarity.max(axis=1) + _EPSILON
    similarity *= np.minimum(1, highest[:, None] / highest)  # pardons a client that resembles a more suspect one
    trust = np.clip(1 - similarity.max(axis=1), 0, 1)
    trust[trust < 1e-12] = 0  # equal histories, whose cosine was rounded to just under 1
    if not trust.any():
        return trust
    trust /= trust.max()
    trust[trust > 1 - 1e-12] = 0.99
    return np.clip(np.log(trust / (1 - trust) + _EPSILON) + 0.5, 0, 1)


def _directions(rows: np.ndarray) -> np.ndarray:
    """Rows of length 1, and zeros for one that is zero or not finite."""
    lengths = norms(rows)[:, None]
    return np.divide(rows, lengths, out=np.zeros(rows.shape), where=(lengths > 0) & np.isfinite(lengths))
