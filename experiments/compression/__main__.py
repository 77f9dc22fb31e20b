"""Accuracy against megabytes on Fashion-MNIST, for five compressors and three seeds.

uplink     the clients' updates are compressed
both-ways  so is the server's model

With no part, the tables and figures are rebuilt from the results.
"""

from pathlib import Path

from experiments.compression.report import report
from experiments.reproduction.command import Sweep, main

PARTS = {"uplink": [Sweep("uplink")], "both-ways": [Sweep("both_ways")]}

if __name__ == "__main__":
    main(Path(__file__).parent, __doc__, PARTS, report)
