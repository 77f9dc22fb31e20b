import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import fedjax_sim as fs


class Scalar(nn.Module):
    """One weight, from 0, which is the output whatever the input."""

    @nn.compact
    def __call__(self, x):
        return self.param("w", nn.initializers.zeros, ()) * jnp.ones(len(x))


@pytest.fixture(scope="session")
def scalar():
    """A simulation of one weight, on clients given by their targets, under SGD at 0.1."""
    sgd = optax.sgd(0.1)

    def simulation(targets, algorithm, **settings):
        y = np.concatenate(targets).astype(float)
        data = fs.data.from_arrays(np.zeros((len(y), 1)), y, np.zeros((1, 1)), [1.0], task="regression")
        clients = fs.partition.from_indices(data, np.repeat(np.arange(len(targets)), [len(own) for own in targets]))
        return fs.Simulation(
            clients, algorithm=algorithm, **{"model": Scalar(), "optimizer": sgd, "threads": 1} | settings
        )

    return simulation


@pytest.fixture(scope="session")
def states():
    """The states of a simulation from round 0."""

    def run(simulation, rounds):
        reached = [simulation.init()]
        for _ in range(rounds):
            reached.append(simulation.round(reached[-1])[0])
        return reached

    return run
