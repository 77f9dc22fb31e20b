"""Central and local privacy within a run, on clients whose updates are known."""

import itertools
import math

import numpy as np
import optax
import pytest

import fedjax_sim as fs
from fedjax_sim import algorithms as a
from fedjax_sim import compression
from fedjax_sim.privacy import central, epsilon_of, local
from fedjax_sim.privacy.guarantee import CentralGuarantee

pytest.importorskip("dp_accounting")

ROWS = np.array([[3, 4], [0.3, 0.4], [0, 0], [0, 0]])
ZEROS = np.zeros((4, 2000))


def poisson(fraction):
    return {"name": "poisson", "fraction": fraction}


@pytest.mark.parametrize("attack", [None, a.gaussian(fraction=0)], ids=["summed", "stacked"])
def test_the_clipped_sum_is_divided_by_the_expected_cohort(sending, play, attack):
    simulation = sending(ROWS, privacy=central(noise_multiplier=0), attack=attack)
    changes, (info,), state = play(simulation, 1)
    np.testing.assert_allclose(changes, [[0.225, 0.3]], rtol=1e-6)
    assert (info.logs["clipped"], simulation.evaluate(state)["epsilon"]) == (0.25, math.inf)
    assert simulation.setup.executor.summed == (attack is None)  # so that memory does not follow the cohort


def test_neither_the_sum_nor_the_servers_optimiser_shows_the_cohorts_size(sending, play):
    def step(gradient, state, params, participation):
        return optax.tree.scale(-participation, gradient), state

    algorithm = a.fedavg(server=optax.GradientTransformationExtraArgs(lambda _: (), step))
    privacy = central(noise_multiplier=0)
    changes, infos, _ = play(sending([[3, 4]] * 4, algorithm=algorithm, privacy=privacy, selection=poisson(0.5)), 8)
    sizes = [len(info.cohort) for info in infos]
    assert len(set(sizes)) > 2
    np.testing.assert_allclose(changes, 0.5 * np.outer(sizes, [0.6, 0.8]) / 2, atol=1e-6)


def test_sizes_count_only_up_to_a_cap(sending, play):
    rows, owners = [[1, 0]] * 3 + [[0, 1]], [0, 0, 0, 1]
    for cap, expected in (None, [1 / 2, 1 / 2]), (2, [1 / 1.5, 0.5 / 1.5]):
        changes = play(sending(rows, owners, privacy=central(noise_multiplier=0, size_cap=cap)), 1)[0]
        np.testing.assert_allclose(changes, [expected], rtol=1e-6)


@pytest.mark.parametrize(("privacy", "deviation"), [(central, 3 * 2 / 4), (local, 3 * 2 / math.sqrt(4))])
def test_every_value_gets_noise_of_its_own_in_every_round(sending, play, privacy, deviation):
    changes = play(sending(ZEROS, privacy=privacy(noise_multiplier=3, clip=2)), 3)[0]
    by_array_and_round = changes.reshape(6, 1000)
    np.testing.assert_allclose(by_array_and_round.std(axis=1), deviation, rtol=0.08)
    assert np.abs(np.corrcoef(by_array_and_round) - np.eye(6)).max() < 0.12
    assert changes.all()


def test_an_empty_cohort_is_a_round_like_any_other(sending):
    simulation = sending(ROWS[:3], privacy=central(noise_multiplier=1), selection=poisson(0.01))
    state, spent, empty = simulation.init(), [0], 0
    for _ in range(4):
        before, (state, info) = state, simulation.round(state)
        empty += not len(info.cohort)
        assert state.variables["params"]["a"] != before.variables["params"]["a"]
        spent.append(simulation.evaluate(state)["epsilon"])
    assert empty >= 3 and np.all(np.diff(spent) > 0)


