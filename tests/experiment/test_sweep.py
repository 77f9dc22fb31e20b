from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedjax_sim as fs
from fedjax_sim.experiment import _written
from fedjax_sim.experiment._build import Builder
from fedjax_sim.experiment._resolving import resolve
from fedjax_sim.experiment.sweeps._requests import Request, perform
from fedjax_sim.experiment.sweeps.grid import outline, resolved, selected

RULE = """
    import jax, fedjax_sim as fs

    def shrunk(updates, weights):
        return jax.tree.map(lambda u: {} * u, fs.algorithms.mean(updates, weights))

    def broken(updates, weights, round):
        return fs.algorithms.mean(updates, weights) if round < 2 else 1 / 0
"""

# Notes each round that it sees, and kills its own process in round 3 the first time round.
KILLER = """
    import os, pathlib, signal

    def die_once(row, state, *, log):
        path = pathlib.Path(log)
        seen = path.read_text().split() if path.exists() else []
        path.write_text(" ".join([*seen, str(row["round"])]))
        if row["round"] == 3 and "3" not in seen:
            os.kill(os.getpid(), signal.SIGKILL)

    def die(row, state):
        os._exit(7)
"""


def cells(config, **sections):
    return resolved(outline(config | sections), Path("/base"))


def stamps(folder):
    return {path.parent.name: path.stat().st_mtime_ns for path in folder.glob("runs/*/history.csv")}


def test_axes_multiply_and_bundles_move_together(config):
    method = [
        {"name": "fedprox", "mu": 0.1},
        {"label": "long", "algorithm": "moon", "rounds": 9},
        {"label": "q", "name": "qfedavg"},
    ]
    found = cells(config, sweep={"partition.hd": [0, 0.5], "algorithm": method})
    assert [(*cell.labels.values(), cell.config.algorithm.name, cell.config.rounds) for cell in found[3:]] == [
        (0.5, "fedprox(mu=0.1)", "fedprox", 4),
        (0.5, "long", "moon", 9),
        (0.5, "q", "qfedavg", 4),
    ]
    assert {cell.config.partition.options["alpha"] for cell in found} == {None}


def test_a_cells_folder_is_safe_distinct_and_independent_of_the_order(config):
    names = ["../x", "..\\x", "<script>", "=SUM(A1)", "x" * 500, "x" * 501, "É", "é"]
    axes = {"seed": [0, 1], "site": [{"label": name} for name in names]}
    ids = {cell.id for cell in cells(config, sweep=axes)}
    assert len({name.lower() for name in ids}) == 16
    assert all(Path(name).name == name and ".." not in name and len(name) < 140 for name in ids)
    assert {cell.id for cell in cells(config, sweep={"site": axes["site"][::-1], "seed": [1.0, 0]})} == ids


def test_each_method_gets_its_own_tuning_grid(config):
    tune = {"fedprox": {"algorithm.mu": [0.1, 1]}, "all": {"client.optimizer.learning_rate": [0.1, 0.2, 0.3]}}
    found = cells(config, holdout={"validation": 0.1}, sweep={"algorithm": ["fedavg", "fedprox"]}, tune=tune)
    assert [cell.config.algorithm.options.get("mu") for cell in found] == [None] * 3 + [0.1, 1] * 3


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({}, "no `sweep` section"),
        ({"sweep": {"seed": 3}}, "should be a list"),
        ({"sweep": {"seed": [0, 0.0]}}, "has 0 twice"),
        ({"sweep": {"kind": [{"label": 1}, {"label": "1"}]}}, "has 1 twice"),
        ({"sweep": {"kind": [{"label": 1}, {"label": True}]}}, "has 1 twice"),
        ({"sweep": {"sead": [0]}}, "did you mean 'seed'"),
        (
            {"sweep": {"algorithm": ["fedavg", "fedprox"], "algorithm.mu": [1]}},
            "in the cell algorithm=fedavg, algorithm.mu=1",
        ),
        ({"sweep": {"seed": [0], "kind": [{"label": "a", "seed": 1}]}}, "two axes set seed"),
        ({"sweep": {key: list(range(1, 100)) for key in ("seed", "rounds", "client.epochs")}}, "the limit is 100,000"),
        ({"tune": {"all": {"client.epochs": [1, 2]}}}, "never by the test set"),
        ({"tune": {"fedavge": {"client.epochs": [1, 2]}}}, "did you mean 'fedavg'"),
    ],
)
def test_a_mistake_in_the_grid_is_named(config, sections, message):
    with pytest.raises(fs.InputError, match=message):
        cells(config, **sections)


