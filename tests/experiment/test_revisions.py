"""A run is known by what it computes, so a revision of a sweep repeats no work."""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedjax_sim as fs
from fedjax_sim.analysis._study import lay_out
from fedjax_sim.experiment import plugin_code
from fedjax_sim.experiment._config import as_plain
from fedjax_sim.experiment.sweeps import _backlog, _reuse
from fedjax_sim.partition.partition_file import save_partition

RATE = "client.optimizer.learning_rate"
RULE = "import fedjax_sim as fs\ndef rule(updates, weights):\n    return fs.algorithms.mean(updates, weights)\n"


def rates(workers):
    return sorted(run.client.optimizer.options["learning_rate"] for run in workers.trained)


def test_new_labels_axes_and_grids_train_only_what_is_new(config, workers, tmp_path, flat):
    out, record = tmp_path / "out", tmp_path / "record"
    config |= {"holdout": {"validation": 0.2}, "rounds": 2}

    def sweep(folder=out, record=None, tune=None, **axes):
        table = fs.sweep(config | {"sweep": axes, "tune": tune}, folder, record=record)
        assert (table["status"] == "done").all()
        return table

    slow, fast = {"label": "slow", RATE: 0.1}, {"label": "fast", RATE: 1}
    first = sweep(kind=[slow, fast])
    assert sweep(kind=[slow | {"label": "calm"}, fast])["loss"].tolist() == first["loss"].tolist()
    swapped = sweep(kind=[slow | {"label": "fast"}, fast | {"label": "calm"}])
    assert swapped["loss"].tolist() == first["loss"].tolist() and not workers.trained
    assert {path.name for path in (out / "runs").iterdir()} == set(swapped["run"])

    sweep(kind=[slow, fast], seed=[0, 1])
    assert [run.seed for run in workers.trained] == [1, 1]
    tuned = sweep(tune={"all": {RATE: [0.1, 0.3, 1.0]}}, seed=[0])
    assert rates(workers) == [0.3] and tuned["loss"][::2].tolist() == first["loss"].tolist()
    twins = sweep(kind=[{"label": "a", RATE: 2}, {"label": "b", RATE: 2.0}, {"label": "c", RATE: 2, "rounds": 3}])
    assert rates(workers) == [2, 2] and twins["loss"].nunique() == 2
    sweep(**{"engine.checkpoint_seconds": [1, 2]}, kind=[slow])  # a sweep that varies the engine is about the engine
    assert len(workers.trained) == 2

    # A run that has moved still goes on, to the bits that it has alone.
    config["rounds"] = 3
    longer = sweep(kind=[fast | {"label": "later"}], seed=[1])
    alone = fs.run(config, tmp_path / "alone", {RATE: 1, "seed": 1})
    np.testing.assert_array_equal(flat(fs.load_run(out / "runs" / longer["run"][0]).variables), flat(alone.variables))

    before = sweep(tmp_path / "a", record, kind=[slow, fast])
    after = sweep(tmp_path / "b", record, name=[fast | {"label": "=quick"}], seed=[0, 1])
    assert [run.seed for run in workers.trained] == [1] and after["loss"][0] == pytest.approx(before["loss"][1])
    kept = pd.read_csv(record / "results.csv")
    assert set(kept["run"]) == {before["run"][0], *after["run"]} == set(pd.read_csv(record / "histories.csv")["run"])
    assert fs.analysis.summarise(kept.dropna(subset="name"), "name")["trials"].tolist() == [2]


@pytest.mark.parametrize("moves", [1, 4])
def test_a_kill_among_swapped_labels_mislabels_and_loses_no_run(config, workers, tmp_path, monkeypatch, moves):
    def sweep(*labels):
        kinds = [{"label": label, RATE: rate} for label, rate in zip(labels, (0.1, 1), strict=True)]
        return fs.sweep(config | {"rounds": 1, "sweep": {"kind": kinds}}, tmp_path)

    first, move, left = sweep("a", "b"), _reuse._move, iter(range(moves - 1, -1, -1))
    with monkeypatch.context() as killed, pytest.raises(ZeroDivisionError):
        killed.setattr(_reuse, "_move", lambda *folders: (move(*folders), 1 / next(left)))
        sweep("b", "a")
    assert fs.analysis.results(tmp_path)["status"].tolist() == ["stale", "stale"]
    assert sweep("b", "a")["loss"].tolist() == first["loss"].tolist() and not workers.trained


def test_splits_that_differ_in_names_or_in_the_servers_rows_are_other_runs(config, workers, write_config, tmp_path):
    clients = fs.partition.iid(fs.data.load("digits"), clients=6)
    splits = {
        "plain": clients,
        "copy": clients,
        "named": dataclasses.replace(clients, names=tuple("uvwxyz")),
        "served": dataclasses.replace(clients, server=np.arange(len(clients.owner)) < 700),
    }
    for name, split in splits.items():
        save_partition(split, tmp_path / f"{name}.npz")
    config |= {"partition": {"name": "file", "path": "plain.npz"}, "rounds": 1}
    path = write_config(config | {"sweep": {"partition.path": [f"{name}.npz" for name in splits]}})
    losses = fs.sweep(path, tmp_path / "out")["loss"]
    assert len(workers.trained) == 3 and losses[0] == losses[1] != losses[3]
    shutil.copy(tmp_path / "served.npz", tmp_path / "plain.npz")
    assert fs.sweep(path, tmp_path / "out")["stale"].tolist() == [True, False, False, False]


