import jax
import numpy as np
import optax
import pytest

import fedjax_sim as fs
from fedjax_sim import algorithms as a


def sent(attack, values, attackers):
    malicious = np.arange(len(values)) >= len(values) - attackers
    return attack.send({"w": np.array(values, np.float32)}, malicious, jax.random.key(0))["w"]


@pytest.mark.parametrize(
    ("attack", "forged"), [(a.sign_flip(), -4), (a.sign_flip(scale=5), -20), (a.ipm(), -1), (a.alie(z=1), 1)]
)
def test_beside_honest_updates_of_mean_2_and_deviation_1(attack, forged):
    assert sent(attack, [1, 2, 3, 4], 1).tolist() == [1, 2, 3, forged]


def test_alies_own_z():
    # m = 30 and f = 6 need s = 10 supporters, and Φ⁻¹(14/24) = 0.2104.
    honest = np.arange(24.0)
    assert sent(a.alie(), [*honest, *[0] * 6], 6)[-1] == pytest.approx(
        honest.mean() - 0.2104 * honest.std(ddof=1), abs=1e-3
    )


@pytest.mark.parametrize(
    ("attack", "values", "attackers"), [(a.ipm(), [1, 4], 1), (a.alie(z=1), [1, 4], 1), (a.alie(), [1, 2, 4, 4, 4], 3)]
)
def test_without_enough_honest_clients_or_a_finite_z_the_update_is_sent_as_it_is(attack, values, attackers):
    assert sent(attack, values, attackers).tolist() == values


def test_gaussian_noise_has_the_scale_and_differs_between_attackers():
    honest, first, second = sent(a.gaussian(scale=3), np.ones((3, 20_000)), 2)
    assert (honest == 1).all()
    assert (first.mean(), first.std(), np.corrcoef(first, second)[0, 1]) == pytest.approx((0, 3, 0), abs=0.06)


def test_label_flip_is_training_on_flipped_labels(federation, flat):
    settings = {"model": fs.models.Linear(3), "rounds": 2, "optimizer": optax.sgd(0.1)}
    attacked, data = fs.simulate(federation, attack=a.label_flip(fraction=0.4), **settings), federation.data
    attackers = attacked.clients["attacker"].to_numpy()
    assert attackers.sum() == 2
    flipped = fs.data.from_arrays(
        data.x_train, np.where(attackers[federation.owner], 2 - data.y_train, data.y_train), data.x_test, data.y_test
    )
    by_hand = fs.simulate(fs.partition.from_indices(flipped, federation.owner), **settings)
    np.testing.assert_array_equal(flat(attacked.variables), flat(by_hand.variables))


def test_an_attackers_nan_ends_the_run_only_if_the_aggregator_lets_it_in(federation):
    def send(updates, malicious, key):
        return jax.tree.map(lambda u: u.at[malicious].set(np.nan), updates)

    settings = {"rounds": 10, "optimizer": optax.sgd(0.5), "attack": a.Attack(0.2, send)}
    averaged, robust = (
        fs.simulate(federation, fs.models.Linear(3), a.fedavg(aggregator=rule), **settings)
        for rule in (a.mean, a.median)
    )
    assert (averaged.status, averaged.diverged_round) == ("diverged", 1)
    assert robust.status == "done"
    assert robust.history["accuracy"].iloc[-1] > 0.7


@pytest.mark.parametrize(("clients", "fraction", "attackers"), [(2, 0.2, 1), (4, 0.2, 1), (14, 0.2, 2), (4, 0, 0)])
def test_any_fraction_above_0_has_an_attacker(federation, clients, fraction, attackers):
    few = fs.partition.iid(federation.data, clients)
    assert fs.Simulation(few, fs.models.Linear(3), attack=a.sign_flip(fraction=fraction)).attackers.sum() == attackers


@pytest.mark.parametrize(
    ("clients", "attack", "message"),
    [
        (2, a.ipm(), "would never act"),
        (6, a.alie(fraction=0.7), "would never act"),
        (1, a.label_flip(), "at least 2 clients"),
        (6, a.Attack(20), "attack.fraction"),
    ],
)
def test_an_attack_that_cannot_be_what_was_asked_is_refused(federation, clients, attack, message):
    with pytest.raises(fs.InputError, match=message):
        fs.Simulation(fs.partition.iid(federation.data, clients), fs.models.Linear(3), attack=attack)
