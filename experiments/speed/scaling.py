"""How a round's time follows the cores, the split, the clients and the data, and what a run spends outside training.

Each ratio comes from two simulations that take turns in this process. Run it on an idle machine.
"""

import argparse
import functools
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import optax

import fedjax_sim as fs

CONFIGS = Path(__file__).parents[2] / "configs"
CNN = fs.models.CNN(classes=10)


def compare(options, base, rounds=1, **others):
    """Print each simulation's time for a round, evaluation included, as a multiple of that of `base`."""
    simulations = {"base": base, **others}
    states, times = {name: each.init() for name, each in simulations.items()}, {name: [] for name in simulations}
    for turn in range(1 + options.repeats):
        for name, simulation in list(simulations.items())[:: -1 if turn % 2 else 1]:
            started = time.perf_counter()
            for _ in range(rounds):
                states[name], _ = simulation.round(states[name])
                simulation.evaluate(states[name])
            times[name].append((time.perf_counter() - started) / rounds)
    for name in others:
        ratios = np.divide(times[name], times["base"])[1:]  # the first turn compiles
        show(name, ratios, f"× {statistics.median(times['base'][1:]):.3g} s")


def show(name, values, unit):
    spread = f"{statistics.median(values):.3g} ({min(values):.3g}–{max(values):.3g})"
    print(f"| {name.replace('_', ' ')} | {spread} {unit} |", flush=True)


def images(options, rows):
    return fs.data.load("fashion_mnist", root=options.data_root, train_size=rows, test_size=rows // 6)


def cores(options):
    """Ten epochs on 30 IID clients, against the same work on one thread, on one huge client, and pooled."""
    data = images(options, options.rows)
    iid, unequal = fs.partition.iid(data, 30), fs.partition.quantity_dirichlet(data, 30, hd=0.17)
    print(f"| the largest client's share of the rows | {unequal.sizes.max() / unequal.sizes.sum():.2f} |")
    compare(
        options,
        fs.Simulation(iid, CNN, epochs=10),
        one_thread=fs.Simulation(iid, CNN, epochs=10, threads=1),
        one_huge_client=fs.Simulation(unequal, CNN, epochs=10),
        pooled_rows=fs.Simulation(fs.partition.iid(data, 1), CNN, epochs=10),
    )


def algorithms(options):
    """Ten epochs under label skew, against FedAvg. MOON has its projection head, which FedAvg has not."""
    clients = fs.partition.label_dirichlet(images(options, options.rows // 2), 6, alpha=0.28)
    compare(
        options,
        fs.Simulation(clients, CNN, epochs=10),
        FedProx=fs.Simulation(clients, CNN, fs.algorithms.fedprox(), epochs=10),
        MOON=fs.Simulation(clients, fs.models.CNN(classes=10, head=True), fs.algorithms.moon(), epochs=10),
    )


def population(clients, root, algorithm="rand"):
    """100 clients a round, each with five rows of Covtype, on a linear model: the least work beside the bookkeeping."""
    data = fs.data.load("covtype", root=root, train_size=5 * clients, test_size=2000)
    selection = {"selection": lambda rng: rng.choice(clients, 100, replace=False)}
    recipe = fs.algorithms.rand(fraction=100 / clients) if algorithm == "rand" else fs.algorithms.scaffold(**selection)
    model, sgd = fs.models.Linear(classes=7), optax.sgd(0.03)
    return fs.Simulation(fs.partition.iid(data, clients), model, recipe, optimizer=sgd, epochs=10, batch_size=5)


def clients(options):
    """100,000 clients against 1,000, without a memory on each client and with one."""
    for name in "rand", "scaffold":
        few, many = (population(count, options.data_root, name) for count in (1000, 100_000))
        compare(options, few, rounds=50, **{f"100,000 clients, {name}": many})


def data(options):
    """Ten times the training and test rows on 30 clients."""
    small, large = (fs.partition.iid(images(options, rows), 30) for rows in (5760, 57_600))  # whole batches in both
    compare(options, fs.Simulation(small, CNN), ten_times_the_rows=fs.Simulation(large, CNN))


def start(options):
    """From the command to the end of round 1 on `digits`, once its code is in the compilation cache."""
    ends = []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "clock.py").write_text("import time\ndef stamp(row, state):\n    print('at', time.time())\n")
        command = [sys.executable, "-m", "fedjax_sim", "run", CONFIGS / "digits.yaml", "rounds=1"]
        command += ["callback=clock:stamp", f"plugin_folder={folder}"]
        for turn in range(1 + 3 * options.repeats):
            started = time.time()
            done = subprocess.run([*command, "--out", Path(folder, str(turn))], check=True, capture_output=True)
            ends.append(float(re.findall(rb"^at (\S+)", done.stdout, re.MULTILINE)[-1]) - started)
    show("to the end of round 1", ends[1:], "s")


def host(options):
    """The share of a run of `cnn`, logs and checkpoints included, in which no compiled code is at work."""
    spans, jit = [], jax.jit

    def timed_jit(function, **settings):
        compiled = jit(function, **settings)

        @functools.wraps(function)
        def call(*arguments):
            started = time.perf_counter()
            result = jax.block_until_ready(compiled(*arguments))
            spans.append((started, time.perf_counter()))
            return result

        call.eval_shape = compiled.eval_shape
        return call if "compiler_options" in settings else compiled  # only the engine's own calls have those

    changes = {"client.epochs": 1, "rounds": 8, "data.root": options.data_root}
    with mock.patch("jax.jit", timed_jit), tempfile.TemporaryDirectory() as folder:
        fs.run(CONFIGS / "fashion_mnist.yaml", folder, changes)
    starts, ends = np.array(sorted(spans)[len(spans) // 4 :]).T  # the first rounds compile
    gaps = np.maximum(starts[1:] - np.maximum.accumulate(ends)[:-1], 0)
    print(f"| the host's share | {gaps.sum() / (ends.max() - starts[0]):.1%} |")


PARTS = {part.__name__: part for part in (host, start, cores, algorithms, clients, data)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument(
        "--data-root", type=os.path.abspath, help="a folder with a subfolder for each dataset (default: download them)"
    )
    parser.add_argument("--rows", type=int, default=15_360, help="of Fashion-MNIST, where a round is ten epochs")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    for name in arguments.parts:
        print(f"\n{PARTS[name].__doc__}\n")
        PARTS[name](arguments)
