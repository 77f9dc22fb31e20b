"""The robust rules and the steps before them, on a cohort small enough to work by hand, and in a run."""

import itertools
from functools import partial

import jax
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import fedjax_sim as fs
from fedjax_sim import algorithms as a
from fedjax_sim.algorithms.aggregation import defence_of
from fedjax_sim.algorithms.defences._cohort import squared_distances

U = np.float32([(10, 10), (0, 6), (-4, 9), (-1, 1), (12, 4), (10, -2), (-30, 25)])
RUN = {"model": fs.models.Linear(3), "optimizer": optax.sgd(0.3), "batch_size": 16}


def tree(rows):
    return {"params": {"a": rows[..., :1], "b": rows[..., 1:]}}


def defended(rule, rows=U, steps=None, rounds=1):
    """The result and the logs of the last of some rounds on the same rows. The server's own update is (3, 4)."""
    defence, start = defence_of(steps, rule), tree(np.zeros(rows.shape[1], np.float32))
    offered = {
        "ids": lambda: np.arange(len(rows)),
        "key": lambda: jax.random.key(0),
        "variables": lambda: start,
        "train_on_server": lambda: lambda w: tree(np.float32([3, 4])),
    }
    state = defence.init(start, len(rows))
    for _ in range(rounds):
        update, state, logs = defence.apply(tree(rows), np.full(len(rows), 1 / len(rows), np.float32), state, offered)
    return np.concatenate(jax.tree.leaves(update)), logs


@pytest.mark.parametrize(
    ("rule", "options", "expected", "rejected"),
    [
        (a.mean, {"steps": partial(a.clip, radius=5)}, (0.901436, 2.558010), None),
        (a.mean, {"steps": partial(a.arc, f=2)}, (2.318137, 5.006005), None),
        (a.centred_clipping(radius=5), {}, (0.901436, 2.558010), None),
        (a.centred_clipping(radius=5), {"rounds": 2}, (1.390422, 4.039668), None),
        (a.centred_clipping(radius=5, iterations=2), {}, (1.390422, 4.039668), None),
        (partial(a.meamed, f=2), {}, (3, 6), None),
        (partial(a.bulyan, f=1), {}, (-5 / 3, 19 / 3), [5, 6]),  # scoring only once would give (32/3, 11/3)
        (partial(a.mda, f=2), {}, (6.2, 3.8), [2, 6]),
        (partial(a.caf, f=2), {}, (4.136331, 4.816360), None),
        (partial(a.caf, f=0), {}, U.mean(axis=0), None),
        (a.fltrust, {}, (2.102528, 3.026013), []),
        (a.fltrust, {"rows": -np.abs(U)}, (0, 0), list(range(7))),
        (partial(a.rlr, threshold=4), {}, (3 / 7, 53 / 7), None),
        (a.foolsgold, {"rows": np.float32([(1, 0, 0), (0, 1, 0), (0, 3, 4), (0, 3, 4)])}, (0.5, 0.5, 0), [2, 3]),
        (a.foolsgold, {"rows": np.float32([(1, 2, 3)] * 3)}, (0, 0, 0), [0, 1, 2]),
    ],
)
def test_the_golden_cohort(rule, options, expected, rejected):
    result, logs = defended(rule, **options)
    assert result == pytest.approx(expected, abs=2e-6)
    assert (np.flatnonzero(logs["rejected"]).tolist() if logs else None) == rejected


def test_foolsgold_can_be_called_by_hand_from_its_first_state():
    init, update = a.foolsgold()
    rows = np.float32([(1, 0, 0), (0, 1, 0), (0, 3, 4), (0, 3, 4)])
    result, history, _ = update({"w": rows}, np.ones(4), init({"w": rows[0]}, 4), np.arange(4))
    assert (result["w"].tolist(), history.tolist()) == ([0.5, 0.5, 0], rows.tolist())


def test_nnm_mixes_each_row_with_its_nearest():
    mixed, _ = a.flatten(a.nnm(tree(U), np.ones(7), f=2))
    np.testing.assert_allclose(mixed[[0, 6]], [(5.6, 5.4), (-5, 10.2)], atol=1e-6)


