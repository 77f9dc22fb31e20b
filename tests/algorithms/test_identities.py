"""Settings under which one algorithm must become another."""

from functools import partial

import jax
import numpy as np
import optax
import pytest

import fedjax_sim as fs
from fedjax_sim import algorithms as a

SGD = optax.sgd(0.1)
MODEL = fs.models.DNN(3, hidden=(8,))


@pytest.fixture(scope="module")
def trained(federation, states):
    def train(algorithm, rounds=3, clients=federation, **settings):
        simulation = fs.Simulation(
            clients, MODEL, algorithm, **{"optimizer": SGD, "batch_size": 16, "width": 1} | settings
        )
        return simulation, states(simulation, rounds)[-1]

    return train


@pytest.fixture(scope="module")
def weights(trained, flat):
    return lambda *args, **settings: flat(trained(*args, **settings)[1].variables)


def assert_same(found, expected):
    np.testing.assert_allclose(found, expected, atol=2e-6)


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        pytest.param(a.fedprox(mu=0), {}, id="fedprox mu 0"),
        pytest.param(a.fedprox(mu=5), {"steps": 1}, id="fedprox one step"),
        pytest.param(a.moon(mu=0), {}, id="moon mu 0"),
        pytest.param(a.moon(mu=5), {"rounds": 1}, id="moon round 1"),
        pytest.param(a.scaffold(), {"rounds": 1}, id="scaffold round 1"),
        pytest.param(a.fednova(), {"steps": 3}, id="fednova equal steps"),
        pytest.param(a.fedavgm(momentum=0), {}, id="fedavgm no momentum"),
        pytest.param(a.ditto(), {}, id="ditto's global model"),
        pytest.param(a.fedper(layers=0), {}, id="fedper no layers"),
        pytest.param(a.rand(fraction=1), {}, id="rand everyone"),
        pytest.param(a.poc(fraction=1), {}, id="poc everyone"),
    ],
)
def test_equals_fedavg(weights, algorithm, settings):
    assert_same(weights(algorithm, **settings), weights(a.fedavg(), **settings))


@pytest.mark.parametrize(
    "algorithm",
    [
        a.qfedavg(q=0),
        a.fedavg(aggregator=partial(a.trimmed_mean, trim=0)),
        a.fedavg(aggregator=partial(a.multi_krum, f=1, keep=6)),
    ],
    ids=["qfedavg", "trimmed mean", "multi-krum"],
)
def test_equals_uniform_fedavg(weights, algorithm):
    uniform = weights(a.fedavg(weighting="uniform"))
    assert_same(weights(algorithm), uniform)
    assert np.abs(uniform - weights(a.fedavg())).max() > 1e-2


def test_pow_d_with_no_spare_candidates_is_rand(weights):
    assert_same(weights(a.poc(fraction=0.5, d=3)), weights(a.rand(fraction=0.5)))


def test_cpow_d_on_the_full_batch_is_pow_d(weights):
    assert_same(*(weights(a.poc(variant=variant, d=5), batch_size=240) for variant in ("cpow_d", "pow_d")))


def test_fednova_with_mu_and_equal_steps_is_fedprox(weights):
    assert_same(weights(a.fednova(mu=0.5), steps=3), weights(a.fedprox(mu=0.5), steps=3))


def test_one_full_batch_step_is_centralised_gradient_descent(weights):
    assert_same(weights(a.fedavg(), batch_size=240), weights(a.centralised(), batch_size=240))


def test_one_client_is_centralised_training_and_scaffold_adds_nothing(weights, federation):
    alone = fs.partition.iid(federation.data, clients=1)
    fedavg = weights(a.fedavg(), clients=alone)
    assert_same(weights(a.centralised()), fedavg)
    assert_same(weights(a.scaffold(), clients=alone), fedavg)


def test_centralised_training_does_as_much_work_a_round_as_all_the_clients(weights):
    assert_same(
        weights(a.centralised(), rounds=1, epochs=6, batch_size=240),
        full := weights(a.centralised(), rounds=6, batch_size=240),
    )
    assert_same(weights(a.centralised(), rounds=1, steps=1, batch_size=240), full)  # a step for each of 6 clients


@pytest.mark.parametrize("steps", [1, 3])
def test_dittos_personal_epoch_covers_every_row_whatever_the_steps(trained, flat, steps):
    personal, alone = (
        flat([simulation.client_variables(state, client) for client in range(6)])
        for simulation, state in (trained(a.ditto(lam=0, personal_epochs=1), steps=steps), trained(a.local()))
    )
    assert_same(personal, alone)


@pytest.mark.parametrize("weighting", ["size", "uniform"])
def test_scaffolds_server_control_stays_the_mean_of_the_clients(trained, federation, flat, weighting):
    _, state = trained(a.scaffold(selection=partial(a.uniform, fraction=0.3), weighting=weighting), rounds=4)
    shares = federation.sizes / 240 if weighting == "size" else np.full(6, 1 / 6)
    assert_same(flat(state.total), sum(shares[k] * flat(memory.rule) for k, memory in state.memories.items()))


def test_scaffolds_mean_gradient_is_the_papers_displacement_under_sgd(trained, flat):
    simulation, before = trained(a.scaffold(selection=lambda round: [4] if round == 3 else [2, 4]), rounds=2)
    after, _ = simulation.round(before)
    moved = flat(before.variables) - flat(after.variables)  # client 4 is alone, so this is w − v
    expected = flat(before.memories[4].rule) - flat(before.total) + moved / (len(simulation.batches(3, 4)) * 0.1)
    assert_same(flat(after.memories[4].rule), expected)


@pytest.mark.parametrize("algorithm", [a.ditto(lam=0), a.fedper(layers=2)], ids=["ditto", "fedper"])
def test_equals_local_training(trained, flat, algorithm):
    found, expected = (
        [flat(s.client_variables(state, k)) for k in range(6)] for s, state in map(trained, (algorithm, a.local()))
    )
    assert_same(found, expected)
    assert np.abs(expected[0] - expected[5]).max() > 1e-2


def test_fedadam_and_fedyogi_agree_in_round_1_only(weights):
    assert_same(weights(a.fedadam(), rounds=1), weights(a.fedyogi(), rounds=1))
    assert np.abs(weights(a.fedadam(b2=0.5)) - weights(a.fedyogi(b2=0.5))).max() > 1e-4


def test_the_order_of_the_clients_changes_nothing(weights, federation):
    backwards = fs.partition.from_indices(federation.data, federation.indices[::-1])
    assert_same(*(weights(a.fedavg(), clients=c, batch_size=128, epochs=2) for c in (federation, backwards)))


def test_parts_combine(trained, flat):
    algorithm = a.moon(
        selection=partial(a.pow_d, fraction=0.8, d=6),
        aggregator=partial(a.trimmed_mean, trim=0.2),
        server=a.fedadam(server_learning_rate=0.05).server,
    )
    simulation, state = trained(algorithm, rounds=20)
    assert simulation.evaluate(state)["accuracy"] > 0.8
    assert state.selected.sum() == 20 * 5
    assert flat(jax.tree.leaves(state.server)).any()
