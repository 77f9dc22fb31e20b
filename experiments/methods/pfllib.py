"""PFLlib's Fashion-MNIST table at Dir(0.1), for fewer rounds, beside its published figures.

python -m experiments.methods.pfllib [--rounds 10] [--methods NAME ...] [--data-root FOLDER]

A method that has a row for that many rounds in the results is not trained again.
"""

import argparse
import time
from pathlib import Path

import flax.linen as nn
import numpy as np
import optax
import pandas as pd

import fedjax_sim as fs

# The best accuracy (%) in 2,000 rounds, from docs/benchmark.html in github.com/TsingZ0/PFLlib (Zhang et al.).
PUBLISHED = {
    "fedavg": 85.85,
    "fedprox": 85.63,
    "per_fedavg": 95.10,
    "pfedme": 97.25,
    "ditto": 97.47,
    "apfl": 97.25,
    "fedala": 97.66,
    "fedper": 97.44,
    "fedrep": 97.56,
    "fedrod": 97.52,
    "fedbabu": 97.46,
    "fedproto": 97.40,
    "local": np.nan,
}
OPTIONS = {"fedrep": {"head_epochs": 1}}  # PFLlib's; every other option is at our default


class Network(nn.Module):
    @nn.compact
    def __call__(self, x):
        for channels in (32, 64):
            x = nn.max_pool(nn.relu(nn.Conv(channels, (5, 5), padding="VALID")(x)), (2, 2), (2, 2))
        x = nn.relu(nn.Dense(512)(x.reshape(len(x), -1)))
        return nn.Dense(10)(x)


def federation(root):
    """All 70,000 images go to the clients, each of which is scored on a quarter of its own."""

    def everything():
        data = fs.data.load("fashion_mnist", root=root)
        x, y = np.concatenate([data.x_train, data.x_test]), np.concatenate([data.y_train, data.y_test])
        return fs.data.from_arrays(x, y, x[:10], y[:10])  # a run needs test rows, and no figure here reads them

    data = fs.data.load(everything, normalise={"mean": 0.5, "sd": 0.5})
    return fs.partition.hold_out(fs.partition.label_dirichlet(data, 20, alpha=0.1, min_size=40), test=0.25)


def own_accuracy(clients, name, rounds):
    algorithm = getattr(fs.algorithms, name)(**OPTIONS.get(name, {}))
    simulation = fs.Simulation(clients, Network(), algorithm, optimizer=optax.sgd(0.005), batch_size=10, threads=1)
    state = simulation.init()
    for _ in range(rounds):
        state, info = simulation.round(state)
        if info.diverged:
            return np.nan
    return 100 * simulation.evaluate(state)["own_accuracy"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--methods", nargs="+", choices=PUBLISHED, default=PUBLISHED, metavar="NAME")
    parser.add_argument("--data-root", type=Path, help="a folder with a subfolder for each dataset; else they download")
    parser.add_argument("--results", type=Path, default=Path(__file__).parent / "results" / "pfllib.csv")
    options = parser.parse_args()
    rows = pd.read_csv(options.results).to_dict("records") if options.results.exists() else []
    clients = federation(options.data_root)
    for name in options.methods:
        if not any((row["method"], row["rounds"]) == (name, options.rounds) for row in rows):
            started = time.process_time()
            ours = round(own_accuracy(clients, name, options.rounds), 2)
            seconds, published = round(time.process_time() - started), PUBLISHED[name]
            rows.append(
                {"method": name, "rounds": options.rounds, "ours": ours, "published": published, "cpu_seconds": seconds}
            )
            pd.DataFrame(rows).to_csv(options.results, index=False)
    print(pd.DataFrame(rows).to_string(index=False))


if __name__ == "__main__":
    main()
