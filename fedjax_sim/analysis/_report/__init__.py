"""The report: tables, figures, and the page that holds them."""

from pathlib import Path

from pydantic import FiniteFloat

from fedjax_sim._options import check_value
from fedjax_sim.analysis._study import Layout, lay_out
from fedjax_sim.analysis.tabulating import Source


def report(
    path: Source,
    *,
    rows: Layout = None,
    columns: Layout = None,
    metric: str | None = None,
    reference: str | None = None,
    higher_is_better: bool | None = None,
    target: float | None = None,
    round: int | None = None,
) -> Path:
    """Write `report.html`, `tables/` and `figures/` in a run or sweep folder, finished or not. Return the page's path.

    Args:
        rows: the swept keys that label the tables' rows, as a list or with commas. By default, the settings.
        columns: the same for the columns. By default, the methods. A key named in neither gets rows.
        metric: a numeric column of `results`. By default the main score.
        reference: the label that the others are compared with, or `key=label`. By default FedAvg, or the first.
        higher_is_better: for a `metric` that states no direction. Without one, nothing is ranked.
        target: the main score to which time and megabytes are counted, in place of `evaluation.target`.
        round: report the runs as they stood after this round.
    """
    target = check_value(FiniteFloat | None, target, "target")
    study = lay_out(path, rows, columns, metric, reference, higher_is_better, target, round)
    from fedjax_sim.analysis._report._page import write_report

    return write_report(study)
