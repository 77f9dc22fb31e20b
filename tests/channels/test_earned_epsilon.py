"""Ways in which a run could state an ε that it has not earned."""

import functools
import math

import jax.numpy as jnp
import numpy as np
import pytest

import fedjax_sim as fs
from fedjax_sim import algorithms as a
from fedjax_sim.privacy import accounting, central, epsilon_of, example, local, safe_for
from fedjax_sim.privacy.guarantee import ClientGuarantee, Exposure

ROWS = np.ones((4, 2))
CENTRAL, LOCAL = central(noise_multiplier=0), local(noise_multiplier=0)


def protocol(jobs_of):
    @safe_for("central", "local")
    def run(round, model, state):
        jobs = jobs_of(round, model, state)
        return round.combine(model, jobs), state

    return a.Protocol(run)


def trained_once_already(round, model, state):
    jobs = round.send([0], model)
    round.combine(model, jobs)
    return jobs


@pytest.mark.parametrize(
    ("privacy", "selection", "jobs_of", "message"),
    [
        (CENTRAL, "poisson", lambda r, w, _: r.send(np.arange(4), w), "from outside it"),
        (CENTRAL, "cyclic", lambda r, w, _: r.send(r.select(w, round=1), w), "from outside it"),
        (CENTRAL, "uniform", lambda r, w, _: r.send(r.select(w, over_selection=2), w), "from outside it"),
        (CENTRAL, "all", lambda r, w, _: r.send([0, 0], w), "took two"),
        (LOCAL, "all", lambda r, w, _: r.send([0, 0], w), "noise of round 1 twice"),
        (LOCAL, "all", lambda r, w, _: r.send([0], w, round=1), "noise of round 1 twice"),
        (LOCAL, "all", trained_once_already, "noise of round 1 twice"),
    ],
)
def test_a_protocol_is_held_to_the_cohort_and_to_fresh_noise(sending, play, privacy, selection, jobs_of, message):
    with pytest.raises(fs.InputError, match=message):
        play(sending(ROWS, protocol=protocol(jobs_of), selection=selection, privacy=privacy), 2)


def test_a_client_may_take_two_jobs_in_a_round_and_pays_for_both(sending, play):
    twice = protocol(lambda round, model, _: round.send([0], model).join(round.send([0], model)))
    assert play(sending(ROWS, protocol=twice, privacy=LOCAL), 2)[2].channels.sums.tolist() == [4, 0, 0, 0]


def test_a_wrapper_does_not_inherit_the_promise_of_what_it_wraps(sending):
    plain = a.synchronous().round
    wrapper = functools.wraps(plain)(lambda round, model, state: plain(round, model, state))
    with pytest.raises(fs.InputError, match="does not say that it keeps"):
        sending(ROWS, protocol=a.Protocol(wrapper), privacy=LOCAL)
    assert sending(ROWS, protocol=a.Protocol(safe_for("local")(wrapper)), privacy=LOCAL).setup.channels.guarantee


def test_a_displaced_turn_must_not_decide_who_meets_a_later_deadline(sending):
    settings = {"selection": "uniform", "protocol": a.synchronous(deadline=1), "downlink": "sign"}
    with pytest.raises(fs.InputError, match="meets a deadline"):
        sending(ROWS, privacy=CENTRAL, **settings)


def test_one_rows_loss_cannot_end_a_run_of_dp_sgd(sending, play):
    def infinite_for_the_long_row(outputs, targets):
        return jnp.where(outputs > 50, jnp.inf, 0) - outputs

    settings = {"loss": infinite_for_the_long_row, "privacy": example(noise_multiplier=0)}
    changes, infos, _ = play(sending([[100, 0], [1, 0]], [0, 0], **settings), 2)
    assert math.isinf(infos[1].train_loss) and not infos[1].diverged
    np.testing.assert_allclose(changes, [[1, 0], [1, 0]], rtol=1e-6)


SIZES = np.arange(200, 1200)
MANY_SILOS = Exposure(32 / SIZES, -(-SIZES // 32))


def test_the_dearest_of_many_silos_is_found_without_accounting_for_each():
    pytest.importorskip("dp_accounting")
    guarantee = ClientGuarantee.of(example(noise_multiplier=4, delta=1e-5), MANY_SILOS, SIZES.sum())
    sums, before = 3 * MANY_SILOS.most, accounting._spent.cache_info().misses
    assert guarantee.spent(3, sums) == {"epsilon": epsilon_of(noise_multiplier=4, rate=32 / 200, steps=21)}
    assert accounting._spent.cache_info().misses - before < 15
    sums[600:] *= 10  # the dearest now lies in the middle
    dearest = max(epsilon_of(noise_multiplier=4, rate=32 / size, steps=30 * -(-size // 32)) for size in (800, 801))
    assert guarantee.spent(3, sums) == {"epsilon": dearest}


def test_a_target_for_too_many_sizes_of_silo_is_refused_at_once():
    pytest.importorskip("dp_accounting")
    with pytest.raises(fs.InputError, match="up to 100 sizes, and there are 1,000"):
        ClientGuarantee.of(example(epsilon=1), MANY_SILOS, SIZES.sum())


def test_a_chosen_model_costs_every_round_and_no_noise_costs_infinity(config, tmp_path, monkeypatch):
    pytest.importorskip("dp_accounting")
    monkeypatch.setattr("fedjax_sim.analysis.curve.plot_learning_curve", lambda *_: None)
    config |= {"holdout": {"validation": 0.1}, "early_stopping": {"patience": 1, "monitor": "loss"}}
    run = fs.run(config | {"privacy": {"name": "central", "noise_multiplier": 2}}, tmp_path / "noise")
    final, spent = run.summary["final"], run.history["epsilon"]
    assert spent[final["round"]] < spent.iloc[-1]
    assert [final["epsilon"], run.summary["best"]["epsilon"]] == pytest.approx([spent.iloc[-1]] * 2)
    fs.run(config | {"privacy": {"name": "central", "noise_multiplier": 0}}, tmp_path / "none")
    assert fs.analysis.results(tmp_path / "none")["epsilon"].tolist() == [math.inf]
