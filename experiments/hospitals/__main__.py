"""Delehouzée et al.: four algorithms on chest X-rays in five hospitals.

one-seed  seven configurations and four algorithms
protocol  five seeds, and the grids of μ and q

With no part, the tables and figures are rebuilt from the results.
"""

from pathlib import Path

from experiments.hospitals.report import METHODS, report
from experiments.reproduction.command import Sweep, main

PARTS = {"one-seed": [Sweep("protocol", {"seed": 0, "method": METHODS})], "protocol": [Sweep("protocol")]}

if __name__ == "__main__":
    main(Path(__file__).parent, __doc__, PARTS, report)
