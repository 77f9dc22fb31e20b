"""Reading the records that `fs.sweep(record=...)` keeps. Accuracies come back in percent, as the studies print them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

import fedjax_sim as fs


class Runs(NamedTuple):
    """Each table has the columns `run` and `sweep`, and the run's swept keys."""

    results: pd.DataFrame
    histories: pd.DataFrame
    clients: pd.DataFrame

    def where(self, query: str) -> "Runs":
        return Runs(*(table.query(query) for table in self))

    def measure(self, metric: Callable[[pd.DataFrame], float | None]) -> pd.Series:
        """`metric(history)` for each row of `results`; NaN for a run that diverged."""
        histories = self.histories.groupby(["sweep", "run"])
        values = [
            metric(histories.get_group((row.sweep, row.run))) if row.status == "done" else None
            for row in self.results.itertuples()
        ]
        return pd.Series(values, self.results.index, float)


def read(folder: Path, sweeps: Sequence[str]) -> Runs | None:
    """The runs of those of `sweeps` that have any."""
    found = [_read(folder / name) for name in sweeps if (folder / name / "results.csv").is_file()]
    return Runs(*(pd.concat(tables, ignore_index=True) for tables in zip(*found, strict=True))) if found else None


def _read(record: Path) -> Runs:
    results, histories, clients = (pd.read_csv(record / f"{name}.csv") for name in Runs._fields)
    for table in results, histories, clients:
        table[table.columns.intersection(["accuracy", "best_accuracy", "auc", "fluctuation"])] *= (
            100 if "accuracy" in table else 1
        )
    results = results.assign(sweep=record.name)
    keys = results[[*results.columns[: results.columns.get_loc("centralised")], "sweep"]]
    return Runs(results, histories.merge(keys, on="run"), clients.merge(keys, on="run"))


def spread(results: pd.DataFrame, by: Sequence[str], metric: str = "accuracy", digits: int = 2) -> pd.Series:
    """`mean ± sd` over seeds, indexed by `by`, with a count of any runs that gave no value."""

    def text(row: pd.Series) -> str:
        value = "–" if not row["trials"] else f"{row['mean']:.{digits}f}"
        value += f" ± {row['sd']:.{digits}f}" if row["trials"] > 1 else ""
        lost = {"diverged": row["diverged"], "not reached": row["missing"]}
        return value + "".join(f" ({count:.0f} {why})" for why, count in lost.items() if count)

    return fs.analysis.summarise(results, by, metric).set_index(list(by)).apply(text, axis=1).rename(metric)


def over_seeds(results: pd.DataFrame) -> str:
    """What a table made by `spread` shows, for its caption."""
    seeds = results["seed"].nunique()
    return "One seed" if seeds == 1 else f"Mean ± sd over {seeds} seeds"


def with_published(ours: pd.Series, published: pd.Series, digits: int = 2) -> pd.Series:
    """Our text, followed in brackets by the published value of each cell that has one."""
    theirs = published.reindex(ours.index).map(f" ({{:.{digits}f}})".format, na_action="ignore")
    return ours + theirs.astype(object).where(theirs.notna(), "")


def paired(
    results: pd.DataFrame,
    by: Sequence[str],
    metric: str = "accuracy",
    key: str = "method",
    reference: object = "FedAvg",
) -> pd.Series:
    """Each difference from `reference` with its interval, indexed by `by` and `key`; bold if it excludes zero."""

    def text(row: pd.Series) -> str:
        value = f"{row['difference']:+.2f}"
        if pd.notna(row["low"]):
            value += f" ({row['low']:+.2f} to {row['high']:+.2f})"
        return f"**{value}**" if row["verdict"] in ("better", "worse", "higher", "lower") else value

    table = fs.analysis.paired_differences(results, by, metric, method=key, reference=reference)
    return table.dropna(subset="difference").set_index([*by, key]).apply(text, axis=1).rename(metric)
