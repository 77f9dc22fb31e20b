"""The aggregator that robustness.yaml tries, until you name your own."""

import numpy as np

import fedjax_sim as fs


def drop_the_longest(updates, weights, log, *, f: int = 4):
    """The mean of all but the f longest updates. NumPy sorts a NaN last, so that one goes too."""
    rows, unflatten = fs.algorithms.flatten(updates)
    kept = np.argsort(np.linalg.norm(rows.astype(float), axis=1))[: len(rows) - f]
    log(rejected=~np.isin(np.arange(len(rows)), kept))
    return unflatten(rows[kept].mean(axis=0))
