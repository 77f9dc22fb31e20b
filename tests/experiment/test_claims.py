"""A sweep with claims. Its numbers are checked against results.csv, with SciPy."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fedjax_sim as fs
from fedjax_sim.analysis._report._comparison import tuning_table
from fedjax_sim.analysis._study import lay_out
from fedjax_sim.experiment.sweeps._claims import read_claims
from fedjax_sim.experiment.sweeps._fair_grids import FairGrids, beyond
from fedjax_sim.experiment.sweeps._settling import Settling
from fedjax_sim.runs.folder import locked

RATE = "client.optimizer.learning_rate"
TWINS = [{"label": "long"}, {"label": "short"}]
STEPS = [{"label": "long", "client.epochs": 3}, {"label": "short"}]


@pytest.fixture
def contest(config):
    """Three epochs beat one, where both have rates that are far too low."""
    return config | {
        "data": {"name": "digits", "train_size": 400},
        "partition": {"name": "iid", "clients": 2},
        "holdout": {"validation": 0.3},
        "rounds": 1,
        "sweep": {"method": STEPS},
        "tune": {"long": {RATE: [0.05, 0.1]}},
        "claims": [{"method": "long", "beats": "short"}],
        "max_seeds": 10,
    }


def verdicts(folder):
    return pd.read_csv(folder / "claims.csv")


def test_the_life_of_a_claim(contest, workers, tmp_path):
    out = tmp_path / "out"
    contest["claims"].append({"method": "short", "matches": "long", "within": 0.35, "metric": "loss"})
    plan = fs.sweep(contest, out, dry_run=True)
    assert (plan.attrs["least_runs"], plan.attrs["most_runs"]) == (2 * (2 + 5), 2 * (2 + 6 + 10))
    assert not out.exists()

    table = fs.sweep(contest, out)
    tuning, test = (table[table["claim_stage"] == stage] for stage in ("tuning", "test"))
    assert tuning[RATE].tolist() == [0.05, 0.1, 0.2, 0.4, 0.8] * 2  # shared, and widened three times
    assert set(tuning["seed"]) == {0} and test["chosen"].all()
    best = tuning.loc[tuning.groupby("method")["val_accuracy"].idxmax(), RATE]
    assert test.groupby("method")[RATE].unique().explode().tolist() == best.tolist() == [0.8, 0.4]
    first = verdicts(out)
    assert first.columns[:7].tolist() == ["method", "reference", "seeds", "difference", "low", "high", "verdict"]
    assert sorted(set(test["seed"])) == list(range(1, first["seeds"].max() + 1))
    for claim in first.itertuples():
        scores = test.pivot(index="seed", columns="method", values=claim.metric)[: claim.seeds]
        leads = (scores[claim.method] - scores[claim.reference]) * (-1 if claim.metric == "loss" else 1)
        confidence = 1 - 0.05 * (2.5 / claim.seeds) / 2
        interval = stats.t.interval(confidence, claim.seeds - 1, leads.mean(), leads.sem())
        assert (claim.low, claim.high) == pytest.approx(interval)
    assert first["verdict"][0] == "holds" and not first["after_the_fact"].any()
    assert table.attrs["claims"][0].startswith("long beats short in accuracy: holds. Over 5 fresh seeds")
    assert "Still at the edge of its grid: long's client" in table.attrs["claims"][0]

    # Neither new labels nor more tuning seeds make it a new claim, and only the winners get those seeds.
    renamed = json.loads(json.dumps(contest).replace('"long"', '"<b>"'))
    fs.sweep(renamed, out, {"sweep.seed": [0, 1, 50]})
    trained = [(run.seed, run.client.optimizer.options["learning_rate"]) for run in workers.trained]
    assert sorted(trained) == [(50, 0.4), (50, 0.8)]
    same = ["seeds", "difference", "low", "high", "verdict", "after_the_fact"]
    pd.testing.assert_frame_equal(verdicts(out)[same], first[same])
    page = fs.analysis.report(out).read_text()
    assert (
        page.index("&lt;b&gt; beats short in accuracy: holds.")
        < page.index("figures/claims.png")
        < page.index('id="setup"')
    )
    assert "tables/paired.csv" not in page and "figures/tuning_option1.png" in page
    tries = pd.read_csv(out / "tables/tuning_tries.csv").query("method == 'short'")["expected_best"]
    tried = tuning.query("method == 'short'")["val_accuracy"]
    assert tries.iloc[[0, -1]].tolist() == pytest.approx([tried.mean(), tried.max()])
    final = pd.read_csv(out / "tables/final.csv")
    assert final["trials"].tolist() == [first["seeds"].max() + 1] * 2  # seed 50, but not seed 0

    # A margin that is chosen after a look at the results is judged on seeds that nobody has seen.
    fs.sweep(contest, out, {"claims.0.by": 0.01, "max_seeds": 5})
    assert {run.seed for run in workers.trained} == set(range(51, 56))
    assert verdicts(out)[["after_the_fact", "first_seed"]].values.tolist() == [[True, 51], [False, 1]]
    fs.sweep(contest, out, {"claims": None, "max_seeds": None})
    assert not (out / "claims.csv").exists()


def test_a_record_keeps_its_winners_when_a_method_outside_the_claims_is_renamed(contest, workers, tmp_path):
    for label in ("idle", "spare"):
        methods = [*STEPS, {"label": label, "client.epochs": 2}]
        fs.sweep(contest, tmp_path / label, {"sweep.method": methods, "max_seeds": 5}, record=tmp_path / "record")
    kept = pd.read_csv(tmp_path / "record/results.csv")
    assert not workers.trained
    assert kept[kept["chosen"]]["method"].value_counts().to_dict() == {"long": 6, "short": 6, "spare": 1}


def test_seeds_can_be_added_later_and_a_record_keeps_the_claim(contest, workers, tmp_path):
    """The two methods are one, so each seed is trained once, and every difference is zero."""
    contest |= {"sweep": {"method": TWINS}, "tune": None, "holdout": None}
    record = tmp_path / "record"
    fs.sweep(contest, tmp_path / "a", {"max_seeds": 5}, record=record)
    assert verdicts(record)[["verdict", "seeds_needed"]].values.tolist() == [["unresolved", 10]]
    assert sorted(run.seed for run in workers.trained) == list(range(6))
    fs.sweep(contest, tmp_path / "b", {"max_seeds": 40}, record=record)
    assert sorted(run.seed for run in workers.trained) == list(range(6, 11))
    assert verdicts(record)[["verdict", "seeds", "after_the_fact"]].values.tolist() == [["ruled out", 10, False]]


def test_other_winners_make_a_new_claim_and_no_run_is_dropped(contest, workers, write_config, tmp_path):
    rule = """
        import jax, fedjax_sim as fs
        def wild(updates, weights, key, *, share):
            factor = float("inf") if jax.random.uniform(key) < share else 1
            return jax.tree.map(lambda u: factor * u, fs.algorithms.mean(updates, weights))
    """
    methods = [{"label": "long", "aggregator": {"name": "mine:wild", "share": 0.5}}, {"label": "short"}]
    path, out = write_config(contest | {"sweep": {"method": methods}, "tune": None}, mine=rule), tmp_path / "out"
    table = fs.sweep(path, out).query("claim_stage == 'test'")
    lost = (table["status"] == "diverged").sum()
    assert 0 < lost < 5
    assert verdicts(out)[["verdict", "method_diverged", "reference_diverged"]].values.tolist() == [
        ["diverged", lost, 0]
    ]
    assert np.isnan(verdicts(out)["difference"][0])
    fs.sweep(path, out, {"rounds": 2})
    assert verdicts(out)[["after_the_fact", "first_seed"]].values.tolist() == [[True, 6]]


def test_a_run_that_fails_holds_up_its_own_setting_until_it_is_mended(contest, workers, write_config, tmp_path):
    source = "def watch(row, state): assert row['round'] == 0 or {}"
    contest |= {"tune": None, "max_seeds": 5}
    contest["sweep"]["place"] = [{"label": "sound"}, {"label": "broken", "callback": "mine:watch"}]
    fs.sweep(write_config(contest, mine=source.format(False)), tmp_path / "out")
    assert verdicts(tmp_path / "out")["verdict"].tolist() == ["holds", "failed"]
    assert sum(run.callback is not None for run in workers.trained) == 2  # neither is tried twice
    fs.sweep(write_config(contest, mine=source.format(True)), tmp_path / "out")
    assert verdicts(tmp_path / "out")[["verdict", "after_the_fact"]].values.tolist() == [["holds", False]] * 2


def test_claims_that_are_all_about_one_metric_are_tuned_by_it(contest, workers, tmp_path):
    """A large rate gives confident answers: more of them are right, and the wrong ones cost far more."""
    contest |= {"tune": {"all": {"rate": [{"label": str(rate), RATE: rate} for rate in (1, 30)]}}, "max_seeds": 5}
    contest["sweep"]["method"] = [{"label": "long", "client.epochs": 9}, {"label": "short", "client.epochs": 8}]
    contest["claims"][0]["metric"] = "loss"
    out = tmp_path / "out"
    table = fs.sweep(contest, out, record=tmp_path / "record")
    tuning = table.query("claim_stage == 'tuning'").set_index("rate").groupby("method")
    winners = table.query("claim_stage == 'test'").groupby("method")["rate"].first()
    assert winners.equals(tuning["val_loss"].idxmin().rename("rate")) and "chosen by" not in table.attrs["claims"][0]
    assert winners.tolist() != tuning["val_accuracy"].idxmax().tolist()
    assert {choice.score.column for choice in lay_out(out).choices} == {"val_loss"}
    assert tuning_table(lay_out(out)).header[-2:] == ["Validation loss", "Test loss"]

    contest["claims"].append({"method": "long", "beats": "short"})
    said = fs.sweep(contest, out).attrs["claims"]
    assert ["chosen by validation accuracy" in sentence for sentence in said] == [True, False]


def test_a_claim_that_is_struck_out_still_widens_the_others(contest, workers, tmp_path):
    contest |= {"tune": None, "max_seeds": 5}
    more = [*contest["claims"], {"method": "short", "beats": "long"}]
    lows = []
    for claims in (contest["claims"], more, contest["claims"]):
        fs.sweep(contest | {"claims": claims}, tmp_path)
        lows.append(verdicts(tmp_path)["low"][0])
    assert lows[0] > lows[1] == lows[2]


def test_results_with_any_seed_make_a_claim_late_and_are_never_its_test(contest, workers, tmp_path, monkeypatch):
    def stop_after_tuning(*arguments, **options):
        with monkeypatch.context() as stopped, pytest.raises(ZeroDivisionError):
            stopped.setattr(Settling, "_freeze", lambda *_: 1 / 0)
            fs.sweep(contest, *arguments, **options)

    contest |= {"sweep": {"method": TWINS}, "tune": None, "max_seeds": 5}
    plain = {"claims": None, "max_seeds": None, "sweep.seed": [1]}
    fs.sweep(contest, tmp_path / "a", plain, record=tmp_path / "record")
    fs.sweep(contest, tmp_path / "b", record=tmp_path / "record")
    assert verdicts(tmp_path / "record")[["after_the_fact", "first_seed"]].values.tolist() == [[True, 2]]
    stop_after_tuning(tmp_path / "b", {"sweep.seed": [1]}, record=tmp_path / "record")
    assert pd.read_csv(tmp_path / "record/results.csv").query("seed == 1")["claim_stage"].tolist() == ["tuning"] * 2

    # It is stated in time, but is set aside before its test, and the seeds that it was promised are looked at.
    stop_after_tuning(tmp_path / "c")
    fs.sweep(contest, tmp_path / "c", plain)
    fs.sweep(contest, tmp_path / "c")
    assert verdicts(tmp_path / "c")[["after_the_fact", "first_seed"]].values.tolist() == [[True, 2]]


def test_a_race_to_a_target_allows_other_rounds(contest, workers, tmp_path):
    contest |= {"tune": None, "max_seeds": 5, "devices": {"seconds_per_row": 0.01}, "evaluation": {"target": 0.2}}
    contest["sweep"]["method"] = [{"label": "long", "client.epochs": 3}, {"label": "short", "rounds": 3}]
    contest["claims"] = [{"method": "short", "beats": "long", "metric": "time_to_accuracy"}]
    fs.sweep(contest, tmp_path)
    times = pd.read_csv(tmp_path / "results.csv").query("seed > 0").groupby("method")["time_to_accuracy"].mean()
    assert verdicts(tmp_path)["difference"][0] == pytest.approx(times["long"] - times["short"])


def test_a_cluster_comes_to_the_same_verdicts(contest, workers, tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    contest |= {"max_seeds": 5, "claims": [{"method": "long", "beats": "short", "metric": "loss"}]}
    contest["tune"] = {"all": {"rate": [{"label": "low", RATE: 0.05}, {"label": "high", RATE: 0.1}]}}
    fs.sweep(contest, tmp_path / "here")
    monkeypatch.undo()
    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=False, **loopback) as cluster:
        fs.sweep(contest, tmp_path / "there", scheduler=cluster.scheduler_address)
        assert all(worker.state.executed_count for worker in cluster.workers.values())
    assert (tmp_path / "there/claims.csv").read_text() == (tmp_path / "here/claims.csv").read_text()
    assert verdicts(tmp_path / "there")["verdict"].tolist() == ["holds"]


def test_the_command_resumes_after_a_kill_to_the_same_verdicts(contest, workers, write_config, wait_for, tmp_path):
    contest["tune"] = {"all": {"client.batch_size": [1, 2], RATE: [0.05]}}
    path, out = write_config(contest), tmp_path / "out"
    command = [sys.executable, "-m", "fedjax_sim", "sweep", path, "--out", out, "--workers", "1"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as killed:
        wait_for(lambda: any(out.glob("runs/*seed=2_*/summary.json")))
        os.kill(killed.pid, signal.SIGKILL)
    assert verdicts(out)["verdict"].tolist() == ["unfinished"]
    wait_for(lambda: not any(map(is_held, out.glob("runs/*"))))
    fs.sweep(path, out)
    assert 0 not in {run.seed for run in workers.trained}
    fs.sweep(path, tmp_path / "unbroken")
    assert (out / "claims.csv").read_text() == (tmp_path / "unbroken/claims.csv").read_text()
    assert min(run.client.batch_size for run in workers.trained) == 1  # the option allows nothing lower


def is_held(run):
    try:
        with locked(run):
            return False
    except fs.InputError:
        return True


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"claims.0.beats": "shrot"}, "swept method in claims.0: 'shrot'; did you mean 'short'"),
        ({"claims.0.beats": "long"}, "with itself"),
        ({"claims.0.beats": "fedavg"}, "could be any of long, short"),
        ({"claims.0.within": 0.1}, "takes its margin as `by`"),
        ({"claims.0.by": 2}, "runs from 0 to 1"),
        ({"claims.0.by": -0.1}, "greater than or equal to 0"),
        ({"claims.0.metric": "nmae"}, "unknown claims.0.metric 'nmae'"),
        ({"claims.0.metric": "time_to_accuracy"}, "needs a devices section"),
        ({"claims.0.metric": "finetuned_accuracy"}, "would have no finetuned_accuracy; their history has accuracy"),
        ({"claims.0.metric": "epsilon"}, "needs a privacy section"),
        ({"claims.0.metric": "rejected_attackers"}, "needs an attack"),
        (
            {"claims.0.metric": "client_worst", "corrupt": [{"name": "noise", "client": 0, "variance": 0.1}]},
            "set holdout.test",
        ),
        ({"claims.0.metric": "loss", "sweep.loss": [{"label": "plain"}]}, "also the name of an axis"),
        (
            {"claims.0.metric": "accuracy", "sweep.method": [STEPS[0] | {"algorithm": "local"}, STEPS[1]]},
            "scored rows, .* leave `metric` out",
        ),
        ({"tune": {"all": {"rounds": [1, 2]}}}, "use early_stopping"),
        ({"claims.0.where": {"seed": 0}}, "unknown axis for claims.0.where"),
        ({"claims.0.were": {}}, "did you mean 'claims.0.where'"),
        ({"claims": [{"method": "long", "matches": "short"}]}, "within is required"),
        ({"claims": [{"method": "long", "beats": "short"}] * 2}, "claims.1 repeats claims.0"),
        ({"claims": ["long beats short"]}, "should be like"),
        ({"claims": None}, "max_seeds has no effect"),
        ({"max_seeds": 4}, "greater than or equal to 5"),
        ({"holdout": None}, "set holdout.validation"),
        ({"sweep.method": [{"label": "long", "rounds": 9}, {"label": "short"}]}, "differ in their rounds"),
    ],
)
def test_a_claim_that_cannot_be_judged_is_refused_before_training(contest, workers, tmp_path, changes, message):
    with pytest.raises(fs.InputError, match=message):
        fs.sweep(contest, tmp_path / "out", changes)
    assert not workers.trained and not (tmp_path / "out").exists()


@pytest.mark.parametrize("with_claims", [False, True])
@pytest.mark.parametrize("cause", ["a small client", "a part that draws"])
def test_what_only_some_seeds_refuse_is_refused_before_training(
    contest, workers, write_config, tmp_path, with_claims, cause
):
    if cause == "a small client":  # Rprop first moves at its second step, which takes nine rows
        contest["partition"] = {"name": "quantity_dirichlet", "clients": 4, "alpha": 1, "min_size": 4}
        contest["client"] = {"optimizer": {"name": "rprop", "learning_rate": 0.1}, "batch_size": 8}
        message = "the smallest client takes only"
    else:
        contest["model"], message = "mine:model", "an unlucky seed"
    source = """
        import fedjax_sim as fs
        def model(classes, seed):
            if seed == 3:
                raise fs.InputError("an unlucky seed")
            return fs.models.Linear(classes)
    """
    path = write_config(contest | {"tune": None, "holdout": None}, mine=source)
    plain = {"claims": None, "max_seeds": None}
    assert (fs.sweep(path, tmp_path / "first", plain | {"sweep.seed": [0]})["status"] == "done").all()
    with pytest.raises(fs.InputError, match=message):
        fs.sweep(path, tmp_path / "out", {} if with_claims else plain | {"sweep.seed": list(range(8))})
    assert not workers.trained


def test_a_claim_is_made_in_each_setting_that_it_names(config):
    axes = {"partition.hd": [0, 0.5, 0.9], "algorithm": ["fedavg", {"name": "fedprox", "mu": 1}, "moon"]}
    claims = [
        {"method": "fedprox", "beats": "fedavg", "where": {"partition.hd": [0.0, 0.9]}},
        {"method": "moon", "beats": "fedavg"},
    ]
    found = read_claims(config | {"sweep": axes, "claims": claims})
    assert found.axis == "algorithm"
    assert [match.sides for match in found.matches] == [(1, 0), (7, 6), (2, 0), (5, 3), (8, 6)]


def test_rivals_share_the_values_of_the_options_that_they_share(config):
    methods = ["fedavg", "fedprox", "moon", {"label": "slow", RATE: 0.001}]
    tune = {"fedprox": {RATE: [1, 2], "algorithm.mu": [3]}, "moon": {RATE: [2, 4], "algorithm.mu": [5]}}
    claims = [{"method": "moon", "beats": "fedprox"}]
    found = read_claims(config | {"sweep": {"algorithm": methods}, "tune": tune, "claims": claims})
    grids = FairGrids(found.searches, [[0, 1, 2, 3]], for_all=[])
    assert grids.widen({0: {RATE: 1}, 2: {RATE: 4, "algorithm.mu": 5}}, lambda searches: True)
    rates = {RATE: [1, 2, 4, 0.5, 8]}
    labels = [{key: [point.label for point in points] for key, points in each.grid.items()} for each in grids.searches]
    assert labels == [rates, rates | {"algorithm.mu": [3]}, rates | {"algorithm.mu": [5]}, {}]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0.01, 0.1, 1], [10]),
        ([1, 0.1, 0.01], [0.001]),
        ([0.1, 0.3], [0.9]),
        ([0.1, 0.2, 0.3], [0.4]),
        ([0.3, 0.2, 0.1], [0]),
        ([15, 18, 21], [24]),
        ([24, 16], [10.66667, 11]),
        ([0, 0.5], [1]),
        ([0.1, 0.01, 0], []),
    ],
)
def test_a_grid_goes_on_as_it_has_begun(values, expected):
    assert list(beyond(values)) == expected
