"""An old result is never passed off as a new one, whatever has changed, moved or been lost."""

import os
import shutil
import subprocess
import sys
import textwrap

import numpy as np
import pandas as pd
import pytest

import fedjax_sim as fs

MODEL = """
    import flax.linen as nn

    class Net(nn.Module):
        classes: int

        @nn.compact
        def __call__(self, x):
            return nn.Dense(self.classes)(x.reshape(len(x), -1))
"""


def write_table(path, seed=0, rows=120):
    x = np.random.default_rng(seed).normal(size=(rows, 2))
    table = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": np.where(x[:, 0] > 0, "p", "q")})
    table.to_csv(path, index=False)
    return table


@pytest.fixture
def on_a_table(config, tmp_path):
    write_table(tmp_path / "t.csv")
    return config | {
        "data": {"name": "table", "path": "t.csv", "target": "y"},
        "partition": {"name": "iid", "clients": 2},
    }


def test_a_function_that_is_redefined_in_a_notebook_is_another_run(config, tmp_path):
    cells = f"""
        import jax, fedjax_sim as fs
        seen = []

        def attempt(out="out"):
            parts = {{"aggregator": "__main__:mine", "callback": "__main__:watch", "client.loss": "__main__:loss"}}
            try:
                print(round(fs.run({config}, out, parts).history["loss"].iloc[-1], 4))
            except fs.InputError as error:
                print("edited" in str(error))

        def watch(row, state): seen.append(row)
        def loss(outputs, y): return SCALE * -jax.nn.log_softmax(outputs)[jax.numpy.arange(len(y)), y]
        def helper(u): return u
        def mine(updates, weights): return jax.tree.map(helper, fs.algorithms.mean(updates, weights))
        SCALE = 1
        attempt()
        def mine(updates, weights): return jax.tree.map(helper, fs.algorithms.mean(updates, weights))
        attempt()
        SCALE = 0
        attempt()
        attempt("other")
        SCALE = 1
        def helper(u): return 0 * u
        attempt()
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(cells)], cwd=tmp_path, capture_output=True, text=True)
    first, same, other_global, afresh, other_helper = done.stdout.split() or [done.stderr]
    assert (same, other_global, afresh, other_helper) == (first, "True", "0.0", "True")


def test_a_module_on_the_import_path_is_read_again_once_edited(config, tmp_path, monkeypatch):
    rule = "import jax, factor\ndef rule(updates, weights): return jax.tree.map(lambda u: factor.F * u[0], updates)"
    (tmp_path / "on_the_path.py").write_text(rule)
    (tmp_path / "factor.py").write_text("F = 1")
    monkeypatch.syspath_prepend(tmp_path)
    config["aggregator"] = "on_the_path:rule"
    assert fs.run(config, tmp_path / "a").history["loss"].nunique() == 5
    (tmp_path / "factor.py").write_text("F = 0")
    with pytest.raises(fs.InputError, match="has been edited"):
        fs.run(config, tmp_path / "a")
    assert fs.run(config, tmp_path / "b").history["loss"].nunique() == 1


def test_a_file_that_a_plug_in_reads_is_part_of_the_run(config, write_config, tmp_path):
    source = "from pathlib import Path\ndef rate(round, *, file: Path): return float(file.read_text())"
    config["client"]["schedule"] = {"name": "mine:rate", "file": "rate.txt"}
    (tmp_path / "rate.txt").write_text("1")
    fs.run(write_config(config, mine=source), tmp_path / "out")
    (tmp_path / "rate.txt").write_text("0.1")
    with pytest.raises(fs.InputError, match="a file that the config names has changed"):
        fs.run(write_config(config), tmp_path / "out")


@pytest.mark.parametrize("lost", [["summary.json"], ["summary.json", "config.yaml"], ["summary.json", "checkpoints"]])
def test_a_run_that_has_lost_its_summary_is_not_taken_for_another(config, tmp_path, lost):
    out = fs.run(config, tmp_path / "out").path
    for name in lost:
        shutil.rmtree(out / name) if name == "checkpoints" else (out / name).unlink()
    with pytest.raises(fs.InputError, match=r"different run|did not write"):
        fs.run(config, out, {"seed": 1, "client.optimizer.learning_rate": 0.001})


def test_no_lost_or_shortened_file_changes_a_result(config, tmp_path):
    def result(folder):
        run = fs.load_run(folder)
        table = fs.analysis.results(folder).drop(columns=["run", "seconds"])
        return run.history.drop(columns="seconds").to_csv(), run.clients.to_csv(), table.to_csv(), run.config["seed"]

    whole = fs.run(config, tmp_path / "whole", {"seed": 3}).path
    expected = result(whole)
    names = [path.name for path in whole.iterdir() if path.is_file() and path.suffix != ".png" and path.stem != ".lock"]
    assert len(names) == 7
    for name in names:
        lines = (whole / name).read_bytes().splitlines(keepends=True)
        for number, left in enumerate([None, b"", b"".join(lines[: len(lines) // 2])]):
            out = shutil.copytree(whole, tmp_path / f"{name}{number}")
            (out / name).unlink() if left is None else (out / name).write_bytes(left)
            try:
                assert result(out) == expected
            except fs.InputError as error:
                assert name in str(error)
            fs.run(config, out, {"seed": 3})
            assert result(out) == expected
            assert (out / name).stat().st_size > len(left or b"")


def test_a_checkpoint_with_a_flipped_bit_or_a_lost_file_is_refused(config, tmp_path):
    config["algorithm"] = "scaffold"
    run = fs.run(config, tmp_path / "out")
    refusals = []
    for path in [path for path in run.path.glob("checkpoints/**/*") if path.is_file() and path.stat().st_size]:
        original = path.read_bytes()
        flipped = bytearray(original)
        flipped[len(flipped) // 2] ^= 1
        for damaged in (flipped, original[:-1], None):
            path.unlink() if damaged is None else path.write_bytes(damaged)
            with pytest.raises(fs.InputError, match="is damaged"):
                fs.run(config, run.path, {"rounds": 5})
        try:
            _ = fs.load_run(run.path).variables
        except fs.InputError:
            refusals.append(path.parent.name)
        path.write_bytes(original)
    assert sorted(refusals) == ["4", "arrays"]  # the global model needs the index and its own file, and reads no other


def test_every_file_is_on_the_disk_before_it_replaces_the_old_one(config, tmp_path, monkeypatch):
    synced, sync = set(), os.fsync
    monkeypatch.setattr(os, "fsync", lambda descriptor: (synced.add(os.fstat(descriptor).st_ino), sync(descriptor)))
    out = fs.run(config, tmp_path / "out").path
    assert {path.stat().st_ino for path in (out, *out.rglob("*")) if path.name != ".lock"} <= synced


def test_a_project_that_is_renamed_resumes_and_predicts(on_a_table, write_config, tmp_path):
    write_config(on_a_table | {"model": "net:Net"}, net=MODEL)
    project, renamed = tmp_path / "project", tmp_path / "renamed"
    project.mkdir()
    for name in ("experiment.yaml", "net.py", "t.csv"):
        (tmp_path / name).rename(project / name)
    rows = write_table(tmp_path / "new.csv", seed=1)
    before = fs.run(project / "experiment.yaml", project / "out/run").predict(rows)
    project.rename(renamed)
    np.testing.assert_array_equal(fs.load_run(renamed / "out/run").predict(rows), before)
    assert len(fs.run(renamed / "out/run/config.yaml", renamed / "out/run", {"rounds": 5}).history) == 6
    renamed.rename(project)
    assert len(fs.run(project / "experiment.yaml", project / "out/run", {"rounds": 6}).history) == 7


def test_a_sweep_mends_damaged_runs_and_a_record_notices_other_data(on_a_table, workers, write_config, tmp_path):
    path, out, record = write_config(on_a_table | {"sweep": {"seed": [0, 1, 2]}}), tmp_path / "out", tmp_path / "record"
    first = fs.sweep(path, out, record=record, workers=1)
    emptied, cut = (out / "runs" / name for name in first["run"][:2])
    (emptied / "summary.json").write_text("")
    (cut / "history.csv").write_text("".join((cut / "history.csv").read_text().splitlines(keepends=True)[:3]))
    assert fs.analysis.results(out)["status"].tolist() == ["damaged", "damaged", "done"]
    assert "history.csv is missing or damaged" in fs.analysis.report(out).read_text()
    pd.testing.assert_frame_equal(fs.sweep(path, out, workers=1), first)

    write_table(tmp_path / "other.csv", seed=1)
    with pytest.raises(fs.InputError, match="the data has changed"):
        fs.sweep(path, tmp_path / "b", {"data.path": "other.csv"}, record=record, workers=1)
    again = fs.sweep(path, tmp_path / "b", {"data.path": "other.csv"}, record=record, workers=1, rerun_stale=True)
    assert pd.read_csv(record / "results.csv")["loss"].tolist() == pytest.approx(again["loss"].tolist())
    assert again["loss"].tolist() != first["loss"].tolist()


def test_data_that_changes_during_a_sweep_enters_no_result(on_a_table, write_config, tmp_path):
    editor = """
        import pathlib, shutil
        def edit(row, state):
            here = pathlib.Path(__file__).parent
            shutil.copy(here / "other.csv", here / "t.csv")
    """
    write_table(tmp_path / "other.csv", seed=1)
    sections = {"callback": "editor:edit", "sweep": {"data.test_fraction": [0.2, 0.3]}}
    path = write_config(on_a_table | sections, editor=editor)
    first = fs.sweep(path, tmp_path / "out", workers=1)
    assert first["status"].tolist() == ["done", "failed"]
    assert "the data has changed since the sweep began" in first["error"][1]
    fs.sweep(path, tmp_path / "out", workers=1, only={"data.test_fraction": 0.3})
    assert fs.analysis.results(tmp_path / "out")["status"].tolist() == ["stale", "done"]