def test_an_update_that_is_not_finite_counts_as_zero(sending, play):
    nan = a.non_finite(fraction=0.25)
    changes, (info,), _ = play(sending([[3, 4]] * 4, privacy=central(noise_multiplier=0), attack=nan), 1)
    np.testing.assert_allclose(changes, [[0.45, 0.6]], rtol=1e-6)
    assert info.logs["non_finite"] == 1
    changes, (info,), _ = play(sending([[3e38, 0], [3, 4]], privacy=local(noise_multiplier=0), steps=2), 1)
    np.testing.assert_allclose(changes, [[0.3, 0.4]], rtol=1e-6)
    assert info.logs["non_finite"] == 1 and not info.diverged


def test_central_clipping_comes_after_compression_and_local_noise_before_it(sending, play):
    lengthening = compression.rand_k(fraction=0.5)
    changes = play(sending([[0.7, 0.7]], privacy=central(noise_multiplier=0), compression=lengthening), 1)[0]
    assert sorted(changes[0]) == pytest.approx([0, 1])
    assert (
        np.count_nonzero(play(sending([[0, 0]], privacy=local(noise_multiplier=1), compression=lengthening), 1)[0]) == 1
    )


def test_the_adaptive_norm_grows_while_most_are_clipped_and_nears_their_median(sending, play):
    privacy = central(noise_multiplier=0, adaptive=True, clip=1)
    assert play(sending([[6, 8]] * 4, privacy=privacy), 2)[1][1].logs["clip"] == pytest.approx(math.exp(0.1))
    assert 2 <= play(sending([[0.5, 0], [2, 0], [3, 0], [40, 0]], privacy=privacy), 30)[1][-1].logs["clip"] <= 3


def test_the_count_of_adaptive_clipping_gets_its_noise_and_the_update_the_rest(sending, play):
    privacy = central(noise_multiplier=0.3, adaptive=True, count_noise=0.25, clip=1, clip_rate=0.01)
    changes, infos, _ = play(sending(np.eye(4, 2000) * [[0], [0], [9], [9]], privacy=privacy), 100)
    assert changes[0].std() == pytest.approx(0.375 / 4, rel=0.05)  # (0.3⁻² − 0.5⁻²)^(−1/2)
    assert np.diff(np.log([info.logs["clip"] for info in infos])).std() == pytest.approx(0.01 * 0.25 / 4, rel=0.2)


@pytest.mark.parametrize(
    ("selection", "options", "epsilon"),
    [
        (poisson(0.1), {}, 2.3374),
        ({"name": "uniform", "fraction": 0.1}, {}, 7.0466),
        ({"name": "uniform", "fraction": 0.1}, {"neighbours": "replace"}, 14.0538),
        (a.cyclic(fraction=0.04), {}, 4.377178),  # four turns at σ = 2
    ],
)
def test_a_cohort_is_accounted_as_it_is_drawn(sending, selection, options, epsilon):
    simulation = sending(np.ones((1000, 2)), privacy=central(noise_multiplier=2, **options), selection=selection)
    assert simulation.privacy(simulation.init()._replace(round=100))["epsilon"] == pytest.approx(epsilon, rel=1e-3)


def test_correlated_noise_follows_its_recursion_with_turns_kept_apart_and_no_round_beyond_the_last(sending, play):
    privacy = central(noise_multiplier=1, noise="blt", decays=(0.9, 0.5), scales=(0.2, 0.3))
    simulation = sending(ZEROS, privacy=privacy, selection=a.cyclic(fraction=0.5), rounds=6)
    changes, infos, state = play(simulation, 6)
    coefficients = [1] + [0.2 * 0.9**j + 0.3 * 0.5**j for j in range(5)]
    undone = np.array([coefficients[t::-1] @ changes[: t + 1] for t in range(6)])
    np.testing.assert_allclose(undone.std(axis=1), 2.576599 / 2, rtol=0.06)
    assert np.abs(np.corrcoef(undone) - np.eye(6)).max() < 0.08
    assert all(set(one.cohort).isdisjoint(other.cohort) for one, other in itertools.pairwise(infos))
    assert simulation.evaluate(state._replace(round=3))["epsilon"] < simulation.evaluate(state)["epsilon"]
    assert simulation.evaluate(state)["epsilon"] == pytest.approx(4.377178)
    with pytest.raises(fs.InputError, match="set for 6 rounds"):
        simulation.round(state)


