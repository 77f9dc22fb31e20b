"""Differential privacy: a published figure for DP-SGD, and accuracy against ε for whole clients.

mnist       Optax's DP-SGD example at ε = 0.86, three seeds
user-level  central privacy on Fashion-MNIST at ε = 1, 2, 8 and ∞, audited, three seeds

With no part, the tables and figures are rebuilt from the results.
"""

from pathlib import Path

from experiments.privacy.report import report
from experiments.reproduction.command import Sweep, main

PARTS = {"mnist": [Sweep("mnist")], "user-level": [Sweep("user_level")]}

if __name__ == "__main__":
    main(Path(__file__).parent, __doc__, PARTS, report)
