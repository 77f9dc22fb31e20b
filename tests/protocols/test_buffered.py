from functools import partial

import flax.linen as nn
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedjax_sim as fs
from fedjax_sim import algorithms as a

pytestmark = pytest.mark.usefixtures("quick_compiling")


def test_fedbuffs_golden_trace(by_hand, play, paced):
    played = play(by_hand(a.fedbuff(concurrency=2, buffer=2), devices=paced), 4)
    assert played.jobs[["end", "client", "staleness"]].values[:4].tolist() == [
        [2, 0, 0],
        [4, 0, 0],
        [6, 1, 1],
        [6, 0, 0],
    ]
    assert [played.w[at] for at in (0, 1, 3)] == pytest.approx([0.19, 0.139670779, 0.224279256], abs=1e-6)
    assert played.clock == [4, 6, 10, 12]


def test_fedasyncs_golden_trace(by_hand, play, paced):
    played = play(by_hand(a.fedasync(concurrency=2, mu=0), devices=paced), 8)
    assert played.jobs["staleness"][:4].tolist() == [0, 0, 2, 1]
    expected = [0.114, 0.215004, 0.015816771, 0.163603419, 0.276947740]
    assert [*played.w[:4], played.w[7]] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("options", "factor"),
    [({}, 0.5), ({"staleness": "constant"}, 1), ({"staleness": "hinge", "hinge": 1}, 1 / 21), ({"decay": 1}, 0.25)],
)
def test_a_stale_update_lowers_the_rate_of_its_own_step_alone(by_hand, play, paced, options, factor):
    devices = paced | {"seconds_per_row": [1, 1.25]}  # client 2 arrives at 7.5 s, three steps stale
    w = play(by_hand(a.fedasync(concurrency=2, mu=0, **options), devices=devices), 7)
    assert w.jobs["staleness"][3:6].tolist() == [3, 1, 0]
    assert w.w[3] == pytest.approx(w.w[2] + 0.6 * factor * (-0.36 - w.w[2]), abs=1e-6)
    assert w.w[5] == pytest.approx(w.w[4] + 0.6 * 0.19 * (1 - w.w[4]), abs=1e-6)


def test_with_a_buffer_as_large_as_the_cohort_it_is_fedavg(weights):
    fedavg, whole = weights(a.fedavg()), partial(a.fedbuff, concurrency=6, buffer=6, weighting="size")
    np.testing.assert_allclose(weights(whole(refill="step")), fedavg, atol=1e-6)
    np.testing.assert_allclose(weights(whole(), devices={"seconds_per_row": 0}), fedavg, atol=1e-6)


def test_one_job_at_a_time_is_never_stale_and_then_the_two_rules_agree(weights):
    def gap(concurrency):
        fedbuff = a.fedbuff(concurrency=concurrency, buffer=1, server_learning_rate=0.6)
        return np.abs(weights(fedbuff, 8) - weights(a.fedasync(concurrency=concurrency, mu=0), 8)).max()

    assert gap(1) < 1e-6 and gap(3) > 1e-3


@given(st.integers(0, 99), st.integers(1, 14), st.integers(1, 5), st.sampled_from(["always", "step"]))
def test_the_log_obeys_the_rules_of_the_queue(by_hand, play, seed, concurrency, buffer, refill):
    devices = fs.devices.Devices(availability=fs.devices.markov(turn_off=0.1, turn_on=0.3, slot=0.2), drop_rate=0.1)
    algorithm = a.fedbuff(concurrency=concurrency, buffer=buffer, refill=refill, max_staleness=2)
    simulation = by_hand(algorithm, [[1], [1, 1]] * 6, devices=devices, seed=seed)
    jobs = play(simulation, 8).jobs
    assert all(simulation.setup.fleet.on(round(job.start * 1e6))[job.client] for job in jobs.itertuples())
    assert jobs["end"].is_monotonic_increasing
    assert (jobs["start"] >= jobs.groupby("client")["end"].shift(fill_value=0)).all()
    assert max(((jobs["start"] <= at) & (at < jobs["end"])).sum() for at in jobs["start"]) <= concurrency
    assert jobs["staleness"].between(0, jobs["round"] - 1).all()
    assert ((jobs["fate"] == "stale") == (jobs["fate"] != "lost") & (jobs["staleness"] > 2)).all()
    assert jobs.query("fate == 'accepted'").groupby("round").size().tolist() == [buffer] * 8


def test_equal_finishing_times_go_in_the_order_of_their_starts(by_hand, play, paced):
    jobs = play(by_hand(a.fedbuff(concurrency=48), [[1]] * 50, devices=paced), 10).jobs
    assert jobs["end"].tolist() == [2] * 48 + [4] * 48 + [6] * 4
    assert jobs["client"][:48].is_monotonic_increasing


def test_a_run_waits_for_its_first_client_and_ends_if_every_job_is_lost(by_hand, play, paced, tmp_path):
    (tmp_path / "on.csv").write_text("client,start,end\n0,100,1000\n1,101,1000\n")
    late = paced | {"availability": fs.devices.trace(path=tmp_path / "on.csv")}
    assert play(by_hand(a.fedasync(), devices=late), 4).jobs.groupby("client")["start"].min().tolist() == [100, 101]
    lost = play(by_hand(a.fedasync(), devices=paced | {"drop_rate": 1}), 5)
    assert (lost.w, len(lost.jobs), lost.infos[0].halted) == ([0], 1000, "1,000 jobs in a row were lost or too stale")


def test_a_clients_second_job_in_a_buffer_has_its_own_batches_and_its_first_ones_memory(by_hand, play, paced):
    def run(client, w, calls, total):
        return client.train(w), calls + 1, None, None

    seen = []

    def spy(updates, weights):
        seen.append(np.asarray(updates["params"]["w"]))
        return a.mean(updates, weights)

    algorithm = a.fedbuff(concurrency=1, buffer=3, local=a.LocalRule(lambda w: 0, run), aggregator=spy)
    played = play(by_hand(algorithm, [[1, 2, 3, 4, 5, 6]], batch_size=1, devices=paced), 1)
    assert (played.last.memories[0].rule, played.last.selected[0], len(set(seen[-1]))) == (3, 3, 3)


class Normed(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(3)(nn.BatchNorm(use_running_average=not train, momentum=0.1)(0.01 * x))


def test_stale_batch_statistics_leave_variances_positive_whether_summed_or_stacked(federation, play, flat):
    def last(**parts):
        algorithm = a.fedbuff(concurrency=6, buffer=2, staleness="constant", **parts)
        played = play(
            fs.Simulation(federation, Normed(), algorithm, optimizer=optax.sgd(0.1), batch_size=16, width=1), 6
        )
        assert min(flat(state.variables["batch_stats"]["BatchNorm_0"]["var"]).min() for state in played.states) > 0
        return flat(played.last.variables)

    np.testing.assert_allclose(last(), last(aggregator=lambda updates, weights: a.mean(updates, weights)), atol=1e-5)


def test_fedbuff_takes_fedproxs_term_a_median_and_an_attack(federation):
    def accuracy(**parts):
        algorithm = a.fedprox(mu=0.01, protocol=a.buffered(concurrency=6, buffer=6, refill="step"), **parts)
        clients, attack = fs.partition.iid(federation.data, 6), a.sign_flip(scale=20)
        result = fs.simulate(
            clients, fs.models.Linear(3), algorithm, rounds=15, optimizer=optax.sgd(0.3), attack=attack
        )
        return result.history["accuracy"].iloc[-1]

    assert accuracy() < 0.4 < 0.8 < accuracy(aggregator=a.median)
