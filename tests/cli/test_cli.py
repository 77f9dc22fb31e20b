import json
import os
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import fedjax_sim as fs
from fedjax_sim.cli import main
from fedjax_sim.runs.records import checkpoint_folders

COMMAND = [sys.executable, "-m", "fedjax_sim"]
ALIASES = [f"&n{level + 1} [*n{level}, *n{level}]" for level in range(40)]
MERGES = [f"&n{level + 1} {{<<: [*n{level}, *n{level}, *n{level}]}}" for level in range(20)]


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Run the command in this process, and return its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path / "compiled"))

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["fedjax-sim", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        printed = capsys.readouterr()
        return stop.value.code or 0, printed.out, printed.err

    return call


def test_run_then_report(cli, config, write_config, tmp_path):
    status, out, err = cli("run", write_config(config), "algorithm.name=fedprox", "rounds=3")
    run = fs.load_run(tmp_path / "out/experiment_algorithm.name=fedprox")
    assert status == 0
    assert f"accuracy {run.history['accuracy'][3]:.4f} after 3 rounds" in out
    assert "round 3/3" in err
    assert "remaining" in err
    assert cli("report", run.path)[:2] == (0, f"{run.path / 'report.html'}\n")


def test_a_diverged_run_exits_1_and_a_sweep_with_it_0(cli, config, write_config):
    config |= {"model": {"name": "dnn", "hidden": [8, 8]}}
    status, _, err = cli("run", write_config(config), "client.optimizer.learning_rate=1e9")
    assert status == 1
    assert "diverged in round 1" in err
    status, out, _ = cli(
        "sweep", write_config(config), "sweep.client.optimizer.learning_rate=[0.1, 1e9]", "--workers", "1"
    )
    assert status == 0
    assert "1 done, 1 diverged" in out


def test_inspect_needs_only_data_and_partition_and_spares_a_run(cli, config, write_config, tmp_path):
    path = write_config({key: config[key] for key in ("data", "partition")})
    status, printed, _ = cli("inspect", path, "partition.hd=0.5", "--out", "seen")
    assert (status, printed.splitlines()[-1]) == (0, "Results: seen")
    assert json.loads((tmp_path / "seen/summary.json").read_text())["skew"]["hd"] == pytest.approx(0.5, abs=0.02)
    status, _, err = cli("inspect", path, "--out", fs.run(config, tmp_path / "trained").path)
    assert status == 2
    assert "did not write" in err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "absent.yaml"], "absent.yaml"),
        (["run", "experiment.yaml", "rouds=3"], "did you mean 'rounds'"),
        (["run", "experiment.yaml", "partition.clients=1000"], "1,437"),
        (["run", "experiment.yaml", "data={name: mnist, root: .}"], "train-images"),
        (["run", "experiment.yaml", "model={name: dnn, hidden: [1000000, 1000000]}"], "GB of memory"),
        (["run", "experiment.yaml", "sweep.seed=[0]"], "fedjax-sim sweep"),
        (["run", "experiment.yaml", "--out", "experiment.yaml"], "output folder"),
        (["sweep", "experiment.yaml", "sweep.seed=[0]", "--workers", "0"], "workers"),
        (["run", "experiment.yaml", "corrupt=&a [*a]"], "contains itself"),
        (["run", "experiment.yaml", "corrupt=" + "[" * 5000], "nested more than 50"),
        (["run", "experiment.yaml", f"corrupt=[&n0 [0], {', '.join(ALIASES)}]"], "more than 250,000 values"),
        (["run", "experiment.yaml", f"corrupt=[&n0 {{a: 0}}, {', '.join(MERGES)}]"], "more than 250,000 values"),
        (["report", "."], "summary.json"),
        (["list", "algorithms"], "did you mean 'algorithm'"),
    ],
)
def test_bad_input_exits_2_with_one_message(cli, config, write_config, arguments, cause):
    write_config(config)
    status, out, err = cli(*arguments)
    assert (status, out, err.count("error:")) == (2, "", 1)
    assert cause in err


def test_commands_that_differ_only_at_their_end_get_folders_of_their_own(cli, config, write_config, tmp_path):
    path, long = write_config(config), "partition={name: file, path: " + "x" * 120 + ".npy}"
    np.save(tmp_path / ("x" * 120), np.arange(1437) % 2)
    assert [cli("run", path, long, f"seed={seed}", "rounds=1")[0] for seed in (1, 2)] == [0, 0]
    assert sorted(fs.load_run(folder).config["seed"] for folder in (tmp_path / "out").iterdir()) == [1, 2]


def test_a_plug_in_that_exits_0_fails_its_run(config, write_config, tmp_path):
    path = write_config(
        config | {"callback": "quitter:leave"}, quitter="import sys\ndef leave(row, state): sys.exit(0)"
    )
    done = subprocess.run([*COMMAND, "run", path, "--out", tmp_path / "out"], capture_output=True, text=True)
    assert (done.returncode, fs.load_run(tmp_path / "out").summary["status"]) == (1, "failed")
    assert "a plug-in called sys.exit(0)" in done.stderr


