"""Sweeps on a Dask cluster on loopback. The command is a fresh process, and the test holds no client of its own."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import fedjax_sim as fs

pytest.importorskip("distributed")

KILLER = """
    import os, pathlib, signal

    def die_once(row, state, *, log):
        path = pathlib.Path(log)
        seen = path.read_text().split() if path.exists() else []
        path.write_text(" ".join([*seen, str(row["round"])]))
        if row["round"] == 3 and "3" not in seen:
            os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture
def cluster(tmp_path_factory, wait_for):
    """The scheduler's address, a function that starts a worker, and the scheduler's process."""
    elsewhere = tmp_path_factory.mktemp("cluster")  # the workers start where the plug-in is not
    card, processes = elsewhere / "scheduler.json", []
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", card]

    def start(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, *local]
        processes.append(subprocess.Popen(command, cwd=elsewhere, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
        return processes[-1]

    try:
        scheduler = start("scheduler", "--port", "0")
        wait_for(lambda: card.exists() and card.read_text().rstrip().endswith("}"))
        yield (
            json.loads(card.read_text())["address"],
            lambda: start("worker", "--nthreads", "1", "--no-nanny"),
            scheduler,
        )
    finally:
        for process in processes:
            process.kill()
            process.wait()


def sweep(path, address, out):
    command = [sys.executable, "-m", "fedjax_sim", "sweep", path, "--scheduler", address, "--out", out]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_a_sweep_waits_aloud_for_workers_and_outlives_one(cluster, config, write_config, tmp_path, flat):
    address, start_worker, _ = cluster
    log, out = tmp_path / "rounds.txt", tmp_path / "out"
    kinds = [{"label": "killed", "callback": {"name": "killer:die_once", "log": str(log)}}, {"label": "spared"}]
    path = write_config(config | {"engine": {"checkpoint_seconds": 0}, "sweep": {"kind": kinds}}, killer=KILLER)
    with sweep(path, address, out) as command:
        assert any("waiting for workers" in line for line in command.stderr)
        workers = [start_worker(), start_worker()]
        printed, errors = command.communicate(timeout=400)
    assert (command.returncode, "2 done" in printed) == (0, True), errors
    assert sorted(str(worker.poll()) for worker in workers) == ["-9", "None"]
    assert log.read_text() == "0 1 2 3 3 4"
    killed, spared = (fs.load_run(out / "runs" / name) for name in pd.read_csv(out / "results.csv")["run"])
    np.testing.assert_array_equal(flat(killed.variables), flat(spared.variables))
    assert f"written_in: {killed.path}" in " ".join((killed.path / "config.yaml").read_text().split())


def test_a_lost_scheduler_ends_the_sweep_with_one_message(cluster, config, write_config, tmp_path):
    address, _, scheduler = cluster
    with sweep(write_config(config | {"sweep": {"seed": [0]}}), address, tmp_path / "out") as command:
        assert any("waiting for workers" in line for line in command.stderr)
        scheduler.kill()
        errors = command.communicate(timeout=200)[1]
    assert command.returncode == 1
    assert "lost the Dask scheduler" in errors.splitlines()[-1]
