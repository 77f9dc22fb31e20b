"""What asynchrony and the simulated clock cost in wall time.

python experiments/speed/protocols.py --data-root FOLDER

FedBuff and FedAvg train the `cnn` workload. The clock is timed on `many`, and on its model and cohort with 100,000
clients, who get two rows each. The simulations take turns, so that a drift in the machine's speed falls on all alike.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import optax
import pandas as pd

import fedjax_sim as fs

DEVICES = {"availability": "bernoulli"}


def take_turns(simulations, rounds, turns, sizes=None):
    """Median wall seconds by simulation: for a round, for an update and, given the clients' sizes, for a row."""
    states, rows = {name: simulation.init() for name, simulation in simulations.items()}, []
    for turn in range(turns + 1):
        for name, simulation in simulations.items():
            cohorts, started = [], time.perf_counter()
            for _ in range(rounds[name]):
                states[name], info = simulation.round(states[name])
                cohorts.append(info.cohort)
            seconds, trained = time.perf_counter() - started, np.concatenate(cohorts)
            each = {
                "round": rounds[name],
                "update": len(trained),
                "row": np.nan if sizes is None else sizes[trained].sum(),
            }
            rows += [{"name": name} | {unit: seconds / count for unit, count in each.items()}] if turn else []
    return pd.DataFrame(rows).groupby("name").median()


def asynchrony(root, turns):
    clients = fs.partition.label_dirichlet(fs.data.load("fashion_mnist", root=root), 30, alpha=0.28)
    algorithms = {"fedavg": fs.algorithms.fedavg(), "fedbuff": fs.algorithms.fedbuff(concurrency=20, buffer=10)}
    simulations = {name: fs.Simulation(clients, fs.models.CNN(10), algorithm) for name, algorithm in algorithms.items()}
    times = take_turns(simulations, {"fedavg": 1, "fedbuff": 3}, turns, clients.sizes)
    ratio = times.loc["fedbuff"] / times.loc["fedavg"]
    # Small clients finish sooner and so send more of FedBuff's updates, which is why rows are counted too.
    print(f"FedBuff takes {ratio['update']:.2f} times FedAvg's time for an update, and {ratio['row']:.2f} for a row")


def clock(root, turns):
    data = fs.data.load("mnist", root=root)
    again = np.arange(200_000) % len(data.y_train)
    crowd = fs.data.from_arrays(data.x_train[again], data.y_train[again], data.x_test, data.y_test)
    simulations = {
        f"{count} {devices is not None}": fs.Simulation(
            fs.partition.iid(rows, count),
            fs.models.Linear(10),
            fs.algorithms.rand(fraction=100 / count),
            optimizer=optax.sgd(0.03),
            batch_size=10,
            devices=devices,
        )
        for rows, count in ((data, 1000), (crowd, 100_000))
        for devices in (None, DEVICES)
    }
    milliseconds = 1000 * take_turns(simulations, dict.fromkeys(simulations, 30), 3 * turns)["round"]
    for count in (1000, 100_000):
        plain, timed = milliseconds[f"{count} False"], milliseconds[f"{count} True"]
        share = (timed - plain) / milliseconds["1000 False"]
        print(
            f"{count:,} devices: {plain:.2f} ms a round without the clock, {timed:.2f} with; {share:+.0%} of `many`'s"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data-root", type=Path, help="a folder with a subfolder for each dataset; else they download")
    parser.add_argument("--turns", type=int, default=5)
    options = parser.parse_args()
    asynchrony(options.data_root and options.data_root / "fashion_mnist", options.turns)
    clock(options.data_root and options.data_root / "mnist", options.turns)


if __name__ == "__main__":
    main()