def test_a_shorter_run_is_no_start_where_its_length_has_shaped_it(config, workers, tmp_path):
    """Noise is set for the rounds that are planned, and an exploded loss is judged at the last round."""
    private = {"label": "private", "privacy": {"name": "local", "clip": 1, "epsilon": 8}}
    config["sweep"] = {"kind": [private, {"label": "wild", RATE: 1e6}]}
    assert fs.sweep(config, tmp_path)["status"].tolist() == ["done", "diverged"]
    with pytest.raises(fs.InputError, match="rounds was 4 and is now 5, but the noise of the run kind=private"):
        fs.sweep(config, tmp_path, {"rounds": 5})
    assert not workers.trained
    longer = fs.sweep(config, tmp_path, {"sweep.rounds": [4, 5]}).query("rounds == 5")
    assert longer[["status", "rounds_run"]].values.tolist() == [["done", 5], ["diverged", 5]]


def test_a_comment_in_a_plug_in_is_no_edit(config, workers, write_config, tmp_path, monkeypatch):
    config |= {"aggregator": "mine:rule", "rounds": 1, "sweep": {"seed": [0]}}
    path, out, record = write_config(config, mine=RULE), tmp_path / "out", tmp_path / "record"
    with monkeypatch.context() as earlier_release:  # which knew a plug-in by its text
        earlier_release.setattr(plugin_code, "checksum", plugin_code.checksum_of_text)
        fs.sweep(path, out, record=record)
    assert not fs.sweep(path, out, {"sweep.seed": [0, 1]}, record=record)["stale"].any()
    assert [run.seed for run in workers.trained] == [1]
    assert fs.analysis.summarise(pd.read_csv(record / "results.csv"))["trials"].tolist() == [2]

    write_config(config, mine='"""Mine."""\n# A comment.\n' + RULE.replace(", weights)", ",  # more\n weights)"))
    assert not fs.sweep(path, out, {"sweep.seed": [1]})["stale"].any() and not workers.trained
    write_config(config, mine=RULE.replace("weights)\n", "weights * 1)\n"))
    assert fs.sweep(path, out, {"sweep.seed": [1]})["stale"].all()


@pytest.mark.parametrize("format", [1, 2])
def test_a_released_sweep_goes_on_under_a_new_axis(format, workers, tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "runs" / f"format_{format}.zip", tmp_path / "out")
    before = fs.analysis.results(tmp_path / "out")
    shutil.copy(tmp_path / "out/config.yaml", tmp_path / "sweep.yaml")
    after = fs.sweep(tmp_path / "sweep.yaml", tmp_path / "out", {"sweep.version": [{"label": "first"}]})
    assert not workers.trained and after["accuracy"].tolist() == before["accuracy"].tolist()


def test_a_record_takes_more_trials_after_a_release_has_added_options(config, workers, tmp_path, monkeypatch):
    config |= {"rounds": 1, "sweep": {"seed": [0, 1]}}
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(_backlog, "as_plain", lambda config: as_plain(config) | {"holdout": {"validation": 0}})
        fs.sweep(config, tmp_path / "a", only={"seed": 0}, record=tmp_path / "record")
    fs.sweep(config, tmp_path / "b", only={"seed": 1}, record=tmp_path / "record")
    assert fs.analysis.summarise(pd.read_csv(tmp_path / "record/results.csv"))["trials"].tolist() == [2]


def test_an_earlier_round_gives_what_a_shorter_sweep_would(config, workers, tmp_path):
    config |= {"holdout": {"validation": 0.2}, "sweep": {"early_stopping": [None, {"patience": 9}]}}
    config["tune"] = {"all": {RATE: [0.3, 60]}}
    fs.sweep(config, tmp_path / "long", {"rounds": 8})
    short = fs.sweep(config, tmp_path / "short", {"rounds": 5})
    earlier = fs.analysis.results(tmp_path / "long", round=5)
    of_clients = [name for name in short if name.startswith("client_")]  # they are scored only at the end
    pd.testing.assert_frame_equal(*(table.drop(columns=["seconds", *of_clients]) for table in (earlier, short)))
    assert earlier[of_clients].isna().all(axis=None)
    with pytest.raises(fs.InputError, match="the furthest is at 8"):
        fs.analysis.report(tmp_path / "long", round=9)


def test_a_round_that_was_not_scored_gives_the_last_that_was(config, workers, tmp_path, caplog):
    fs.sweep(config | {"rounds": 8, "sweep": {"evaluation.every": [2, 3]}}, tmp_path)
    pd.testing.assert_frame_equal(fs.analysis.results(tmp_path, round=7), fs.analysis.results(tmp_path, round=6))
    assert "round 7 was not scored, by evaluation.every; showing round 6" in caplog.text
    assert lay_out(tmp_path, round=7).when == "round 6"
    with pytest.raises(fs.InputError, match="the first in which they all were is 6"):
        fs.analysis.results(tmp_path, round=5)


def test_the_sweep_states_what_its_axes_and_its_pending_cells_are(config, workers, tmp_path):
    methods = [
        {"label": "centralised"},
        {"label": "pooled", "algorithm": "centralised"},
        {"label": "p", "algorithm": "fedprox"},
    ]
    axes = {"split": [{"label": "mild", "partition.hd": 0.2}, {"label": "harsh", "partition.hd": 0.8}], "way": methods}
    table = fs.sweep(config | {"rounds": 1, "sweep": axes | {"seed": [0]}}, tmp_path)
    roles = json.loads((tmp_path / "sweep.json").read_text())["roles"]
    assert [roles[name] for name in ("method", "settings", "trials", "tuning")] == ["way", ["split"], "seed", []]
    for run in table["run"][[0, 2, 3, 4, 5]]:
        shutil.rmtree(tmp_path / "runs" / run)
    assert fs.analysis.results(tmp_path)["centralised"].tolist() == [False, True, False] * 2
    assert "as of round 1: 1 done, 5 pending" in fs.analysis.report(tmp_path, round=1).read_text()
