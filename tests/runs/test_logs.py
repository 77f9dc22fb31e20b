"""The logs grow at their ends, and come out the same however the run was broken. A stand-in does the rounds."""

import shutil

import numpy as np
import pandas as pd
import pytest

import fedjax_sim as fs
from fedjax_sim.cli._printing import describe_run
from fedjax_sim.engine import RoundInfo

LOGS = ("history.csv", "aggregator_log.csv", "jobs.csv")


@pytest.fixture
def before_round(monkeypatch):
    """Round t has t % 3 jobs of 10 rows, of which the second is late, and round 9 halts. Holds hooks by round."""
    hooks = {}

    def round(simulation, state):
        t = state.round + 1
        hooks.pop(t, lambda: None)()
        ids = np.arange(t % 3)
        jobs = {"client": ids, "start": ids * np.nan, "end": np.float32(ids + t / 10), "staleness": ids, "steps": ids}
        jobs |= {"rows": ids * 0 + 10, "fate": np.array(["accepted", "late"])[ids]}
        logs = {"kept": ids > 0} | ({"=late\rcomer": np.array(t), "share": np.float32(ids / 7)} if t > 6 else {})
        costs = {"train_loss": np.nan, "seconds": 0.5, "mb_up": 0.1, "mb_down": 0.2, "clock": None}
        ending = {"fault": None, "halted": "nobody is left" if t == 9 else None}
        return state._replace(round=t), RoundInfo(cohort=ids, logs=logs, jobs=jobs, **costs, **ending)

    monkeypatch.setattr(fs.Simulation, "round", round)
    return hooks


@pytest.fixture
def long(config):
    return config | {"rounds": 20, "evaluation": {"every": 2}, "engine": {"checkpoint_seconds": 0}}


def test_jobs_and_a_halt_are_recorded(before_round, long, tmp_path, federation, caplog):
    run = fs.run(long, tmp_path)
    result = fs.simulate(federation, fs.models.Linear(3), rounds=20, evaluate_every=2)
    for one in (run, result):
        assert one.jobs["round"].tolist() == [1, 2, 2, 4, 5, 5, 7, 8, 8]
        assert one.history["updates"][1:].tolist() == [1, 1, 0] * 3
        assert one.history["discarded"][1:6].tolist() == [0, 1 / 3, 1 / 3, 1 / 4, 2 / 6]
        assert one.history[["mb_up", "mb_down"]].iloc[[0, -1]].values.tolist() == [[0, 0], [0.9, 1.8]]
        assert one.history.dropna(subset="accuracy")["round"].tolist() == [0, 2, 4, 6, 8, 9]
    pd.testing.assert_frame_equal(run.jobs, result.jobs, check_exact=True)
    assert run.history.columns.equals(result.history.columns)
    assert [run.summary[key] for key in ("status", "stopped_early", "halted")] == ["done", True, result.halted]
    assert "nobody is left" in describe_run(fs.load_run(tmp_path))
    assert "halted in round 9: nobody is left" in caplog.text
    pd.testing.assert_frame_equal(fs.run(long, tmp_path, {"rounds": 30}).history, run.history)


def test_a_plain_run_has_no_jobs(config, tmp_path):
    run = fs.run(config, tmp_path)
    assert run.jobs.empty and not (tmp_path / "jobs.csv").exists()
    assert not {"updates", "discarded", "clock"} & set(run.history)


def test_logs_are_appended_and_resume_to_the_same_bytes_after_a_kill(before_round, long, tmp_path):
    whole, seen = tmp_path / "whole", []

    def look():
        seen.append([(whole / name).stat().st_ino for name in LOGS])
        shutil.copytree(whole, tmp_path / f"killed{len(seen)}")

    before_round.update(dict.fromkeys((3, 4, 6, 8), look))
    fs.run(long, whole)
    assert seen[0] == seen[1] == seen[2] != seen[3]  # round 7 brings new columns

    for killed, rounds_run in ((tmp_path / "killed1", 2), (tmp_path / "killed4", 7)):
        jobs = fs.load_run(killed).jobs
        for name in (*LOGS, "checkpoints/journal.jsonl"):
            with (killed / name).open("a") as stream:
                stream.write("8,0.")
        assert len(fs.load_run(killed).history) == rounds_run + 1
        pd.testing.assert_frame_equal(fs.load_run(killed).jobs, jobs)
    fs.run(long, tmp_path / "extended", {"rounds": 3})
    fs.run(long, tmp_path / "extended", {"rounds": 5})
    shutil.copytree(whole, tmp_path / "lost", ignore=shutil.ignore_patterns(*LOGS[1:]))
    with pytest.raises(fs.InputError, match=r"jobs\.csv is missing"):
        _ = fs.load_run(tmp_path / "lost").jobs
    for broken in ("killed1", "killed4", "extended", "lost"):
        fs.run(long, tmp_path / broken)
        for name in LOGS:
            assert (tmp_path / broken / name).read_bytes() == (whole / name).read_bytes()


def test_the_bytes_written_grow_in_step_with_the_rounds(before_round, long, tmp_path):
    sizes = []
    for t in (3, 9):
        before_round[t] = lambda: sizes.append(next(tmp_path.glob("checkpoints/*/index.json")).stat().st_size)
    fs.run(long, tmp_path)
    assert sizes[1] < sizes[0] + 10
    assert len((tmp_path / "checkpoints/journal.jsonl").read_text().splitlines()) == 10