def test_buckets_are_a_fresh_shuffle_cut_into_runs_with_a_short_last_one():
    one, other = (a.flatten(a.bucketing(tree(np.eye(7)), np.ones(7), jax.random.key(seed)))[0] for seed in (0, 1))
    assert (one > 0).sum(axis=1).tolist() == [2, 2, 2, 1]
    assert (one.sum(axis=1) == 1).all()
    assert ((one > 0).sum(axis=0) == 1).all()
    assert (one != other).any()


@given(st.integers(0, 999), st.sampled_from([0, 1e6]), st.sampled_from([1, 1e-6]), st.sampled_from([1, 1e30]))
def test_distances_from_the_gram_matrix_survive_offsets_near_copies_and_outliers(seed, offset, spread, far):
    rng = np.random.default_rng(seed)
    rows = offset + rng.normal(size=(9, 40))
    rows[1:4] = rows[0] + spread * rng.normal(size=(3, 40))
    rows[5], rows[7:] = rows[2], far * rows[7:]
    rows = np.float32(rows)
    squared = squared_distances(rows)
    np.testing.assert_allclose(squared, cdist(rows, rows, "sqeuclidean"), rtol=1e-8, atol=0)
    assert (squared == squared.T).all()
    assert (squared[2] == squared[5]).all()


@given(st.integers(0, 999), st.integers(0, 3))
def test_mda_matches_a_search_of_every_subset(seed, f):
    rows = np.float32(np.random.default_rng(seed).integers(-3, 4, (7, 2)))  # so that there are ties
    best = min(itertools.combinations(range(7), 7 - f), key=lambda kept: cdist(*[rows[list(kept)]] * 2).max())
    assert np.flatnonzero(~defended(partial(a.mda, f=f), rows)[1]["rejected"]).tolist() == list(best)


@given(st.integers(0, 999), st.sampled_from([1, 1e3]))
def test_caf_matches_a_loop_on_the_covariance(seed, far):
    rows = np.float32(np.random.default_rng(seed).normal(size=(9, 4)) * np.array([1] * 8 + [far])[:, None])
    c, candidates = np.ones(9), []
    while c.sum() > 9 - 2 * 2:
        mean = c @ rows / c.sum()
        values, vectors = np.linalg.eigh((c * (rows - mean).T) @ (rows - mean) / c.sum())
        t = ((rows - mean) @ vectors[:, -1]) ** 2
        c, candidates = c * (1 - t / t[c > 0].max()), [*candidates, (values[-1], tuple(mean))]
    np.testing.assert_allclose(defended(partial(a.caf, f=2), rows)[0], min(candidates)[1], atol=1e-5)


@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.parametrize(
    ("rule", "steps"),
    [
        *[(rule, None) for rule in (a.centred_clipping, a.foolsgold, a.fltrust, partial(a.rlr, threshold=3))],
        *[(a.mean, step) for step in (a.clip, partial(a.arc, f=1))],
        *[(a.median, step) for step in (a.bucketing, partial(a.nnm, f=1))],
    ],
)
def test_a_non_finite_update_spoils_nothing_now_or_later(rule, steps, poison):
    rows = U.copy()
    rows[0] = poison
    assert np.abs(defended(rule, rows, steps, rounds=2)[0]).max() <= 30


def test_krum_prefers_any_finite_update_when_there_are_too_many_others():
    rows = np.concatenate([np.full((4, 2), np.nan, np.float32), U[:3]])
    assert np.isfinite(defended(partial(a.krum, f=1), rows)[0]).all()


def test_rlr_never_reverses_batch_statistics():
    rows = np.float32([[3], [-1]])
    result = a.rlr({"params": {"w": rows}, "batch_stats": {"var": rows}}, np.ones(2), threshold=2)
    assert (result["params"]["w"], result["batch_stats"]["var"]) == (-1, 1)


