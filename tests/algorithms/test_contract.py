"""What every algorithm must do, on a model with batch norm and dropout and on unequal clients."""

import dataclasses

import flax.linen as nn
import numpy as np
import optax
import pytest

import fedjax_sim as fs
from fedjax_sim.algorithms.catalogue import ALGORITHMS, SERVERS
from fedjax_sim.runs import checkpoints

SGD = optax.sgd(0.05, momentum=0.5)


class Net(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(use_running_average=not train, momentum=0.7)(nn.Dense(8, use_bias=False)(x))
        return nn.Dense(3)(nn.Dropout(0.1, deterministic=not train)(nn.tanh(x)))


def all_but_one(round):
    return [k for k in range(6) if k != round % 6]


@pytest.fixture(scope="module", params=ALGORITHMS)
def make(request, federation):
    """Makes the algorithm's simulation. A client sits out each round, unless the method picks its own."""
    name = request.param
    options = {"server_learning_rate": 0.1} if name in SERVERS and name != "fedavgm" else {}
    picks_its_own = name in ("rand", "poc", "centralised", "fedbuff", "fedasync")
    algorithm = ALGORITHMS[name](**options, **{} if picks_its_own else {"selection": all_but_one})
    federation = dataclasses.replace(federation, random_within_class=True)  # its rows were dealt by label alone
    return lambda **settings: fs.Simulation(
        federation, Net(), algorithm, **{"optimizer": SGD, "batch_size": 16, "width": 1} | settings
    )


@pytest.fixture(scope="module")
def reached(make, states):
    return states(make(), 12)


def test_it_learns(make, reached):
    simulation, last = make(), reached[-1]
    while len(last.selected) > 1 and last.selected.sum() < 60:  # FedAsync's rounds are single updates
        last, _ = simulation.round(last)
    before, after = (simulation.evaluate(state) for state in (reached[0], last))
    assert after["accuracy"] > 0.8
    assert after["loss"] < 0.6 * before["loss"]


def test_it_resumes_from_a_checkpoint_to_the_same_bits(make, reached, flat, tmp_path):
    checkpoints.Saver(tmp_path).save(reached[4], None, [], {})
    simulation = make(threads=1)
    state = checkpoints.restore(tmp_path).state(simulation.init(), simulation.setup.fresh)
    for _ in range(8):
        state, _ = simulation.round(state)
    np.testing.assert_array_equal(flat(state), flat(reached[12]))


def test_width_and_the_padding_that_it_brings_change_only_rounding(make, reached, states, flat):
    # Width 4 pads the short clients with idle steps, and the second group with idle lanes.
    np.testing.assert_allclose(flat(states(make(width=4), 3)[-1]), flat(reached[3]), atol=2e-4)


def test_unselected_clients_are_left_alone(make, reached, flat):
    before, kept = reached[7], flat(reached[7]).copy()
    after, info = make().round(before)
    for client in set(range(len(before.selected))) - set(info.cohort):
        assert (after.selected[client], after.last_loss[client]) == (before.selected[client], before.last_loss[client])
        np.testing.assert_array_equal(flat(after.memories.get(client)), flat(before.memories.get(client)))
    assert (after.selected - before.selected).sum() == len(info.cohort)
    np.testing.assert_array_equal(flat(before), kept)
