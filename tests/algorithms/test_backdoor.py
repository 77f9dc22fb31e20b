import numpy as np
import optax
import pandas as pd
import pytest

import fedjax_sim as fs
from fedjax_sim import algorithms as a
from fedjax_sim.analysis.attack_metrics import durability

RUN = {"model": fs.models.Linear(4), "optimizer": optax.sgd(0.5), "batch_size": 8}


@pytest.fixture(scope="module")
def clients():
    """Five unequal clients of 6×6 images, on which a pixel of the last row gives the class away."""
    y = np.arange(88) % 4
    x = np.zeros((88, 6, 6, 1), np.uint8)
    x[np.arange(88), 5, y] = 255
    data = fs.data.from_arrays(x[:80], y[:80], x[80:], y[80:])
    return fs.partition.from_indices(data, np.repeat(np.arange(5), [10, 12, 14, 20, 24]))


def poisoned(attack, data, rank=0):
    blank = np.zeros((10, 6, 6, 1), np.uint8)
    return attack.poison(blank, np.full(10, 3), data, np.random.default_rng(0), rank, attackers=4)


def test_a_share_of_the_rows_gets_the_trigger_and_the_target(clients):
    x, y = poisoned(a.backdoor(), clients.data)
    assert sorted(zip(x[:, :3, :3].sum(axis=(1, 2, 3)) / 255, y, strict=True)) == [(0, 3)] * 7 + [(9, 0)] * 3
    assert x.sum() == 27 * 255


def test_each_attacker_draws_one_part_of_a_distributed_trigger_and_the_test_draws_all(clients):
    attack, data = a.backdoor(share=1, parts=3, target=2), clients.data
    for rank in range(4):
        assert np.argwhere(poisoned(attack, data, rank)[0][0, :, :, 0]).tolist() == [[rank % 3, j] for j in range(3)]
    x, y = attack.goal(data.x_test.copy(), data.y_test, data)
    assert (y.tolist(), x[:, :3, :3].min(), x[:, 5, 2].max()) == ([2] * 6, 255, 0)  # no row of the target's class


def test_it_is_training_on_poisoned_rows_from_start_to_stop_and_touches_nothing_else(clients, flat):
    before, attack = clients.data.x_train.copy(), a.backdoor(fraction=0.4, share=1, start=2, stop=2)
    attacked, clean = (fs.Simulation(clients, attack=one, **RUN) for one in (attack, None))
    x, y, rows = before.copy(), clients.data.y_train.copy(), attacked.attackers[clients.owner]
    x[rows, :3, :3], y[rows] = 255, 0
    by_hand = fs.partition.from_indices(
        fs.data.from_arrays(x, y, clients.data.x_test, clients.data.y_test), clients.owner
    )
    state = attacked.init()
    for same in (clean, fs.Simulation(by_hand, **RUN), clean):
        expected, (state, _) = same.round(state)[0], attacked.round(state)
        np.testing.assert_array_equal(flat(state.variables), flat(expected.variables))
        assert attacked.evaluate(state).items() >= clean.evaluate(state).items()
    np.testing.assert_array_equal(clients.data.x_train, before)


def test_success_is_0_for_a_perfect_model_that_ignores_the_trigger_and_1_once_it_is_learnt(clients):
    kernel = np.zeros((36, 4))
    kernel[30:34] = np.eye(4)
    perfect = {"params": {"output": {"kernel": kernel, "bias": np.zeros(4)}}}
    result = fs.simulate(clients, attack=a.backdoor(stop=8), initial_variables=perfect, rounds=10, **RUN)
    assert result.history[["accuracy", "attack_success"]].iloc[[0, -1]].to_numpy().tolist() == [[1, 0], [1, 1]]
    assert result.durability == {"rounds": 2, "at_least": True}


def test_replacement_lands_on_the_attackers_model(clients, flat):
    def silence_the_honest(updates, weights, ids):
        rows, unflatten = a.flatten(updates)
        return unflatten(rows * attackers[ids, None])

    settings = RUN | {"rounds": 1}
    attackers = fs.Simulation(clients, attack=a.backdoor(), **RUN).attackers
    own = fs.simulate(clients, attack=a.backdoor(), selection=lambda round: np.flatnonzero(attackers), **settings)
    algorithm = a.fedavg(preaggregator=silence_the_honest, server=optax.sgd(0.5))
    replaced = fs.simulate(clients, algorithm=algorithm, attack=a.backdoor(boost="replace"), **settings)
    np.testing.assert_allclose(flat(replaced.variables), flat(own.variables), atol=1e-6)


def test_boosting_leaves_batch_statistics_alone():
    rows = np.float32([2, 0.4])
    updates = {"params": {"w": rows}, "batch_stats": {"var": rows}}
    sent = a.backdoor(boost="replace").send(updates, np.array([True, False]), None, "update", [0.25, 0.75], 1)
    assert (*sent["params"]["w"], *sent["batch_stats"]["var"]) == pytest.approx((8, 0.4, 2, 0.4))


@pytest.mark.parametrize(
    ("success", "expected"), [((0.9, 0.6, 0.4, 0.7), (2, False)), ((0.4, 0.9), (0, False)), ((np.nan, 0.5), (2, True))]
)
def test_durability(success, expected):
    history = pd.DataFrame({"round": range(3 + len(success)), "attack_success": (0, 0.1, 1, *success)})
    assert durability(history, stop=2) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pixels": [(0, 0), (6, 1)]}, r"\[6, 1\] lies outside the 6×6"),
        ({"parts": 2}, "needs as many attackers, and there are 1"),
        ({"target": 7}, "unknown attack.target"),
        ({"start": 3, "stop": 2}, "would never act"),
    ],
)
def test_a_backdoor_that_cannot_be_is_refused(clients, options, message):
    with pytest.raises(fs.InputError, match=message):
        fs.Simulation(clients, attack=a.backdoor(**options), **RUN)


def test_it_needs_images_and_classes(federation, scalar):
    with pytest.raises(fs.InputError, match="draws its trigger on images"):
        fs.Simulation(federation, fs.models.Linear(3), attack=a.backdoor())
    with pytest.raises(fs.InputError, match="regression"):
        scalar([[1], [2]], a.fedavg(), attack=a.backdoor())


def test_success_under_a_personalised_method_leaves_out_the_attackers_own_models(clients):
    history = fs.simulate(clients, algorithm=a.local(), attack=a.backdoor(share=0.5), rounds=8, **RUN).history
    assert history["attack_success"].iloc[-1] < 0.05  # clients that train alone cannot be reached


@pytest.mark.parametrize(
    ("algorithm", "attack", "message"),
    [
        (a.fedcm(aggregator=a.fltrust), a.backdoor(), "would get past it"),
        (a.scaffold(aggregator=a.fltrust), a.label_flip(), "would get past it"),
        (a.fedproto(), a.backdoor(boost=3), "sends none"),
    ],
)
def test_poisoning_that_would_pass_the_defence_or_boost_nothing_is_refused(clients, algorithm, attack, message):
    with pytest.raises(fs.InputError, match=message):
        fs.Simulation(fs.partition.hold_out(clients, server=8), algorithm=algorithm, attack=attack, **RUN)
