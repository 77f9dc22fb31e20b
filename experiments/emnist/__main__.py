"""Metta and Tulasi (2025): FedAvg and FedProx on EMNIST.

subset    the protocol with a smaller test set, as in results/
protocol  the protocol with EMNIST Balanced's whole test set

With no part, the tables and figures are rebuilt from the results.
"""

from pathlib import Path

from experiments.emnist.report import report
from experiments.reproduction.command import Sweep, main

PARTS = {"subset": [Sweep("subset")], "protocol": [Sweep("protocol")]}

if __name__ == "__main__":
    main(Path(__file__).parent, __doc__, PARTS, report)
