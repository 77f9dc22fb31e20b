"""Protocols and devices by the user's door: configs, resuming, sweeps and the report."""

import signal
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest

import fedjax_sim as fs
from fedjax_sim.runs.records import checkpoint_folders

RULES = """
    import numpy as np, fedjax_sim as fs

    def two_speeds(clients, rng, *, slow): return np.where(np.arange(len(clients)) % 2, slow, 0.001)

    def first_come(*, wanted):
        def play(round, model, state):
            return round.combine(model, round.gather(round.send(round.select(model), model), first=wanted)), state
        return fs.algorithms.Protocol(play, one_start=True)
"""
DEVICES = {"availability": {"name": "markov", "slot": 2}, "drop_rate": 0.1}


def assert_same(one, other, flat):
    np.testing.assert_array_equal(flat(one.client_variables(1)), flat(other.client_variables(1)))
    pd.testing.assert_frame_equal(*(run.history.drop(columns="seconds") for run in (one, other)), check_exact=True)
    for name in ("jobs.csv", "clients.csv"):
        assert (one.path / name).read_bytes() == (other.path / name).read_bytes()


@pytest.mark.parametrize(
    "parts",
    [
        {
            "protocol": {"name": "synchronous", "deadline": 3, "late": "partial"},
            "selection": {"name": "oort", "fraction": 0.5},
        },
        {"algorithm": "mifa"},
        {"algorithm": {"name": "dfedavg", "graph": "random"}, "attack": "sign_flip"},
        {"protocol": {"name": "hierarchical", "edges": 2}, "server": "fedadam"},
        {"algorithm": "ifca"},
    ],
    ids=["oort", "mifa", "gossip", "hierarchical", "ifca"],
)
def test_six_rounds_equal_two_and_then_four(config, tmp_path, flat, parts):
    config |= parts | {"devices": DEVICES, "engine": {"width": 1}}
    whole = fs.run(config, tmp_path / "whole", {"rounds": 6})
    fs.run(config, tmp_path / "parts", {"rounds": 2})
    assert_same(whole, fs.run(config, tmp_path / "parts", {"rounds": 6}), flat)
    if parts == {"algorithm": "ifca"}:
        with pytest.raises(fs.InputError, match="set client"):
            whole.predict(np.zeros((1, 8, 8), np.uint8))


def test_jobs_in_flight_survive_kill_9(config, write_config, tmp_path, wait_for, flat):
    config |= {
        "algorithm": "fedprox",
        "protocol": {"name": "buffered", "concurrency": 5, "buffer": 3},
        "devices": DEVICES,
    }
    path, out = (
        write_config(config | {"rounds": 40, "client": config["client"] | {"keep_optimizer": True}}),
        tmp_path / "out",
    )
    command = [sys.executable, "-m", "fedjax_sim", "run", path, "engine.checkpoint_seconds=0", "--out", out]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        wait_for(lambda: any(int(folder.name) >= 3 for folder in checkpoint_folders(out)))
        process.send_signal(signal.SIGKILL)
    assert fs.load_run(out).summary["status"] == "running"
    resumed = fs.run(path, out)
    assert resumed.jobs["staleness"].max() > 0
    assert_same(resumed, fs.run(path, tmp_path / "whole"), flat)


def test_devices_from_files_and_plug_ins_are_part_of_the_run(config, write_config, tmp_path):
    (tmp_path / "rates.csv").write_text("client,rate\n" + "".join(f"{k},{int(k > 0)}\n" for k in range(6)))
    devices = {
        "seconds_per_row": {"name": "rules:two_speeds", "slow": 9},
        "availability": {"name": "bernoulli", "rate": {"name": "file", "path": "rates.csv"}},
    }
    path = write_config(
        config | {"devices": devices, "protocol": {"name": "rules:first_come", "wanted": 2}}, rules=RULES
    )
    run = fs.run(path, tmp_path / "out", {"devices.up": float("inf")})
    assert run.clients["selected"].tolist() == [0, 0, 4, 0, 4, 0]
    assert len(fs.run(run.path / "config.yaml", run.path, {"rounds": 5, "evaluation.target": 0.5}).history) == 6
    with pytest.raises(fs.InputError, match=r"devices\.up"):
        fs.run(path, run.path, {"rounds": 5})
    (tmp_path / "rates.csv").write_text("client,rate\n" + "".join(f"{k},1\n" for k in range(6)))
    with pytest.raises(fs.InputError, match="a file that the config names has changed"):
        fs.run(run.path / "config.yaml", run.path)


def test_protocols_are_swept_tuned_and_reported(config, tmp_path):
    protocols = ["synchronous", {"name": "buffered", "concurrency": 4, "buffer": 2}, "gossip", "clustered"]
    config |= {"devices": {}, "holdout": {"validation": 0.2}, "evaluation": {"target": 0.3}, "engine": {"width": 1}}
    config |= {"sweep": {"protocol": protocols}, "tune": {"buffered": {"client.optimizer.learning_rate": [1e-4, 0.3]}}}
    table = fs.sweep(config, tmp_path, workers=1).query("chosen")
    assert table["status"].tolist() == ["done"] * 4 and table["client.optimizer.learning_rate"].max() == 0.3
    assert table["time_to_accuracy"].between(0, table["clock"]).all()
    assert "imulated time" in fs.analysis.report(tmp_path).read_text()


def test_a_grid_over_rates_and_strengths_compiles_once(config, tmp_path):
    compiled = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, _, **__: compiled.append("backend_compile" in event)
    )
    config |= {"algorithm": "fedprox", "server": "fedavgm", "client": config["client"] | {"epochs": 3}}
    counts, losses = [], set()
    for value in (0.11, 0.12, 1):
        numbers = dict.fromkeys(
            ["client.optimizer.learning_rate", "algorithm.mu", "server.server_learning_rate"], value
        )
        losses.add(fs.run(config, tmp_path / str(value), numbers).history["loss"][4])
        counts.append(sum(compiled))
    assert 0 < counts[0] == counts[2] and len(losses) == 3
