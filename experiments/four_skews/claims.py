"""The figure that decides each of the study's claims on the reduced protocol."""

import pandas as pd
from scipy import stats

from experiments.four_skews.tables import METHODS
from experiments.reproduction.page import Page

_FEDAVG, _FEATURES = "method == 'FedAvg'", "skew in ('noise', 'histogram') and level > 0"
_OTHERS = METHODS[1:]

# The claims, the figure's name, the column that is averaged within each seed, and the runs that it is averaged over.
FIGURES = [
    ("1", "accuracy, HD 0 to 0.25", "step", f"skew == 'label' and level == 0.25 and {_FEDAVG}"),
    ("1", "accuracy, HD 0.25 to 0.5", "step", f"skew == 'label' and level == 0.5 and {_FEDAVG}"),
    ("1", "accuracy, HD 0.5 to 0.75", "step", f"skew == 'label' and level == 0.75 and {_FEDAVG}"),
    ("1", "accuracy, HD 0.75 to 0.9", "step", f"skew == 'label' and level == 0.9 and {_FEDAVG}"),
    *(
        ("3", f"{name}'s lead, HD 0 to 0.9", "lead_change", f"skew == 'label' and top and method == '{name}'")
        for name in _OTHERS
    ),
    ("4, 15", "accuracy, HD 0 to 0.9", "change", f"skew == 'label' and top and {_FEDAVG}"),
    ("5", "rounds, HD 0 to 0.9", "rounds_change", f"skew == 'label' and top and {_FEDAVG}"),
    ("6", "centralised training's lead, without noise", "lead", "method == 'Centralised' and level == 0"),
    ("7, 8, 15", "accuracy, σ 0 to 1", "change", f"skew == 'noise' and top and {_FEDAVG}"),
    ("7, 8, 15", "accuracy, FHD 0 to 0.9", "change", f"skew == 'histogram' and top and {_FEDAVG}"),
    ("9", "MOON's lead under feature skew", "lead", f"{_FEATURES} and method == 'MOON'"),
    ("10", "rounds, FHD 0 to 0.9", "rounds_change", f"skew == 'histogram' and top and {_FEDAVG}"),
    ("11, 15", "accuracy, QHD 0 to 0.155", "change", f"skew == 'quantity' and top and {_FEDAVG}"),
    *(
        ("12", f"{name}'s extra rounds, QHD 0.155", "rounds_lead", f"skew == 'quantity' and top and method == '{name}'")
        for name in _OTHERS
    ),
    *(("16, 17, 20", f"{name}'s lead, over all settings", "lead", f"method == '{name}'") for name in _OTHERS),
    *(
        ("19", f"{name}'s lead, HD {side} 0.5", "lead", f"skew == 'label' and level {sign} 0.5 and method == '{name}'")
        for side, sign in (("up to", "<="), ("above", ">"))
        for name in _OTHERS
    ),
]
PLACE_FIGURES = [
    ("13, 15", "accuracy, least STHD to most", "change", f"top and {_FEDAVG}"),
    ("13", "the same, up to STHD 0.75", "change", f"level == 0.75 and {_FEDAVG}"),
    ("14", "rounds, least STHD to most", "rounds_change", f"top and {_FEDAVG}"),
    *(("16, 17, 20", f"{name}'s lead, over all levels", "lead", f"method == '{name}'") for name in _OTHERS),
]
_INTERVALS = "Each has its own 95 % interval over seeds, so about one in twenty will be bold by chance."


def report(page: Page, results: pd.DataFrame) -> None:
    runs = differences(results)
    caption = "A figure is FedAvg's change between two levels, in points of accuracy or in rounds to 90 % of a run's "
    caption += f"best. A lead is in points over FedAvg, with the same seed. {_INTERVALS}"
    by_place = runs["skew"] == "place_time"
    _table(page, "The figures behind the verdicts", caption, runs[~by_place], FIGURES)
    _table(page, "The same, for place and subject", "", runs[by_place], PLACE_FIGURES)


def of_backbones(page: Page, results: pd.DataFrame) -> None:
    runs = differences(results.assign(skew="label", method=results["network"]), reference="CNN")
    figures = [
        ("2", "accuracy, HD 0 to 0.9", "change", "top"),
        ("2", "lead over the CNN, HD 0", "lead", "level == 0 and method != 'CNN'"),
        ("2", "lead over the CNN, HD 0.9", "lead", "top and method != 'CNN'"),
    ]
    _table(page, "What label skew costs each network", f"In points. {_INTERVALS}", runs, figures, across="network")


def differences(results: pd.DataFrame, reference: str = "FedAvg") -> pd.DataFrame:
    """Each run beside others of its seed: the level before, level 0, and the reference at the same level."""
    runs = results.sort_values("level", kind="stable", ignore_index=True)
    setting, series = ["skew", "dataset", "level", "seed"], ["skew", "dataset", "method", "seed"]

    def minus(others: pd.DataFrame, on: list[str], column: str) -> pd.Series:
        return runs[column] - runs[on].merge(others, how="left", on=on)[column]

    runs["top"] = runs["level"] == runs.groupby(["skew", "dataset"])["level"].transform("max")
    runs["step"] = runs.groupby(series)["accuracy"].diff()
    for prefix, column in (("", "accuracy"), ("rounds_", "rounds_to_accuracy")):
        runs[f"{prefix}lead"] = minus(runs[runs["method"] == reference], setting, column)
        runs[f"{prefix}change"] = minus(runs[runs["level"] == 0], series, column)
    runs["lead_change"] = minus(runs[runs["level"] == 0], series, "lead")
    return runs


def interval(values: pd.Series) -> str:
    """The mean, and Student's interval unless the values are all alike; bold if that excludes zero."""
    text = f"{values.mean():+.2f}"
    if not values.std() > 1e-9:
        return text
    low, high = stats.t.interval(0.95, values.count() - 1, values.mean(), values.sem())
    text += f" ({low:+.2f} to {high:+.2f})"
    return f"**{text}**" if low * high > 0 else text


def _table(
    page: Page,
    title: str,
    caption: str,
    runs: pd.DataFrame,
    figures: list[tuple[str, str, str, str]],
    across: str = "dataset",
) -> None:
    rows = {
        (claims, name): by_seed.groupby(across).agg(interval)
        for claims, name, column, query in figures
        if len(by_seed := runs.query(query).groupby([across, "seed"])[column].mean().dropna())
    }
    if rows:
        page.table(title, caption, pd.DataFrame(rows).T.rename_axis(["claims", "figure"]))
