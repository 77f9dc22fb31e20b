"""How often a claim gets a wrong verdict: `python -m experiments.claims.error_rates simulated`, or `digits`."""

import collections
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import fedjax_sim as fs
from fedjax_sim.analysis.looks import UNRESOLVED, Hypothesis, decide

COMPARISONS, SEEDS, REPEATS = 200_000, 40, 40
DRAWS = {
    "normal, mean 0": lambda rng, shape: rng.normal(size=shape),
    "Student's t with 3 degrees of freedom": lambda rng, shape: rng.standard_t(3, shape),
    "exponential, mean 0": lambda rng, shape: rng.exponential(size=shape) - 1,
    "mean 0, one seed in ten collapses by 20 sd": lambda rng, shape: (
        rng.normal(2, size=shape) - 20 * (rng.random(shape) < 0.1)
    ),
    "normal, mean 1 sd": lambda rng, shape: rng.normal(1, size=shape),
}


def simulated() -> None:
    """Beside it, the usual practice: adding seeds one by one from 3, until a plain 95 % interval excludes zero."""
    from scipy import stats

    counts = np.arange(1, SEEDS + 1)[2:]
    for name, draw in DRAWS.items():
        trials = draw(np.random.default_rng(0), (COMPARISONS, SEEDS))
        looks = [decide(Hypothesis("beats"), differences) for differences in trials]
        means = trials.cumsum(axis=1)[:, 2:] / counts
        errors = np.sqrt(((trials**2).cumsum(axis=1)[:, 2:] / counts - means**2) / (counts - 1))
        peeking = (np.abs(means) > stats.t.ppf(0.975, counts - 1) * errors).any(axis=1).mean()
        decided, seeds = (
            np.mean([look.verdict != UNRESOLVED for look in looks]),
            np.mean([look.seeds for look in looks]),
        )
        print(f"{name}: a verdict in {decided:.2%}, after {seeds:.1f} seeds; by peeking, in {peeking:.1%}")


def digits() -> None:
    """FedAvg against itself with another stream of cohorts. Neither is better, so every verdict is wrong."""
    verdicts: collections.Counter[str] = collections.Counter()
    for repeat in range(REPEATS):
        config = {
            "data": "digits",
            "partition": {"name": "label_dirichlet", "clients": 10, "alpha": 0.5},
            "model": "linear",
            "client": {"optimizer": {"name": "sgd", "learning_rate": 0.5}, "batch_size": 32},
            "rounds": 5,
            "evaluation": {"every": 5},
            "plugin_folder": str(Path(__file__).parent),
            "sweep": {
                "method": [
                    {"label": label, "selection": {"name": "streams:half", "stream": 2 * repeat + side}}
                    for side, label in enumerate(("one", "copy"))
                ],
                "seed": [100 * repeat],  # the fresh seeds follow this one, so no two repeats share any
            },
            "claims": [{"method": "one", "beats": "copy"}],
        }
        with tempfile.TemporaryDirectory() as out:
            fs.sweep(config, out, workers=1, drop_checkpoints=True)
            (claim,) = pd.read_csv(Path(out, "claims.csv")).itertuples()
        print(f"{repeat}: {claim.verdict} at {claim.seeds} seeds, {claim.low:+.4f} to {claim.high:+.4f}", flush=True)
        verdicts[claim.verdict] += 1
    print(dict(verdicts))


if __name__ == "__main__":
    {"simulated": simulated, "digits": digits}[sys.argv[1]]()
