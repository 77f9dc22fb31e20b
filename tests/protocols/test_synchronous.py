from functools import partial

import jax
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedjax_sim as fs
from fedjax_sim import algorithms as a

pytestmark = pytest.mark.usefixtures("quick_compiling")

HALF = partial(a.uniform, fraction=0.5)


@pytest.mark.parametrize(
    ("options", "w", "clock", "fate"),
    [
        ({}, [-0.2225, -0.37435625], [6, 12], "accepted"),
        ({"deadline": 6}, [-0.2225, -0.37435625], [6, 12], "accepted"),
        ({"deadline": 4}, [0.19, 0.3439], [4, 8], "late"),
        ({"deadline": 4, "late": "partial"}, [-0.1025, -0.18475625], [3, 6], "partial"),
        ({"deadline": 2.5, "late": "partial"}, [0.19, 0.3439], [2.5, 5], "late"),
    ],
)
def test_the_golden_trace(by_hand, play, paced, options, w, clock, fate):
    played = play(by_hand(a.fedavg(), devices=paced, protocol=a.synchronous(**options)), 2)
    assert (played.w, played.clock) == (pytest.approx(w, abs=1e-6), clock)
    assert played.jobs["fate"].tolist() == ["accepted", fate] * 2
    assert (played.infos[0].mb_down, played.infos[0].mb_up) == (8e-6, 4e-6 if fate == "late" else 8e-6)


def test_a_jobs_time_counts_its_bytes_and_every_pass(by_hand, play, paced):
    links = paced | {"down": 4e-6 * 8, "up": 4e-6 * 8 / 10, "latency": 0.25}  # a value takes 1 s down, and 10 s up
    assert play(by_hand(a.fedavg(), devices=links), 1).clock == [0.5 + 1 + 6 + 10]
    assert play(by_hand(a.scaffold(), devices=links), 1).clock == [0.5 + 2 + 6 + 20]
    assert play(by_hand(a.qfedavg(), devices=links), 1).clock == [0.5 + 1 + 6 + 3 / 3 + 20]
    assert play(by_hand(a.ditto(personal_epochs=5), devices=paced), 1).clock == [6 + 15]
    # The probe takes 0.5 + 1 + 3 / 3 + 10 s, and the job that follows needs no second download.
    assert play(by_hand(a.poc(fraction=1, d=2), devices=links), 1).clock == [12.5 + 0.5 + 6 + 10]


def test_a_limit_on_steps_binds_every_call_of_train_and_reaches_fednova(by_hand, play, paced):
    cut = a.synchronous(deadline=7, late="partial")
    played = play(by_hand(a.ditto(lam=0, personal_epochs=5), devices=paced, protocol=cut), 1)
    assert (played.clock, played.jobs["steps"].tolist()) == ([7], [1, 2])
    assert played.last.memories[1].rule["params"]["w"] == pytest.approx(-0.2)

    # Client 2 takes one step of its two: Δ = (0.19, −0.2), τ = (2, 1), and the effective steps are 1.25.
    cut = a.synchronous(deadline=4, late="partial")
    assert play(by_hand(a.fednova(), devices=paced, protocol=cut), 1).w == pytest.approx([1.25 * (0.19 / 8 - 0.15)])


def test_a_clock_alone_changes_no_weight(weights):
    plain = weights(a.fedavg(selection=HALF))
    for settings in (
        {"devices": {}},
        {"devices": {"availability": {"name": "bernoulli", "rate": 1}, "drop_rate": 0}},
        {"protocol": {"name": "synchronous", "deadline": 1e6, "over_selection": 1, "stragglers": 0, "late": "partial"}},
    ):
        np.testing.assert_array_equal(weights(a.fedavg(selection=HALF), **settings), plain)


def test_over_selection_takes_the_first_to_arrive_and_breaks_ties_at_random(by_hand, play, paced):
    protocol, five = a.synchronous(over_selection=2.5), [[1]] * 5
    algorithm = a.fedavg(selection=partial(a.uniform, fraction=0.4), protocol=protocol)
    played = play(by_hand(algorithm, five, devices=paced | {"seconds_per_row": [5, 2, 1, 2, 2]}), 30)
    assert np.diff(played.clock).tolist() == [4] * 29
    assert played.jobs.groupby("round")["fate"].value_counts().unstack().drop_duplicates().values.tolist() == [[2, 3]]
    assert played.last.selected[[0, 2]].tolist() == [0, 30] and played.last.selected[[1, 3, 4]].min() > 3


def test_stragglers_are_dropped_or_kept_with_the_same_draws(by_hand, play):
    def logged(late):
        return play(by_hand(a.fedavg(), [[1]] * 10, epochs=5, protocol=a.synchronous(stragglers=0.9, late=late)), 6)

    dropped, kept = logged("drop"), logged("partial")
    assert dropped.clock == [None] * 6 and dropped.jobs["steps"].tolist() == kept.jobs["steps"].tolist()
    assert kept.jobs["fate"].value_counts().to_dict() == {"partial": 54, "accepted": 6}
    assert set(kept.jobs.query("fate == 'partial'")["steps"]) == {1, 2, 3, 4}
    assert dropped.w[0] == pytest.approx(1 - 0.9**5)
    assert kept.w[0] == pytest.approx(np.mean(1 - 0.9 ** kept.jobs["steps"][:10]))