@pytest.mark.parametrize(("clients", "fraction"), [(7, 0.4), (10, 0.3), (5, 1)])
def test_cyclic_turns_are_as_far_apart_as_is_accounted(clients, fraction):
    (init, select), rng = a.cyclic(fraction=fraction), np.random.default_rng(0)
    order, turns = init(clients), np.zeros((30, clients), bool)
    for round in range(30):
        cohort, order = select(order, rng=rng, round=round + 1, sizes=np.ones(clients))
        turns[round, cohort] = True
    assert min(np.diff(np.flatnonzero(own)).min() for own in turns.T) == clients // len(cohort)


def test_local_privacy_counts_each_clients_turns_at_twice_the_clipping_norm(sending, play):
    simulation = sending(ROWS, privacy=local(noise_multiplier=1), selection=poisson(0.4))
    state = play(simulation, 3)[2]
    spent = simulation.setup.channels.spent_by_client(state.channels)["epsilon"]
    assert len(set(state.selected)) > 1 and simulation.evaluate(state)["epsilon"] == spent.max()
    assert spent.tolist() == [turns and epsilon_of(noise_multiplier=0.5, steps=int(turns)) for turns in state.selected]
    once = sending(ROWS, privacy=local(noise_multiplier=1))
    assert once.evaluate(play(once, 1)[2])["epsilon"] == pytest.approx(9.9973, abs=1e-4)


def test_a_local_target_allows_for_every_turn_that_a_protocol_can_give(sending, play):
    twice = a.hierarchical(edges=2, edge_rounds=2)
    simulation = sending(ROWS, privacy=local(epsilon=4), protocol=twice, rounds=2)
    assert 3.96 <= simulation.evaluate(play(simulation, 2)[2])["epsilon"] <= 4
    simulation = sending(ROWS, privacy=local(epsilon=4), protocol=twice._replace(most_turns=1), rounds=2)
    _, infos, state = play(simulation, 2)
    assert "would pass its target" in infos[1].halted and simulation.evaluate(state)["epsilon"] <= 4


def test_the_audit_agrees_with_our_mechanism_and_catches_one_with_half_the_noise(sending, play, monkeypatch, caplog):
    def audited():
        simulation = sending(np.zeros((2, 20_000)), privacy=central(noise_multiplier=1, audit=True))
        return simulation.privacy(play(simulation, 1)[2])

    right = audited()  # μ = 1 / √(σ² + n / P) gives 4.25, with an sd of 0.17
    assert right["audit"]["estimate"] == pytest.approx(4.25, abs=0.5)
    assert right["audit"]["lower_bound"] < right["epsilon"] == pytest.approx(4.377178)
    assert not caplog.records
    monkeypatch.setattr(CentralGuarantee, "deviations", lambda self: (self.noise / 2, 0))
    faulty = audited()
    assert faulty["audit"]["estimate"] > 1.8 * faulty["epsilon"]
    assert faulty["audit"]["lower_bound"] > faulty["epsilon"] == right["epsilon"]


def test_the_audit_of_local_privacy_sees_each_canary_behind_everyones_noise(sending, play, caplog):
    simulation = sending(ZEROS, privacy=local(noise_multiplier=0.05, audit=100))
    found = simulation.privacy(play(simulation, 1)[2])["audit"]
    assert found["mean_score"] == pytest.approx((104 * 0.05**2 + 100 / 2000) ** -0.5, abs=0.3)
    assert "change the run" in caplog.text
