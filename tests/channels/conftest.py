import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import fedjax_sim as fs
from fedjax_sim.engine.compiling import users_code


class Dot(nn.Module):
    """The product of a row with weights that start from 0, and that are held in two arrays of one shape."""

    @nn.compact
    def __call__(self, x):
        halves = [self.param(name, nn.initializers.zeros, (x.shape[1] // 2,)) for name in "ab"]
        return x @ jnp.concatenate(halves)


def gain(outputs, targets):
    return -outputs


SGD = optax.sgd(1.0)


@pytest.fixture(autouse=True, scope="module")
def _always_quick(quick_compiling):
    pass


@pytest.fixture(scope="session")
def sending():
    """A simulation in which a row's gradient is minus that row. So by default client k's update is always `rows[k]`."""

    def simulation(rows, owners=None, **settings):
        x = np.asarray(rows, np.float32)
        data = fs.data.from_arrays(x, np.ones(len(x)), x[:1], [1.0], task="regression")
        clients = fs.partition.from_indices(data, np.arange(len(x)) if owners is None else np.asarray(owners))
        with users_code(may_change=False):  # so that they share compiled code
            return fs.Simulation(clients, Dot(), **{"optimizer": SGD, "loss": gain, "threads": 1} | settings)

    return simulation


@pytest.fixture(scope="session")
def play(flat):
    """Each round's change of the model as a row, each round's info, and the last state."""

    def rounds(simulation, count):
        state, infos, models = simulation.init(), [], []
        for _ in range(count):
            models.append(flat(state.variables))
            state, info = simulation.round(state)
            infos.append(info)
        return np.diff([*models, flat(state.variables)], axis=0), infos, state

    return rounds
