"""The speed benchmark's machinery. Nothing here is timed.

A rival is tried when FEDJAX_SIM_TEST_FLOWER_PYTHON (or _PFL_, _FEDJAX_) names a Python that has it.
"""

import importlib
import json
import os
import socket
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

SPEED = Path(__file__).parents[2] / "experiments" / "speed"


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(SPEED)
    return importlib.import_module


def outcome(accuracy=0.8, **times):
    facts = {"accuracy": accuracy, "peak_bytes": 1e6, "parameters": 5, "version": "v"}
    turns = {name: [{"seconds": each, **facts} for each in [99, *timed]] for name, timed in times.items()}
    machine = {"machine": "Abacus, 3 cores", "python": "3.11", "peak_gflops": 1}
    return {"rows_trained": 10, "rows_tested": 100, "majority": 0.1, **machine, "turns": turns}


def test_saved_times_are_redrawn(script, tmp_path):
    first, second = tmp_path / "first.json", tmp_path / "second.json"
    first.write_text(json.dumps({"cnn": outcome(pytorch=[4, 12], fedjax_sim=[1, 2], flower=[8, 24])}))
    second.write_text(json.dumps({"stock": outcome(pytorch=[3, 3], fedjax_sim=[2, 2])}))
    assert script("results").main([str(first), str(second)]) == 0
    table = (tmp_path / "table.md").read_text(encoding="utf-8")
    # Without the first turn: 4/8 and 12/24 of PyTorch's speed, and 8/1 and 24/2 times our time.
    assert "| `cnn` | flower | 16.0 (8.00–24.0) | 0.50 (0.50–0.50) | 10.0 |" in table
    assert "| `stock` | fedjax_sim | 2.00 (2.00–2.00) | 1.50 (1.50–1.50) | 1.0 |" in table
    assert "| `cnn` | 1.50 | 8.00 | 5.00 (4.00–6.00) | 0 |  | 16.0 |  |  |" in table
    assert "is 2.74, from 1.50 on `stock` to 5.00 on `cnn`" in table  # √(5 · 1.5)
    assert "Abacus, 3 cores" in table
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


# The best is 0.8 and the commonest class 0.1, so the floor is 0.45.
@pytest.mark.parametrize(
    ("change", "fault"),
    [({"accuracy": 0.44}, "pfl did not learn"), ({"parameters": 6}, "differ in size"), ({"accuracy": 0.46}, None)],
)
def test_a_rival_must_learn_the_same_model(script, change, fault):
    outcomes = {"cnn": outcome(fedjax_sim=[1], pfl=[2])}
    outcomes["cnn"]["turns"]["pfl"][-1] |= change
    table = script("results").table(outcomes)
    assert fault in table if fault else "Not valid" not in table


def test_a_rival_without_a_python_is_left_out(script, capsys):
    benchmark = script("benchmark")
    assert benchmark.entrants("cnn", benchmark.parse(["--contestants", "fedjax_sim", "pfl"])) == ["fedjax_sim"]
    for arguments, message in ([], "no contestant is left"), (["--pfl-python", "no-such-python"], "lacks one of pfl"):
        with pytest.raises(SystemExit):
            benchmark.parse(["--contestants", "pfl", *arguments])
        assert message in capsys.readouterr().err


def test_a_waiting_contestant_is_suspended_with_its_children(script):
    contestant = (
        "import json, subprocess, sys\n"
        "child = subprocess.Popen(['sleep', '600'], start_new_session=True)\n"
        "for line in sys.stdin: print(json.dumps({'rounds': int(line), 'child': child.pid}), flush=True)\n"
        "child.terminate(); child.wait()"
    )
    with script("player").started([sys.executable, "-c", contestant]) as play:
        for rounds in 1, 30:
            answer = play(rounds)
            assert answer["rounds"] == rounds
            child = psutil.Process(answer["child"])
            deadline = time.monotonic() + 30  # a signal takes a moment to arrive
            while {child.status(), child.parent().status()} != {psutil.STATUS_STOPPED}:
                assert time.monotonic() < deadline
                time.sleep(0.01)
    assert not child.is_running()
    with script("player").started(["false"]) as play:
        assert play(1) is None


def test_flower_starts_only_offline(script, monkeypatch):
    flower, seen = script("with_flower"), []
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(flower, "simulate", lambda *_: seen.extend(Path(os.environ["HOME"]).iterdir()))
    monkeypatch.setattr(socket, "if_nameindex", lambda: [(1, "lo"), (2, "eth0")])
    with pytest.raises(SystemExit, match="loopback"):
        flower.main("cnn", "data.npz")
    assert not seen
    monkeypatch.setattr(socket, "if_nameindex", lambda: [(1, "lo")])
    flower.main("cnn", "data.npz")
    assert [file.name for file in seen] == ["ray_bootstrap_config.yaml"]
    assert os.environ["FLWR_TELEMETRY_ENABLED"] == os.environ["RAY_USAGE_STATS_ENABLED"] == "0"


@pytest.mark.parametrize("rival", ["flower", "pfl", "fedjax"])
def test_a_rival_learns(script, tmp_path, rival):
    variable = f"FEDJAX_SIM_TEST_{rival.upper()}_PYTHON"
    if variable not in os.environ:
        pytest.skip(f"{variable} is not set")
    # Each of ten classes lights a band of rows of its own.
    y = np.arange(300) % 10
    x = np.zeros((300, 28, 28, 1), np.uint8) + np.uint8(255) * (np.arange(28) // 3 == y[:, None])[..., None, None]
    np.savez(file := tmp_path / "data.npz", x_train=x, y_train=y, x_test=x[:50], y_test=y[:50], sizes=[10] * 30)
    benchmark = script("benchmark")
    options = benchmark.parse(["--contestants", rival, f"--{rival}-python", os.environ[variable], "--repeats", "3"])
    last = benchmark.race("cnn", options, file)[rival][-1]
    assert last["parameters"] == 93_322  # 320 + 18,496 + 36,928 + 36,928 + 650
    assert last["accuracy"] > 0.5