def test_the_cache_of_compiled_code_is_mended_and_bounded(tmp_path):
    script = """
from fedjax_sim.experiment import _compiled_code
_compiled_code.MOST_BYTES = 100_000
_compiled_code.keep_compiled_code()
import jax, numpy
print(jax.jit(lambda x: x + 1)(numpy.float32(1)))
"""

    def run():
        environment = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
        environment["FEDJAX_SIM_CACHE"] = str(tmp_path)
        done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
        assert (done.stdout, done.stderr) == ("2.0\n", "")

    run()
    (entry,) = tmp_path.glob("compiled/*/*")
    entry.write_bytes(entry.read_bytes()[:50])
    unused = entry.with_name("unused-cache")
    unused.write_bytes(bytes(100_000))
    os.utime(unused, (0, 0))
    run()
    assert entry.stat().st_size > 50 and not unused.exists()


def test_a_sweep_with_a_clock_also_prints_the_time_to_its_target(cli, config, write_config):
    path = write_config(config | {"devices": {}, "evaluation": {"target": 0.3}, "sweep": {"seed": [0]}})
    status, printed, _ = cli("sweep", path, "--workers", 1)
    assert (status, printed.count("(%)") > 0, "simulated s" in printed) == (0, True, True)


def test_list_and_info(cli):
    assert "mu=0.1, temperature=0.5" in cli("list")[1]
    assert cli("list")[1].count("fedscale_capacity") == 1
    assert "fedscale_capacity" in cli("list", "devices.up")[1]
    assert "b1=0.9" in cli("list", "client.optimizer")[1]
    assert fs.kernels.active() in cli("info")[1]


def test_importing_is_silent_and_light_and_changes_no_setting():
    script = """
import sys, fedjax_sim as fs, fedjax_sim.cli
assert not {"jax", "pandas", "numpy"} & sys.modules.keys()
fs.partition.iid([0, 1, 0, 1], 2), fs.analysis.results
assert "jax" not in sys.modules
import jax, logging
before = dict(jax.config.values)
[getattr(fs, name) for name in fs.__all__]
assert all(jax.config.values[name] == value for name, value in before.items())
assert not jax._src.xla_bridge.backends_are_initialized() and not logging.root.handlers
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_a_run_survives_every_way_of_being_stopped(config, write_config, tmp_path, wait_for, flat):
    # The plug-in gives each process other global random states, which must not matter.
    noise = (
        "import os, random, numpy; random.seed(os.getpid()); numpy.random.seed(os.getpid())\ndef call(row, state): pass"
    )
    config |= {
        "algorithm": "scaffold",
        "selection": "rpow_d",
        "server": "fedadam",
        "callback": "noise:call",
        "rounds": 60,
    }
    path, out = write_config(config, noise=noise), tmp_path / "out"
    command = [*COMMAND, "run", path, "engine.checkpoint_seconds=0", "--out", out]

    def saved():
        return max((int(folder.name) for folder in checkpoint_folders(out)), default=0)

    for number in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT):
        target = saved() + 2
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            wait_for(lambda target=target: saved() >= target)
            wait_for(
                lambda: list(out.glob("checkpoints/arrays/.*")) or list(out.glob("checkpoints/*.tmp"))
            )  # in the middle of a save
            process.send_signal(signal.SIGSTOP)
            with pytest.raises(fs.InputError, match="another process"):
                fs.run(path, out)
            process.send_signal(number)
            process.send_signal(signal.SIGCONT)
            errors = process.communicate()[1]
        if number != signal.SIGKILL:
            assert (process.returncode, fs.load_run(out).summary["status"]) == (1, "interrupted")
            assert "Repeat the command" in errors
            assert "Traceback" not in errors

    # A limit on the size of files fails a write as a full disk does. Arrays of a checkpoint are the largest.
    before = saved()
    limit = max(path.stat().st_size for path in out.glob("checkpoints/arrays/*")) // 2
    limited = f"from resource import *; setrlimit(RLIMIT_FSIZE, ({limit}, {limit})); import fedjax_sim.__main__"
    full = subprocess.run([sys.executable, "-c", limited, *command[3:]], capture_output=True, text=True)
    assert (full.returncode, saved()) == (1, before)
    assert "could not write" in full.stderr
    assert "Traceback" not in full.stderr

    resumed, whole = fs.run(path, out), fs.run(path, tmp_path / "whole")
    np.testing.assert_array_equal(flat(resumed.variables), flat(whole.variables))
    pd.testing.assert_frame_equal(*(run.history.drop(columns="seconds") for run in (resumed, whole)), check_exact=True)
    assert {path.name for path in (out / "checkpoints").iterdir()} == {"60", "arrays", "journal.jsonl"}
