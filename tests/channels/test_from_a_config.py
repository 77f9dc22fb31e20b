"""Privacy and compression by the user's door: configs, resuming, `inspect` and the command line."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import fedjax_sim as fs
from fedjax_sim.experiment.inspect import inspect

PLUGINS = """
import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import fedjax_sim as fs

def data():
    x = np.float32([[3, -4, 0, 12]])
    return fs.data.from_arrays(x, [1.0], x, [1.0], task="regression")

class Dot(nn.Module):
    @nn.compact
    def __call__(self, x):
        return x @ self.param("w", nn.initializers.zeros, (4,))

def gain(outputs, labels):
    return -outputs / 1024

def eighths(x, key, *, top=127):
    scale = jnp.abs(x).max() / top + 1e-30
    return (scale, jnp.round(x / scale).astype(jnp.int8)), lambda sent: sent[0] * sent[1]
"""


def test_error_feedback_keeps_its_memory_across_a_resume(write_config, tmp_path):
    config = {
        "data": "mine:data",
        "partition": {"name": "iid", "clients": 1},
        "model": "mine:Dot",
        "client": {"optimizer": {"name": "sgd", "learning_rate": 1024}, "loss": "mine:gain"},
        "compression": {"name": "top_k", "fraction": 0.25},
    }
    path = write_config(config, mine=PLUGINS)
    models = [fs.run(path, tmp_path / "out", {"rounds": rounds}).variables["params"]["w"] for rounds in (2, 3, 4)]
    # It sends 12, 12, then −12 on a tie, and then 24.
    assert np.array(models).tolist() == [[0, 0, 0, 24], [0, -12, 0, 24], [0, -12, 0, 48]]


ADAPTIVE = {"name": "central", "noise_multiplier": 1, "adaptive": True}
SETTINGS = {
    "central": {"privacy": ADAPTIVE, "selection": {"name": "poisson", "fraction": 0.5}, "downlink": "low_rank"},
    "blt": {"privacy": {"name": "central", "epsilon": 8, "noise": "blt"}, "selection": "cyclic"},
    "local": {
        "privacy": {"name": "local", "noise_multiplier": 0.1},
        "compression": {"name": "mine:eighths", "top": 100, "feedback": "ef21", "per_array": True},
    },
    "example": {
        "privacy": {"name": "example", "noise_multiplier": 2},
        "algorithm": {"name": "fedbuff", "concurrency": 3, "buffer": 2},
        "partition": {"name": "iid", "clients": 3},
        "downlink": "sign",
    },
}


@pytest.mark.parametrize("name", SETTINGS)
def test_an_interrupted_run_resumes_to_the_same_result(name, config, write_config, tmp_path, monkeypatch):
    pytest.importorskip("dp_accounting")
    monkeypatch.setattr("fedjax_sim.analysis.curve.plot_learning_curve", lambda *_: None)
    path, real = write_config(config | SETTINGS[name], mine=PLUGINS), fs.Simulation.round
    whole = fs.run(path, tmp_path / "whole")

    def interrupted(simulation, state):
        if state.round == 2:
            raise KeyboardInterrupt
        return real(simulation, state)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(fs.Simulation, "round", interrupted)
        fs.run(path, tmp_path / "parts")
    resumed = fs.run(path, tmp_path / "parts")
    pd.testing.assert_frame_equal(*(run.history.drop(columns="seconds") for run in (whole, resumed)))
    spent, summary = whole.history["epsilon"], whole.summary["privacy"]
    assert summary == resumed.summary["privacy"] and summary["epsilon"] == pytest.approx(spent.iloc[-1])
    assert spent[0] == 0 and spent.is_monotonic_increasing
    if name in ("local", "example"):
        assert whole.clients["epsilon"].max() == pytest.approx(summary["epsilon"])
    if name == "local":
        assert whole.history["mb_up"][1] == 6 * (650 + 2 * 4 + 2 * 4) / 1e6  # a scale and a factor for each array
    if name == "central":
        assert fs.run(path, tmp_path / "whole", {"rounds": 5}).summary["privacy"]["epsilon"] > summary["epsilon"]
    if name == "blt":
        with pytest.raises(fs.InputError, match="rounds was 4 and is now 5"):
            fs.run(path, tmp_path / "whole", {"rounds": 5})
        assert fs.load_run(tmp_path / "whole").summary == whole.summary


def test_inspect_prints_the_guarantee_and_the_noise_that_a_target_needs(config, tmp_path, monkeypatch):
    pytest.importorskip("dp_accounting")
    monkeypatch.setattr("fedjax_sim.experiment.inspect.write_inspection", lambda *_: "")
    config |= {"privacy": {"name": "central", "noise_multiplier": 1}, "selection": "poisson", "rounds": 100}
    config |= {"holdout": {"validation": 0.1}, "early_stopping": {"patience": 1}}
    words = inspect(config, tmp_path / "out", {"privacy.epsilon": 8, "client.class_weights": "balanced"})
    for expected in ("ε = 7.98", "δ = 1e-05", "noise multiplier of 0.93", "the seed", "early stopping", "balanced"):
        assert expected in words
    with pytest.raises(fs.InputError, match="would void its central privacy: the aggregator"):
        inspect(config, tmp_path / "other", {"aggregator": "median"})


def test_a_fresh_process_runs_both_from_the_command_line(config, write_config, tmp_path):
    pytest.importorskip("dp_accounting")
    config |= {"privacy": {"name": "central", "epsilon": 8}, "compression": "sign", "rounds": 1}
    command = [sys.executable, "-m", "fedjax_sim", "run", write_config(config), "--out", tmp_path / "out"]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    assert "Central privacy for each client: ε = 7.98" in done.stdout and "WARNING" not in done.stderr
    assert json.loads((tmp_path / "out/summary.json").read_bytes())["final"]["mb_up"] == 6 * 90 / 1e6


def test_without_the_extra_the_message_says_how_to_install_it(config, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "dp_accounting", None)
    with pytest.raises(fs.InputError, match=r"pip install '.\[privacy\]'"):
        fs.run(config | {"privacy": {"name": "local", "noise_multiplier": 1}}, tmp_path)
