"""CPU seconds for Krum on 1,000 updates of 44,000 values, alone and in a round, beside SciPy's pairwise distances.

python -m experiments.defences.krum_time
"""

import time
from functools import partial

import numpy as np
import optax
from scipy.spatial.distance import pdist

import fedjax_sim as fs


def seconds(work):
    started = time.process_time()
    work()
    return time.process_time() - started


def main():
    rng = np.random.default_rng(0)
    rows, weights = rng.standard_normal((1000, 44_000), np.float32), np.full(1000, 1e-3)
    krum = partial(fs.algorithms.krum, f=200)
    print(f"krum: {seconds(lambda: krum({'w': rows}, weights)):.2f}")
    print(f"pdist: {seconds(lambda: pdist(rows, 'sqeuclidean')):.2f}")

    x, y = rng.standard_normal((1010, 4399), np.float32), np.arange(1010) % 10
    clients = fs.partition.iid(fs.data.from_arrays(x[:1000], y[:1000], x[1000:], y[1000:]), 1000)
    algorithm = fs.algorithms.fedavg(aggregator=lambda updates, weights: fs.algorithms.flatten(updates)[1](rows[0]))
    simulation = fs.Simulation(clients, fs.models.Linear(10), algorithm, optimizer=optax.sgd(0.1), threads=1)
    state, _ = simulation.round(simulation.init())
    fastest = min(seconds(lambda: simulation.round(state)) for _ in range(7))
    print(f"a round whose aggregator only flattens: {fastest:.2f}")


if __name__ == "__main__":
    main()