def test_a_cell_that_cannot_run_stops_the_sweep_before_any_starts(config, workers, tmp_path):
    with pytest.raises(fs.InputError, match=r"in the cell seed=0, client.optimizer.learning_rate=0\)"):
        fs.sweep(config | {"sweep": {"seed": [0], "client.optimizer.learning_rate": [1, 0]}}, tmp_path / "out")
    with pytest.raises(fs.InputError, match=r"2f \+ 3.*in the cell aggregator=krum\(f=5\)"):
        fs.sweep(config | {"sweep": {"aggregator": ["mean", {"name": "krum", "f": 5}]}}, tmp_path / "out", workers=1)
    assert not (tmp_path / "out").exists()


def test_the_life_of_a_sweep(config, write_config, tmp_path, flat):
    out, kinds = (
        tmp_path / "out",
        [
            {"label": "baseline"},
            {"label": "mine", "aggregator": "mine:shrunk"},
            {"label": "broken", "aggregator": "other:broken"},
            {"label": "wild", "model": {"name": "dnn", "hidden": [8, 8]}, "client.optimizer.learning_rate": 1e9},
        ],
    )
    path = write_config(config | {"sweep": {"kind": kinds, "seed": [0]}}, mine=RULE.format(0.5), other=RULE.format(1))
    first = fs.sweep(path, out).set_index("kind")
    assert first["status"].tolist() == ["done", "done", "failed", "diverged"]
    assert first.loc["broken", "error"].startswith("ZeroDivisionError")
    assert "round 1" in first.loc["wild", "error"]
    assert first["accuracy"].isna().tolist() == [False, False, True, True]
    assert pd.read_csv(out / "results.csv")["status"].tolist() == first["status"].tolist()

    # A run has the same bits alone as among others, in another order and on other workers.
    alone = fs.run(config, tmp_path / "alone", {"seed": 1})
    before = stamps(out)
    write_config(config | {"sweep": {"seed": [1, 0], "kind": kinds[1::-1]}}, mine=RULE.format(0.25))
    second = fs.sweep(path, out, workers=1).set_index(["kind", "seed"])
    np.testing.assert_array_equal(
        flat(fs.load_run(out / "runs" / second.loc[("baseline", 1), "run"]).variables), flat(alone.variables)
    )
    assert stamps(out).items() > before.items()
    assert second["stale"].tolist() == [False, False, True, False]
    averaged = fs.analysis.summarise(second.reset_index(), "kind").set_index("kind").loc["mine"]
    assert averaged[["mean", "trials", "unfinished"]].tolist() == [second.loc[("mine", 1), "accuracy"], 1, 1]

    before = stamps(out)
    third = fs.sweep(path, out, workers=1, rerun_stale=True, drop_checkpoints=True).set_index(["kind", "seed"])
    assert [name for name, stamp in stamps(out).items() if stamp != before[name]] == [first.loc["mine", "run"]]
    assert third.loc[("mine", 0), "accuracy"] != first.loc["mine", "accuracy"]
    assert not third["stale"].any()
    assert not any((out / "runs" / name / "checkpoints").exists() for name in third["run"])

    write_config(config | {"sweep": {"kind": kinds[2:3], "seed": [0]}}, other=RULE.format(1).replace("< 2", "< 9"))
    assert fs.sweep(path, out)["status"].tolist() == ["done"]  # fixing a failed run's plug-in needs no flag

    with pytest.raises(fs.InputError, match=r"client\.epochs was 1 and is now 2"):
        fs.sweep(path, out, {"client.epochs": 2})
    with pytest.raises(fs.InputError, match="would do nothing"):
        fs.sweep(path, out, {"seed": 2})


