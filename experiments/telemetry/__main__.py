"""Ribeiro et al. (2026): latency regression on Cassandra telemetry.

stand-in   the diagnostics and the three stages on KTH's microservice traces, as in results/
cassandra  the same on the study's own data, with our choices where it is silent
authors    the three stages on that data, with the settings in its authors' code

With no part, the tables and figures are rebuilt from the results.
"""

from pathlib import Path

from experiments.reproduction.command import Sweep, main
from experiments.telemetry import diagnostics
from experiments.telemetry.report import STAGES, report

PARTS = {
    "stand-in": [diagnostics.of_kth, *(Sweep(f"kth_{stage}", built_in_data=False) for stage in STAGES)],
    "cassandra": [diagnostics.of_cassandra, *(Sweep(f"cassandra_{stage}") for stage in (*STAGES, "collinearity"))],
    "authors": [Sweep(f"authors_{stage}") for stage in STAGES],
}

if __name__ == "__main__":
    main(Path(__file__).parent, __doc__, PARTS, report)