@pytest.mark.parametrize("how", [{"selection": lambda: []}, {"devices": {"drop_rate": 1}}])
def test_a_round_with_nobody_in_it_changes_nothing(by_hand, play, flat, how):
    played = play(by_hand(a.scaffold(server=optax.adam(0.1)), **how), 2)
    assert (played.last.round, played.w, played.last.memories) == (2, [0, 0], {})
    np.testing.assert_array_equal(flat((played.last.server, played.last.total)), 0)
    assert (len(played.infos[0].cohort), played.infos[0].diverged) == (0, False)


def test_a_robust_rule_skips_a_round_that_has_lost_too_many(by_hand, play, paced):
    algorithm = a.fedavg(aggregator=partial(a.krum, f=0))
    played = play(by_hand(algorithm, [[1]] * 3, devices=paced | {"drop_rate": 0.3}), 12)
    assert {len(info.cohort) == 3 for info in played.infos} == {True, False}
    assert (np.diff([0, *played.w]) > 0).tolist() == [len(info.cohort) == 3 for info in played.infos]


def test_the_clock_jumps_to_whoever_is_on_next_and_stops_if_nobody_is(by_hand, play, paced, tmp_path):
    (tmp_path / "on.csv").write_text("client,start,end\n0,100,103\n1,200,206\n")
    played = play(by_hand(a.fedavg(), devices=paced | {"availability": fs.devices.trace(path=tmp_path / "on.csv")}), 9)
    assert played.jobs[["client", "start", "fate"]].values.tolist() == [
        [0, 100, "accepted"],
        [0, 102, "lost"],
        [1, 200, "accepted"],
    ]
    assert played.infos[-1].halted == "no client is ever on after 206 simulated seconds"


@given(st.integers(0, 99), st.sampled_from([a.uniform, a.by_size, a.rpow_d, a.poisson, a.everyone, a.oort]))
def test_only_clients_that_are_on_start_and_no_job_overlaps(by_hand, play, seed, selector):
    devices = fs.devices.Devices(availability=fs.devices.markov(turn_off=0.3, turn_on=0.3, slot=0.3), drop_rate=0.1)
    simulation = by_hand(a.fedavg(selection=selector), [[1], [1, 1]] * 6, devices=devices, seed=seed)
    jobs, fleet = play(simulation, 12).jobs, simulation.setup.fleet
    assert all(fleet.on(round(job.start * 1e6))[job.client] for job in jobs.itertuples())
    assert jobs["end"].is_monotonic_increasing
    assert (jobs["start"] >= jobs.groupby("client")["end"].shift(fill_value=0)).all()


def test_a_protocol_of_ones_own_needs_no_help_from_the_engine(by_hand, play):
    def relay(round, model, turn):
        """The model goes from hand to hand."""
        jobs = round.gather(round.send([turn], model))
        return jax.tree.map(lambda w, update: w + update[0], model, round.updates(jobs)), 1 - turn

    played = play(by_hand(a.fedavg(protocol=a.Protocol(relay, init=lambda round, model: 0))), 2)
    assert played.w == pytest.approx([0.19, -0.2384])


@pytest.mark.parametrize(
    ("algorithm", "settings", "reason"),
    [
        (a.fedavg(), {"protocol": a.synchronous(over_selection=1.3)}, "a fixed number of the clients"),
        (a.fedavg(), {"protocol": a.synchronous(stragglers=0.5), "epochs": 1}, "at least 2"),
        (a.centralised(), {"devices": {}}, "has no devices"),
        (a.centralised(), {"protocol": "gossip"}, "no clients and no server"),
        (a.fedbuff(), {"protocol": "gossip"}, "is its protocol"),
        (a.fedbuff(selection=HALF), {}, "idle and on"),
        (a.fedasync(), {"attack": a.ipm(), "targets": [[1]] * 9}, "would never act"),
        (a.dfedavg(aggregator=a.median), {}, "there is no server"),
        (a.dfedavg(graph="torus"), {}, "cannot form a torus"),
        (a.ifca(server=optax.adam(0.1)), {}, "would share its state"),
        (a.poc(), {"protocol": a.hierarchical(edges=2)}, "a selector that probes"),
        (a.fedavg(), {"protocol": a.hierarchical(edges=3)}, "at least as many clients"),
        *[
            (recipe(), {"protocol": "buffered"}, "needs the synchronous")
            for recipe in (a.scaffold, a.feddyn, a.fednova)
        ],
        *[(recipe(), {"protocol": "clustered"}, "needs the synchronous") for recipe in (a.qfedavg, a.mifa, a.local)],
        (a.fedavg(selection=lambda k, n, losses, ask: [0]), {}, "unknown selector argument 'k'"),
    ],
)
def test_what_is_undefined_is_refused_before_training(by_hand, algorithm, settings, reason):
    with pytest.raises(fs.InputError, match=reason):
        by_hand(algorithm, **settings)