def test_a_run_has_the_same_bits_after_other_rates_and_mus_as_alone(config, tmp_path, flat):
    """They share their compiled code. The worker meets this rate and μ last, and this process meets no other."""
    config |= {"algorithm": "fedprox", "client": {"optimizer": {"name": "sgd", "learning_rate": 0.7}, "batch_size": 23}}
    axes = {"client.optimizer.learning_rate": [0.1, 0.7], "algorithm.mu": [0.01, 0.3]}
    table = fs.sweep(config | {"sweep": axes}, tmp_path / "out", workers=1)
    alone = fs.run(config, tmp_path / "alone", {"algorithm.mu": 0.3})
    assert table["loss"].nunique() == 4
    np.testing.assert_array_equal(
        flat(fs.load_run(tmp_path / "out/runs" / table["run"][3]).variables), flat(alone.variables)
    )


def test_a_sweep_over_rates_may_have_a_schedule(config, workers, tmp_path):
    config["client"]["schedule"] = {"name": "linear_schedule", "end_value": 0.01, "transition_steps": 3}
    table = fs.sweep(config | {"rounds": 2, "sweep": {"client.optimizer.learning_rate": [0.1, 0.2]}}, tmp_path)
    assert table["loss"].nunique() == 2


def test_a_dry_run_lists_and_times_the_cells_and_writes_nothing(config, workers, tmp_path):
    plan = fs.sweep(
        config | {"sweep": {"seed": [0], "rounds": [10, 20, 2000]}}, tmp_path / "out", workers=1, dry_run=True
    )
    assert plan["status"].tolist() == ["to run"] * 3
    assert 0 < plan["seconds"][1] < plan["seconds"][2]
    assert not (tmp_path / "out").exists()


@pytest.fixture
def killed_once(config, write_config, tmp_path, flat):
    """Runs a sweep in which one worker dies in round 3, and checks what that cost."""

    def check(more=(), **where):
        log = tmp_path / "rounds.txt"
        kinds = [
            {"label": "killed", "callback": {"name": "killer:die_once", "log": str(log)}},
            {"label": "spared"},
            *more,
        ]
        path = write_config(config | {"engine": {"checkpoint_seconds": 0}, "sweep": {"kind": kinds}}, killer=KILLER)
        table = fs.sweep(path, tmp_path / "out", **where)
        assert table["status"][:2].tolist() == ["done", "done"]
        assert log.read_text() == "0 1 2 3 3 4"
        np.testing.assert_array_equal(
            *(flat(fs.load_run(tmp_path / "out/runs" / name).variables) for name in table["run"][:2])
        )
        return table

    return check


def test_a_killed_worker_costs_only_the_rounds_since_its_checkpoint(killed_once):
    table = killed_once(more=[{"label": "doomed", "callback": "killer:die"}])
    assert table.loc[2, ["status", "error"]].tolist() == ["failed", "its worker died 3 times, the last with status 7"]


@pytest.mark.parametrize(
    ("axes", "override"),
    [
        ({"algorithm": ["fedprox", "moon"]}, {"algorithm.mu": 5}),
        ({"algorithm": ["fedprox", "moon"]}, {"algorithm": "scaffold"}),
        ({"partition.hd": [0.2, 0.5]}, {"partition.alpha": 5}),
        ({"kind": [{"label": "long", "rounds": 100}]}, {"rounds": 3}),
    ],
)
def test_an_override_that_the_axes_would_undo_is_refused(config, tmp_path, axes, override):
    with pytest.raises(fs.InputError, match="would do nothing"):
        fs.sweep(config | {"sweep": axes}, tmp_path / "out", override)


def test_a_job_reaches_its_worker_with_integer_keys_intact():
    request = Request("run", {"boundaries_and_scales": {3: 0.1}, "name": "é\n"})
    assert "\n" not in request.to_line()
    assert Request.from_line(request.to_line()) == request


