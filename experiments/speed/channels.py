"""What privacy and compression cost: a round's time over FedAvg's, and DP-SGD's speed over that of Opacus.

    pip install --no-deps --target OPACUS_FOLDER opacus
    python -m experiments.speed.channels --data-root DATA --opacus OPACUS_FOLDER

The process is held to `--cores` cores. Contestants take short turns in it, and a figure is the median, over turns, of
the ratio within a turn. Times are CPU seconds on one core, and wall time on more. Evaluation is left out.

Rounds are those of the benchmark's `cnn`, with its 2,000 rows a client, on fewer clients. DP-SGD trains the network of
experiments/privacy on MNIST, in one silo for each core, with Poisson batches of 256. Opacus gets batches by indexing
tensors, and so pays for no DataLoader. Each of its modes is tried in both memory layouts, and the fastest counts.
"""

import argparse
import itertools
import os
import sys
import time
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

BATCH, CLIP, NOISE, RATE = 256, 1.5, 1.3, 0.25
STEPS = 8  # of DP-SGD in a turn
ROWS_PER_CLIENT = 2000


def rounds_of(simulation):
    """A function that plays the next round."""
    state = simulation.init()

    def play():
        nonlocal state
        state, _ = simulation.round(state)

    return play


def in_turns(contestants, turns, clock):
    """Seconds, with a row for each turn. A first turn, which compiles, is left out."""

    def timed(play):
        started = clock()
        play()
        return clock() - started

    return pd.DataFrame([{name: timed(play) for name, play in contestants.items()} for _ in range(turns + 1)][1:])


def channels_on_cnn(root, clients):
    import fedjax_sim as fs

    data = fs.data.load("fashion_mnist", root=root, train_size=clients * ROWS_PER_CLIENT)
    federation = fs.partition.label_dirichlet(data, clients, alpha=0.28)
    settings = {
        "fedavg": {},
        "central DP": {"privacy": fs.privacy.central(noise_multiplier=0.001)},  # little noise, so that it still learns
        "top-1% with feedback": {"compression": fs.compression.top_k(fraction=0.01)},
        "top-10% with feedback": {"compression": fs.compression.top_k(fraction=0.1)},
    }
    return {name: rounds_of(fs.Simulation(federation, fs.models.CNN(), **one)) for name, one in settings.items()}


def memory_of_central_dp(root, cohort):
    """The most megabytes of NumPy's and Python's that a round holds at once. A stack of updates would be among them."""
    import fedjax_sim as fs

    federation = fs.partition.iid(fs.data.load("fashion_mnist", root=root, train_size=2000), 500)
    privacy, selection = fs.privacy.central(noise_multiplier=1), {"name": "cyclic", "fraction": cohort / 500}
    play = rounds_of(fs.Simulation(federation, fs.models.CNN(), privacy=privacy, selection=selection))
    play()
    tracemalloc.start()
    play()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def our_dp_sgd(data, silos):
    import optax

    import fedjax_sim as fs
    from experiments.privacy.configs.network import Tutorial

    training = {"optimizer": optax.sgd(RATE), "batch_size": BATCH, "steps": STEPS}
    privacy = fs.privacy.example(clip=CLIP, noise_multiplier=NOISE)
    return rounds_of(fs.Simulation(fs.partition.iid(data, silos), Tutorial(), privacy=privacy, **training))


def opacus_dp_sgd(x, y, silos, mode, channels_last):
    import opacus
    import torch
    from torch import nn

    layout = torch.channels_last if channels_last else torch.contiguous_format
    model = nn.Sequential(
        *(nn.Conv2d(1, 16, 8, 2, padding=3), nn.ReLU(), nn.MaxPool2d(2, 1)),
        *(nn.Conv2d(16, 32, 4, 2), nn.ReLU(), nn.MaxPool2d(2, 1)),
        *(nn.Flatten(), nn.Linear(512, 32), nn.ReLU(), nn.Linear(32, 10)),
    ).to(memory_format=layout)
    made = opacus.PrivacyEngine(accountant="rdp").make_private(
        module=model,
        optimizer=torch.optim.SGD(model.parameters(), RATE),
        criterion=(criterion := nn.CrossEntropyLoss()),
        data_loader=torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, y), BATCH),
        noise_multiplier=NOISE,
        max_grad_norm=CLIP,
        grad_sample_mode=mode,
        poisson_sampling=False,  # the batches below are Poisson
    )
    model, optimizer, criterion = made[0], made[1], made[2] if mode == "ghost" else criterion

    def play():
        for _ in range(silos * STEPS):
            rows = (torch.rand(len(y) // silos) < BATCH * silos / len(y)).nonzero()[:, 0]
            optimizer.zero_grad()
            criterion(model(x[rows].contiguous(memory_format=layout)), y[rows]).backward()
            optimizer.step()

    return play


def dp_sgd_contest(root, cores, turns, clock):
    import opacus
    import torch

    import fedjax_sim as fs

    torch.set_num_threads(cores)
    data = fs.data.load("mnist", root=root)
    x, y = torch.tensor(np.float32(data.x_train) / 255).permute(0, 3, 1, 2), torch.tensor(data.y_train).long()
    rivals = {
        f"Opacus {opacus.__version__}, {mode}{', channels last' * last}": opacus_dp_sgd(x, y, cores, mode, last)
        for mode, last in itertools.product(("hooks", "ew", "functorch", "ghost"), (False, True))
    }
    first = in_turns(rivals, 1, clock).iloc[0].sort_values()
    print(f"\nMilliseconds a step, in one turn:\n{(1000 * first / STEPS / cores).round(1).to_string()}")
    return in_turns({"ours": our_dp_sgd(data, cores)} | {name: rivals[name] for name in first.index[:2]}, turns, clock)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data-root", type=Path, help="a folder with a subfolder for each dataset; else they download")
    parser.add_argument("--opacus", help="the folder that Opacus is installed in, if it is not on the path")
    parser.add_argument("--cores", type=int, default=1)
    parser.add_argument("--turns", type=int, default=9)
    parser.add_argument("--clients", type=int, default=4)
    parser.add_argument("--out", type=Path, help="a CSV file for the ratios")
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-options.cores :])
    sys.path.extend(filter(None, [options.opacus]))
    warnings.filterwarnings("ignore", category=UserWarning)
    clock = time.process_time if options.cores == 1 else time.perf_counter
    fashion, mnist = (options.data_root and options.data_root / name for name in ("fashion_mnist", "mnist"))

    rounds = in_turns(channels_on_cnn(fashion, options.clients), options.turns, clock)
    steps = dp_sgd_contest(mnist, options.cores, options.turns, clock)
    best = steps.drop(columns="ours").median().idxmin()
    figures = {f"{name}: round over FedAvg's": rounds[name] / rounds["fedavg"] for name in rounds.columns[1:]}
    figures["DP-SGD: speed over the fastest Opacus"] = steps[best] / steps["ours"]
    figures |= {f"DP-SGD, ms a step: {name}": 1000 * steps[name] / STEPS / options.cores for name in ("ours", best)}
    table = pd.DataFrame(figures).agg(["median", "min", "max"]).T
    for cohort in (10, 100, 400):
        table.loc[f"central DP, cohort of {cohort}: peak MB on the host", "median"] = memory_of_central_dp(
            fashion, cohort
        )
    print(f"\n{table.round(2).to_string(na_rep='')}")
    if options.out:
        table.round(3).rename_axis("figure").assign(cores=options.cores).to_csv(options.out)


if __name__ == "__main__":
    main()
