"""A problem small enough to solve by hand: F₁ = ½(w − 1)² on 1 row, F₂ = (w + 1)² on 3, and F₃ = ½(w − 3)² on 2.

Two full-batch steps of 0.1 take client 1 from w to 1 + 0.81(w − 1), and client 2 to −1 + 0.64(w + 1). At a second a
row, with free links, their jobs take 2 s and 6 s.
"""

import math

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import fedjax_sim as fs
from fedjax_sim.engine.compiling import users_code

SGD = optax.sgd(0.1)


class Scalar(nn.Module):
    @nn.compact
    def __call__(self, x):
        return self.param("w", nn.initializers.zeros, ()) * jnp.ones(len(x))


def quadratic(w, target):
    return jnp.where(target > 0, 0.5, 1.0) * (w - target) ** 2


@pytest.fixture(scope="session")
def paced():
    """Devices whose jobs take a second a row, and no time on the wire."""
    return {"seconds_per_row": 1, "down": math.inf, "up": math.inf, "latency": 0}


@pytest.fixture(scope="session")
def by_hand():
    def simulation(algorithm, targets=([1], [-1, -1, -1]), **settings):
        y = np.concatenate(targets).astype(float)
        data = fs.data.from_arrays(np.zeros((len(y), 1)), y, np.zeros((1, 1)), [1.0], task="regression")
        clients = fs.partition.from_indices(data, np.repeat(np.arange(len(targets)), [len(own) for own in targets]))
        usual = {"optimizer": SGD, "loss": quadratic, "epochs": 2, "batch_size": 4, "threads": 1, "width": 1}
        with users_code(may_change=False):  # so that the tests share compiled code
            return fs.Simulation(clients, Scalar(), algorithm, **usual | settings)

    return simulation


class Played:
    """The states and logs of some rounds."""

    def __init__(self, simulation, rounds, state=None):
        self.simulation, self.states, self.infos = simulation, [state or simulation.init()], []
        while len(self.infos) < rounds and not (self.infos and self.infos[-1].halted):
            state, info = simulation.round(self.states[-1])
            self.states.append(state)
            self.infos.append(info)
        self.last = self.states[-1]
        self.clock = [info.clock for info in self.infos]

    @property
    def w(self):
        return [float(state.variables["params"]["w"]) for state in self.states[1:]]

    @property
    def jobs(self):
        logs = (pd.DataFrame(info.jobs).assign(round=number) for number, info in enumerate(self.infos, 1))
        return pd.concat([log for log in logs if len(log)], ignore_index=True)


@pytest.fixture(scope="session")
def play():
    return Played


@pytest.fixture(scope="session")
def weights(federation, flat):
    """The final weights of a linear model on six unequal clients."""

    def train(algorithm, rounds=3, client=None, **settings):
        usual = {"optimizer": SGD, "epochs": 2, "batch_size": 16, "threads": 1, "width": 1}
        played = Played(fs.Simulation(federation, fs.models.Linear(3), algorithm, **usual | settings), rounds)
        return flat(
            played.last.variables if client is None else played.simulation.client_variables(played.last, client)
        )

    return train
