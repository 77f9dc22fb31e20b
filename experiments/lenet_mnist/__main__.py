"""Asl Nemati et al. (2025): FedAvg, FedProx and MOON on MNIST.

two-seeds      all six cells
protocol       five seeds
no-batch-norm  FedAvg and MOON on the non-IID split, with a network that has no batch norm

With no part, the tables and figures are rebuilt from the results.
"""

from pathlib import Path

from experiments.lenet_mnist.report import report
from experiments.reproduction.command import Sweep, main

PARTS = {
    "two-seeds": [Sweep("protocol", {"seed": [0, 1]})],
    "protocol": [Sweep("protocol")],
    "no-batch-norm": [Sweep("no_batch_norm")],
}

if __name__ == "__main__":
    main(Path(__file__).parent, __doc__, PARTS, report)
