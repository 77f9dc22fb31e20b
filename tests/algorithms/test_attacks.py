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


HONEST = np.float32([(1, -2), (2, -1), (3, -5), (4, 1), (10, -3)])  # of mean (4, −2) and deviation (√12.5, √5)
RUN = {"model": fs.models.Linear(3), "optimizer": optax.sgd(0.1), "batch_size": 16}


def forged(attack, honest=HONEST, **arguments):
    rows, malicious = np.concatenate([honest, np.zeros((2, 2), np.float32)]), np.arange(7) >= 5
    return attack.send({"w": rows}, malicious, jax.random.key(0), **arguments)["w"][5:]


@pytest.mark.parametrize(
    ("attack", "row"),
    [
        (a.alie(z=1, sign=1), (7.535534, 0.236068)),
        (a.alie(z=1), (0.464466, -4.236068)),
        (a.min_max(), (1.260227, -0.630113)),
        (a.min_max(direction="std"), (9.389386, 1.408547)),
        (a.min_sum(), (-1.440588, 0.720294)),
        (a.min_sum(direction="sign"), (4 - 18.5**0.5, -2 + 18.5**0.5)),  # the farthest honest row is √37 away
        (a.fang_krum(), (-0.646259, 0.646259)),
        (a.mimic(), (1, -2)),
        (a.mimic(target="spread"), (10, -3)),
        (a.non_finite(value="-inf"), (-np.inf, -np.inf)),
    ],
)
@pytest.mark.parametrize("scale", [1, 1e-3, 1e3])
def test_the_golden_rows_at_any_scale(attack, row, scale):
    np.testing.assert_allclose(forged(attack, scale * HONEST), scale * np.array([row, row]), rtol=5e-6)


def test_fang_trim_draws_beyond_the_honest_values_against_the_mean_for_each_attacker():
    first, second = forged(a.fang_trim())
    assert ((np.array([0.5, 1]) <= [first, second]) & ([first, second] <= np.array([1, 2]))).all()
    assert (first != second).all()
    flipped = forged(a.fang_trim(), -HONEST)
    assert ((np.array([-1, -2]) <= flipped) & (flipped <= np.array([-0.5, -1]))).all()


def test_the_line_search_against_krum():
    def krum(updates):
        return a.krum(updates, np.ones(7), f=2)

    deviation = np.sqrt([12.5, 5])
    np.testing.assert_allclose(forged(a.alie(search=True), defence=krum)[0], (4, -2) - 1.342177 * deviation, atol=1e-5)
    np.testing.assert_allclose(forged(a.ipm(search=True), defence=krum)[0], -0.225180 * np.array([4, -2]), atol=1e-5)


def test_an_attacker_tries_the_runs_own_defence_and_leaves_no_trace_in_it(federation, flat):
    def send(updates, malicious, key, defence):
        tried.extend(flat(defence(updates)) for _ in range(3))
        return updates

    tried, algorithm = [], a.fedavg(preaggregator=a.clip, aggregator=a.centred_clipping(radius=0.01))
    plain = fs.simulate(federation, algorithm=algorithm, rounds=2, **RUN)
    attacked = fs.simulate(federation, algorithm=algorithm, rounds=2, attack=a.Attack(0.2, send), **RUN)
    np.testing.assert_array_equal(flat(attacked.state), flat(plain.state))
    np.testing.assert_allclose(tried[-3:], [plain.state.aggregator] * 3, atol=1e-7)


def test_an_attack_that_names_the_message_sees_all_that_is_sent(federation):
    def send(sent, malicious, key, message):
        seen.add(message)
        return sent

    for algorithm, messages in (
        (a.scaffold(), "update tally"),
        (a.qfedavg(), "update report"),
        (a.mime(), "update measurement"),
    ):
        seen = set()
        fs.Simulation(federation, algorithm=algorithm, attack=a.Attack(0.2, send), **RUN)
        assert seen == set(messages.split())


def by_hand(updates, malicious, key):
    return {"params": jax.tree.map(lambda rows: rows.at[malicious].set(1e6), updates["params"])}


@pytest.mark.parametrize("attack", [a.gaussian(scale=1e6), a.Attack(0.2, by_hand)], ids=["built in", "plain"])
@pytest.mark.parametrize("recipe", [a.scaffold, a.mime, a.mimelite, a.fedcm])
def test_what_is_sent_beside_the_update_is_forged_too_and_passes_the_defence(federation, flat, recipe, attack):
    def kept(aggregator):
        settings = RUN if recipe is a.fedcm else RUN | {"optimizer": optax.sgd(0.1, momentum=0.5)}
        simulation = fs.Simulation(federation, algorithm=recipe(aggregator=aggregator), attack=attack, **settings)
        state, _ = simulation.round(simulation.init())
        return np.abs(flat((state.total, state.server_rule))).max()

    assert kept(a.median) < 10 < 1e3 < kept(a.mean)


def test_a_defended_total_is_the_defences_result_on_every_clients_own_sum(federation, states, flat):
    def control(aggregator, **parts):
        algorithm = a.scaffold(aggregator=aggregator, selection=lambda round: np.arange(4) + round % 3, **parts)
        return states(fs.Simulation(federation, algorithm=algorithm, **RUN), 5)[-1]

    state = control(a.median)
    np.testing.assert_allclose(
        flat(state.total), np.median([flat(own) for own in state.memories.values()], axis=0), atol=1e-6
    )
    np.testing.assert_allclose(flat(control(lambda u, w: a.mean(u, w)).total), flat(control(a.mean).total), atol=1e-6)


def test_an_attack_is_refused_where_the_defence_cannot_judge_the_tallies(federation):
    clients = fs.partition.hold_out(federation, server=9)
    with pytest.raises(fs.InputError, match="would get past it"):
        fs.Simulation(clients, algorithm=a.scaffold(aggregator=a.fltrust), attack=a.sign_flip(), **RUN)


@pytest.mark.parametrize(("share", "poisoned"), [(0, 0), (0.01, 1), (0.5, 2)])
def test_a_backdoor_with_a_small_share_still_poisons_a_row(share, poisoned):
    data, rng = fs.data.load("digits"), np.random.default_rng(0)
    poison = fs.algorithms.backdoor(share=share, target=0).poison
    _, labels = poison(data.x_train[:5].copy(), np.ones(5, int), data=data, rng=rng, rank=0, attackers=1)
    assert np.sum(labels == 0) == poisoned
