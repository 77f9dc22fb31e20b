"""Karimireddy, He and Jaggi (2022): buckets of two against the mimic attack, on MNIST sorted by label.

python -m experiments.defences.bucketing [--width 0.5] [--data-root FOLDER]

`--width 1` is the authors' network. A cell that has a row for that width in the results is not trained again.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import flax.linen as nn
import numpy as np
import optax
import pandas as pd

import fedjax_sim as fs
from fedjax_sim import algorithms

HONEST, ATTACKERS, ROUNDS = 20, 5, 600
RULES = {"median": algorithms.median, "geometric_median": partial(algorithms.geometric_median, iterations=8)}
# The mean and sd over three seeds of exp3.csv in github.com/epfml/byzantine-robust-noniid-optimizer, at round 600.
PUBLISHED = {
    ("median", 1): "68.7 ± 3.6",
    ("median", 2): "79.3 ± 4.3",
    ("geometric_median", 1): "79.5 ± 8.8",
    ("geometric_median", 2): "91.6 ± 0.5",
}
AS_IN_PYTORCH = {"kernel_init": nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")}


class Network(nn.Module):
    width: float

    @nn.compact
    def __call__(self, x, train):
        x = nn.relu(nn.Conv(int(32 * self.width), (3, 3), padding="VALID", **AS_IN_PYTORCH)(x))
        x = nn.max_pool(nn.Conv(int(64 * self.width), (3, 3), padding="VALID", **AS_IN_PYTORCH)(x), (2, 2), (2, 2))
        x = nn.Dropout(0.25, broadcast_dims=(1, 2), deterministic=not train)(x)
        x = nn.relu(nn.Dense(int(128 * self.width), **AS_IN_PYTORCH)(x.reshape(len(x), -1)))
        return nn.Dense(10, **AS_IN_PYTORCH)(nn.Dropout(0.5, deterministic=not train)(x))


def authors_mimic():
    """It picks the honest client farthest along the top principal axis in round 1, and copies that one for good."""
    copied = []

    def send(updates, malicious, key, round):
        rows, unflatten = algorithms.flatten(updates)
        honest = rows[~malicious]
        if round == 1:
            copied[:] = [np.abs(np.linalg.svd(honest - honest.mean(axis=0), full_matrices=False)[0][:, 0]).argmax()]
        rows[malicious] = honest[copied[0]]
        return unflatten(rows)

    return algorithms.Attack(ATTACKERS / (HONEST + ATTACKERS), send)


def federation(root):
    """The honest clients get equal runs of the rows sorted by label. An attacker gets one row, and ignores it."""
    data = fs.data.load("mnist", root=root, normalise={"mean": 0.1307, "sd": 0.3081})
    trial = fs.Simulation(fs.partition.iid(data, HONEST + ATTACKERS), fs.models.Linear(10), attack=authors_mimic())
    by_label, owner = np.argsort(data.y_train, kind="stable"), np.empty(len(data.y_train), int)
    owner[by_label] = np.repeat(np.flatnonzero(~trial.attackers), len(owner) // HONEST)
    owner[by_label[:ATTACKERS]] = np.flatnonzero(trial.attackers)
    return fs.partition.from_indices(data, owner)


def accuracy(clients, rule, size, width):
    algorithm = algorithms.fedavg(preaggregator=partial(algorithms.bucketing, size=size), aggregator=RULES[rule])
    work = {"optimizer": optax.sgd(0.01), "steps": 1, "batch_size": 32, "rounds": ROUNDS, "evaluate_every": ROUNDS}
    result = fs.simulate(clients, Network(width), algorithm, attack=authors_mimic(), threads=1, **work)
    return 100 * result.history["accuracy"].iloc[-1]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--width", type=float, default=0.5, help="a factor on each hidden layer's width")
    parser.add_argument("--data-root", type=Path, help="a folder with a subfolder for each dataset; else they download")
    parser.add_argument("--results", type=Path, default=Path(__file__).parent / "results" / "bucketing.csv")
    options = parser.parse_args()
    rows = pd.read_csv(options.results).to_dict("records") if options.results.exists() else []
    clients = federation(options.data_root)
    for (rule, size), published in PUBLISHED.items():
        cell = {"rule": rule, "bucket": size, "width": options.width}
        if not any(row.items() >= cell.items() for row in rows):
            started = time.process_time()
            ours = round(accuracy(clients, rule, size, options.width), 2)
            rows.append(
                cell | {"ours": ours, "published": published, "cpu_seconds": round(time.process_time() - started)}
            )
            pd.DataFrame(rows).to_csv(options.results, index=False)
    print(pd.DataFrame(rows).to_string(index=False))


if __name__ == "__main__":
    main()