def test_the_default_trim_withstands_the_default_share_of_attackers():
    rows = np.float32([[1, 1]] * 16 + [[1e6, -1e6]] * int(20 * a.sign_flip().fraction))
    assert defended(a.trimmed_mean, rows)[0].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"aggregator": partial(a.bulyan, f=1)}, "4f \\+ 3 = 7 clients a round, and has 6"),
        ({"preaggregator": partial(a.nnm, f=3)}, "2f \\+ 1 = 7"),
        ({"preaggregator": a.bucketing, "aggregator": partial(a.krum, f=1)}, "and has 3"),
        ({"preaggregator": a.bucketing, "aggregator": a.foolsgold}, "needs each client's ids"),
        ({"preaggregator": (a.clip, a.bucketing)}, "give a list"),
        ({"aggregator": lambda updates, weights, modle: 0}, "on offer: ids, .*did you mean 'model'"),
    ],
)
def test_a_defence_that_cannot_work_is_refused(federation, parts, message):
    with pytest.raises(fs.InputError, match=message):
        fs.Simulation(federation, algorithm=a.fedavg(**parts), **RUN)


def test_mda_refuses_too_many_subsets():
    with pytest.raises(fs.InputError, match="more than 100,000"):
        a.mda(tree(np.ones((40, 2))), np.ones(40), f=8)


def test_an_option_is_never_taken_for_one_of_the_runs_arguments(federation):
    seen = []

    def rule(model, weights, key=None, round=None, log=None, batch_size=7):
        seen.append((key is None, round, log, batch_size))
        return a.mean(model, weights)

    fs.Simulation(federation, algorithm=a.fedavg(aggregator=partial(rule, round=None)), **RUN)
    assert seen == [(False, None, None, 7)]


def test_steps_are_chained_in_order_and_keep_their_state(federation, flat):
    def counting(updates, weights, calls):
        return jax.tree.map(lambda rows: (calls + 1) * rows, updates), calls + 1, {"calls": calls + 1}

    chain = [partial(a.clip, radius=0.01), (lambda variables, clients: 0, counting)]
    simulation = fs.Simulation(federation, algorithm=a.fedavg(preaggregator=chain), selection=lambda round: [5], **RUN)
    state = simulation.init()
    for round in (1, 2, 3):
        before, (state, info) = state, simulation.round(state)
        assert np.linalg.norm(flat(state.variables) - flat(before.variables)) == pytest.approx(0.01 * round, rel=1e-4)
        assert info.logs == {"calls": round}


def test_rejections_are_pooled_over_rounds_and_end_with_mixing(federation):
    def history(**parts):
        algorithm = a.fedavg(aggregator=partial(a.multi_krum, f=1, keep=4), **parts)
        result = fs.simulate(federation, algorithm=algorithm, rounds=3, attack=a.gaussian(scale=100), **RUN)
        return result.history.iloc[-1], result.aggregator_log

    last, log = history()
    assert (last["rejected_attackers"], last["rejected_honest"]) == pytest.approx((1, 1 / 5))
    assert log.groupby("round")["rejected"].sum().tolist() == [2, 2, 2]
    assert "rejected_honest" in history(preaggregator=a.clip)[0]
    assert "rejected_honest" not in history(preaggregator=partial(a.nnm, f=1))[0]


def test_each_edge_logs_its_own_rejections(federation):
    algorithm = a.fedavg(aggregator=partial(a.krum, f=0), protocol=a.hierarchical(edges=2, edge_rounds=2))
    log = fs.simulate(federation, algorithm=algorithm, rounds=1, **RUN).aggregator_log
    assert log["client"].tolist() == sorted([*range(6)] * 2)
    assert (~log["rejected"]).groupby(log["client"] // 3).sum().tolist() == [2, 2]


def test_fltrust_trains_on_the_servers_rows_as_a_client_would(federation, flat):
    clients, seen = fs.partition.hold_out(federation, server=16), []

    def spy(updates, weights, variables, train_on_server, server_rows, model):
        gradient = jax.grad(
            lambda w: model.losses(model.forward(w, server_rows.inputs).outputs, server_rows.labels).mean()
        )
        seen[:] = flat(train_on_server(variables)) - flat(variables), -0.3 * flat(gradient(variables)), server_rows
        return a.fltrust(updates, weights, variables, train_on_server)

    attack = a.sign_flip(fraction=0.7, scale=10)
    result = fs.simulate(clients, algorithm=a.fedavg(aggregator=spy), rounds=20, attack=attack, **RUN)
    np.testing.assert_allclose(seen[0], seen[1], atol=1e-6)  # its 16 rows are one batch
    np.testing.assert_array_equal(seen[2].inputs, clients.data.x_train[clients.server])
    assert result.history["accuracy"].iloc[-1] > 0.8  # although the attackers are the majority