def test_an_edit_that_breaks_a_plug_in_still_shows_in_its_checksum(config, write_config):
    def check(source):
        path = write_config(config | {"aggregator": "mine:shrunk"}, mine=source)
        return perform(Request("check", resolve(*_written.read(path))), Builder(), print)

    before, after = check(RULE.format(1)), check(RULE.format("typo"))
    assert after["error"].startswith("NameError")
    assert after["checksums"]["plugins"] != before["checksums"]["plugins"]


def test_only_picks_cells_by_their_labels(config):
    tune = {"fedprox": {"algorithm.mu": [0.1, 1]}}
    grid = outline(config | {"sweep": {"algorithm": ["fedavg", "fedprox"], "seed": [0, 1, 2]}, "tune": tune})
    picked = selected(grid, {"seed": [2.0, 0], "algorithm.mu": 1})
    assert [tuple(cell.labels.values()) for cell in picked] == [("fedprox", 0, 1), ("fedprox", 2, 1)]
    for only, message in [
        ({"sead": 0}, "did you mean 'seed'"),
        ({"algorithm": "FedAvg"}, "did you mean 'fedavg'"),
        ({"algorithm": "fedavg", "algorithm.mu": 1}, "no run has all"),
        ({"seed": []}, "no run has all"),
    ]:
        with pytest.raises(fs.InputError, match=message):
            selected(grid, only)


def test_a_record_gathers_runs_from_several_folders_and_none_is_repeated(config, workers, tmp_path):
    rates = {"all": {"client.optimizer.learning_rate": [1e-4, 0.3]}}
    sites = [{"label": "=here"}, {"label": "absent", "data": {"name": "npz", "path": "missing.npz"}}]
    config |= {"holdout": {"validation": 0.2}, "sweep": {"place": sites, "seed": [0, 1]}, "tune": rates}
    record, here = tmp_path / "record", {"place": "=here"}
    first = fs.sweep(config, tmp_path / "a", only=here | {"seed": 1}, record=record, workers=1)
    both = fs.sweep(config, tmp_path / "b", only=here, record=record, workers=1)
    assert (len(stamps(tmp_path / "a")), len(stamps(tmp_path / "b"))) == (2, 2)
    assert both["seed"].tolist() == [0, 0, 1, 1]
    np.testing.assert_allclose(both["accuracy"][2:], first["accuracy"], rtol=1e-11)

    again = fs.sweep(config, tmp_path / "c", only=here, record=record)
    assert not (tmp_path / "c").exists()
    assert again.loc[again["chosen"], "client.optimizer.learning_rate"].tolist() == [0.3, 0.3]
    assert set(pd.read_csv(record / "results.csv")["place"]) == {"'=here"}
    run = first["run"][1]
    for name, kept in ("history", "histories"), ("clients", "clients"):
        original = pd.read_csv(tmp_path / "a" / "runs" / run / f"{name}.csv")
        copy = pd.read_csv(record / f"{kept}.csv").query("run == @run").reset_index(drop=True)
        pd.testing.assert_frame_equal(copy[original.columns], original, rtol=1e-5, check_dtype=False)

    for change in {"rounds": 5}, {"client.batch_size": 8}:
        with pytest.raises(fs.InputError, match="with other settings"):
            fs.sweep(config, tmp_path / "c", change, only=here, record=record)
    for wrong, message in (tmp_path / "a", "not part of a record"), (tmp_path / "c", "folder of its own"):
        with pytest.raises(fs.InputError, match=message):
            fs.sweep(config, tmp_path / "c", only=here, record=wrong)


def test_a_recorded_run_is_a_baseline_by_the_whole_grid_and_not_by_what_else_has_run(config, workers, tmp_path):
    config |= {"algorithm": "centralised", "sweep": {"seed": [0, 1]}}
    fs.sweep(config, tmp_path / "out", only={"seed": 0}, record=tmp_path / "record", workers=1)
    assert pd.read_csv(tmp_path / "record" / "results.csv")["centralised"].tolist() == [False]
