"""Each algorithm's time per round as a ratio to FedAvg's, and the robust aggregators' share of a round.

python experiments/speed/algorithms.py --root FASHION_MNIST_FOLDER

The CNN trains on Fashion-MNIST under label skew, with SGD, since FedNova takes nothing else. Algorithms take turns, a
round each, and evaluation is left out. FedBN needs batch norm, so it and a FedAvg to compare it with train LeNet-5.
"""

import argparse
import time

import jax
import numpy as np
import optax
import pandas as pd

import fedjax_sim as fs

NAMES = (
    "fedavg fedprox moon rand poc scaffold qfedavg fednova fedavgm fedadam fedyogi fedadagrad feddyn fedper ditto "
    "centralised local"
)


def round_times(clients, model, names, epochs, repeats):
    """Seconds for one round of each algorithm, a row per turn."""
    optimizer = optax.sgd(0.01)
    simulations = {
        name: fs.Simulation(clients, model, getattr(fs.algorithms, name)(), optimizer=optimizer, epochs=epochs)
        for name in names
    }
    states = {name: simulation.init() for name, simulation in simulations.items()}
    turns = []
    for _ in range(repeats):
        turns.append({})
        for name, simulation in simulations.items():
            states[name], info = simulation.round(states[name])
            turns[-1][name] = info.seconds
    return pd.DataFrame(turns)


def aggregator_times(variables, clients):
    rng = np.random.default_rng(0)
    updates = jax.tree.map(lambda leaf: rng.standard_normal((clients, *leaf.shape), np.float32), variables)
    for name in ("median", "trimmed_mean"):
        started = time.perf_counter()
        for _ in range(10):
            getattr(fs.algorithms, name)(updates, np.full(clients, 1 / clients))
        yield name, (time.perf_counter() - started) / 10


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--root", help="a folder with the Fashion-MNIST files; they are downloaded otherwise")
    parser.add_argument("--rows", type=int, default=60_000)
    parser.add_argument("--clients", type=int, default=30)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", nargs="+", help="the algorithms to set beside FedAvg")
    options = parser.parse_args()
    data = fs.data.load("fashion_mnist", root=options.root, train_size=options.rows)
    clients = fs.partition.label_dirichlet(data, options.clients, alpha=0.28)

    names = ["fedavg", *options.only] if options.only else NAMES.split()
    contests = [(fs.models.CNN(10), names), *([] if options.only else [(fs.models.LeNet5(10), ["fedavg", "fedbn"])])]
    for model, names in contests:
        seconds = round_times(clients, model, names, options.epochs, options.repeats)
        print(f"\n{type(model).__name__}: FedAvg takes {seconds['fedavg'].median():.2f} s a round")
        print(seconds.div(seconds["fedavg"], axis=0).agg(["median", "min", "max"]).T.round(2))
    for name, taken in aggregator_times(fs.Simulation(clients, fs.models.CNN(10)).init().variables, 30):
        print(f"{name} of 30 CNN updates: {1000 * taken:.0f} ms")


if __name__ == "__main__":
    main()
