"""Each method's lines of code, and its processor time for a round over FedAvg's.

python -m experiments.methods.cost [--data-root FOLDER]

The CNN trains for an epoch a round on Fashion-MNIST under label skew, with plain SGD, on one thread. Each timed round
follows one of FedAvg's. Compiling, scoring and the first two rounds, in which FedALA fits its blend, are left out.
"""

import argparse
import ast
import inspect
import time
from pathlib import Path

import numpy as np
import optax
import pandas as pd

import fedjax_sim as fs

NAMES = (
    "fedlc fedrs fedntd feddecorr fedsam fedcm mime mimelite client_momentum fedrep fedbabu lg_fedavg apfl pfedme "
    "per_fedavg fedrod fedala fedproto fedexp ccvr feddf"
)


def lines_of(recipe):
    """Of the recipe and all in its file that it uses, without blank lines, comments and docstrings."""
    source = inspect.getsource(inspect.getmodule(recipe))
    module, used, waiting = ast.parse(source), set(), [recipe.__name__]
    defined = {node.name: node for node in module.body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    for node in (node for node in module.body if isinstance(node, ast.Assign)):
        defined |= {name.id: node for name in ast.walk(node.targets[0]) if isinstance(name, ast.Name)}
    while waiting:
        if (node := defined.get(waiting.pop())) and node not in used:
            used.add(node)
            waiting += [name.id for name in ast.walk(node) if isinstance(name, ast.Name)]
    numbers = {number for node in used for number in range(node.lineno, node.end_lineno + 1)}
    for node in ast.walk(module):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            numbers -= set(range(node.lineno, node.end_lineno + 1))
    return sum(source.splitlines()[number - 1].strip()[:1] not in ("", "#") for number in numbers)


def round_timer(clients, name):
    algorithm = getattr(fs.algorithms, name)()
    simulation = fs.Simulation(clients, fs.models.CNN(10), algorithm, optimizer=optax.sgd(0.01), threads=1)
    state = simulation.round(simulation.round(simulation.init())[0])[0]

    def seconds():
        started = time.process_time()
        simulation.round(state)
        return time.process_time() - started

    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data-root", type=Path, help="a folder with a subfolder for each dataset; else they download")
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--results", type=Path, default=Path(__file__).parent / "results" / "cost.csv")
    options = parser.parse_args()
    data = fs.data.load("fashion_mnist", root=options.data_root, train_size=options.rows)
    clients = fs.partition.hold_out(fs.partition.label_dirichlet(data, 10, alpha=0.5), server=200)
    fedavg, rows = round_timer(clients, "fedavg"), []
    for name in NAMES.split():
        own = round_timer(clients, name)
        base, taken = np.transpose([(fedavg(), own()) for _ in range(options.repeats)])
        lines = lines_of(getattr(fs.algorithms, name))
        rows.append(
            {"method": name, "lines": lines, "time": np.median(taken / base), "fedavg_seconds": np.median(base)}
        )
        pd.DataFrame(rows).to_csv(options.results, index=False, float_format="%.2f")
    print(pd.DataFrame(rows).to_string(index=False, float_format="%.2f"))


if __name__ == "__main__":
    main()
