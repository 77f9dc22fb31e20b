"""The parts of the report that are about clients: what each holds, and how each is served."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fedjax_sim._scores import main_score
from fedjax_sim.analysis._report._canvas import LINE, WIDTH, Plot, add_legend, fit, looks_of, pages
from fedjax_sim.analysis._report._table import (
    UNRESOLVED_MEANS,
    ReportTable,
    Row,
    TableCell,
    describe,
    keyed,
    mean_entry,
    verdict_entry,
    with_interval,
)
from fedjax_sim.analysis._sites import ALONE, PAIRED, POOLED, site_comparison, site_metrics
from fedjax_sim.analysis._statistics import positions_by
from fedjax_sim.analysis._study import Study
from fedjax_sim.analysis.scores import Score, number, score_named
from fedjax_sim.analysis.sweep_axes import setting_of
from fedjax_sim.analysis.tabulating import final_column

_FINE_TUNED = ", fine-tuned"
_PLOTTED_SITES = 24
_CONSTANT: dict[str, Any] = {"marker": "|", "markersize": 16, "markeredgewidth": 1.5, "color": "#888888", "ls": ""}


def sites_section(study: Study) -> Iterator[Plot | ReportTable]:
    """By the report's metric, if sites have it, and then by every score that they have."""
    metrics = site_metrics(study)
    shown = next((name for name in metrics if final_column(name) == study.metric.column), None)
    if (sites := site_comparison(study, shown)) is None:
        return
    yield from site_plots(study, sites)
    yield from site_tables(study, sites)
    if len(metrics) > 1:
        yield _every_score(study, [table for name in metrics if (table := site_comparison(study, name)) is not None])


def site_tables(study: Study, sites: pd.DataFrame) -> Iterator[ReportTable]:
    score, keys = sites.attrs["score"], [*study.settings, "site"]
    cells = keyed(sites, [*keys, "arm"])
    arms, counts = list(sites["arm"].unique()), _counts_in(sites)
    of_sites = {labels[:-1]: row for labels, row in cells.items()}
    has_constant = sites["constant"].notna().any()

    def grid(arms: list[str], entry: Callable[[Row], TableCell], constant: bool = False) -> list[list[TableCell]]:
        return [
            [
                *map(TableCell, site),
                *(TableCell(_count(row[count])) for count in counts),
                *[TableCell(score.text(row["constant"]))] * constant,
                *(entry(cells[*site, arm]) if (*site, arm) in cells else TableCell("") for arm in arms),
            ]
            for site, row in of_sites.items()
        ]

    def level(row: Row) -> TableCell:
        entry = mean_entry(row, score.text, "not scored")
        return (
            entry._replace(text=with_interval(score, row["mean"], row["low"], row["high"])) if row["trials"] else entry
        )

    caption = (
        f"{score.label} on each site's own held-out rows, which are the same in every column. Brackets hold 95% t "
        "intervals over seeds; one trial gives none. They show what a new seed changes, not what new data would."
    )
    partitions = {setting_of(record.config, "partition") for record in study.records if record}
    if "seed" in study.runs and not partitions <= {"natural", "file"}:
        caption += " These sites are simulated: each seed deals their rows anew."
    header = [*keys, *counts.values()]
    columns, body = [*[_constant_title(study)] * bool(has_constant), *arms], grid(arms, level, bool(has_constant))
    yield ReportTable("sites", "Each site's score", caption, header + columns, body, len(keys), sites)

    others, unit = [arm for arm in arms if arm != ALONE], ", in percentage points," if score.percent else ""
    body = grid(others, lambda row: verdict_entry(score, row, row["difference_low"], row["difference_high"]))
    caption = (
        f"Mean difference in {score.name} from training alone{unit} over runs that share a seed. "
        f"Brackets hold 95% t intervals, corrected for the number of comparisons (Bonferroni). {UNRESOLVED_MEANS}"
    )
    data = sites.loc[sites["arm"] != ALONE, [*keys, "arm", *PAIRED]]
    yield ReportTable(
        "site_differences", "Each site against training alone", caption, header + others, body, len(keys), data
    )


def site_plots(study: Study, sites: pd.DataFrame) -> Iterator[Plot]:
    score = sites.attrs["score"]
    methods = looks_of(study.labels[study.method], study.baselines)
    arms = list(sites["arm"].unique())
    alone = next((look for label, look in methods.items() if label not in arms + study.baselines), {})
    looks = {}
    for arm in arms:
        look = (
            alone if arm == ALONE else methods.get(arm.removesuffix(_FINE_TUNED), {"color": "#222222", "marker": "d"})
        )
        looks[arm] = look | {"ls": ""} | ({"markerfacecolor": "white"} if arm.endswith(_FINE_TUNED) else {})
        looks[arm] |= {"marker": "d"} if arm == POOLED else {}
    settings = [(setting, sites.iloc[at]) for setting, at in positions_by(sites, study.settings).items()]
    readable = [(setting, table) for setting, table in settings if table["site"].nunique() <= _PLOTTED_SITES]
    for name, [(setting, table)] in pages("sites", readable, size=1):
        fig = _site_figure(table, looks, score, _constant_title(study).lower())
        fig.axes[0].set_title(fit(describe(study.settings, setting), 60))
        yield Plot(name, f"{score.label} of each site on its own held-out rows, with 95% intervals over seeds.", fig)


def client_table(study: Study) -> ReportTable | None:
    """The clients of a single run."""
    record = study.records[0]
    if record is None or record.is_earlier or record.clients.empty:
        return None
    clients = record.clients.drop(columns=[name for name in record.clients if name.startswith(("class_", "constant_"))])
    clients = clients.dropna(axis=1, how="all")
    clients = clients.drop(columns="client") if "name" in clients else clients

    def entry(column: str, value: object) -> TableCell:
        if isinstance(value, bool):
            return TableCell("yes" if value else "no")
        return TableCell(score_named(column).text(value) if isinstance(value, float) else str(value))

    header = [score_named(column).label for column in clients]
    body = [[entry(column, value) for column, value in row.items()] for row in clients.to_dict("records")]
    caption = "Each client's training rows, the rounds in which it was selected, and its own final score."
    return ReportTable("clients", "Clients", caption, header, body, 1, record.clients)


def _every_score(study: Study, tables: list[pd.DataFrame]) -> ReportTable:
    keys, arms, counts = [*study.settings, "site"], list(tables[0]["arm"].unique()), _counts_in(tables[0])
    cells, body = [keyed(table, [*keys, "arm"]) for table in tables], []
    for site in positions_by(tables[0], keys):
        for table, rows in zip(tables, cells, strict=True):
            score, first = table.attrs["score"], rows[next(labels for arm in arms if (labels := (*site, arm)) in rows)]
            entries = [
                _with_verdict(rows[*site, arm], score) if (*site, arm) in rows else TableCell("") for arm in arms
            ]
            of_the_site = [*(_count(first[count]) for count in counts), score.text(first["constant"])]
            body.append([*map(TableCell, (*site, score.label, *of_the_site)), *entries])
    caption = (
        "Means over seeds, on each site's own held-out rows. A score is marked better or worse where its paired 95% "
        "interval against training alone excludes zero, corrected for the comparisons made by that score. A score that "
        "needs both classes is undefined for a seed whose rows at that site hold only one."
    )
    header = [*keys, "Score", *counts.values(), _constant_title(study), *arms]
    data = pd.concat(
        [pd.DataFrame(table.to_dict("list")).assign(metric=table.attrs["score"].column) for table in tables]
    )
    return ReportTable("site_scores", "Every score of each site", caption, header, body, len(keys) + 1, data)


def _with_verdict(row: Row, score: Score) -> TableCell:
    entry = mean_entry({**row, "sd": np.nan}, score.text)
    if row["verdict"] not in ("better", "worse", "higher", "lower"):
        return entry
    return entry._replace(note=", ".join(filter(None, [row["verdict"], entry.note])), strong=True)


def _counts_in(sites: pd.DataFrame) -> dict[str, str]:
    return {
        name: title for name, title in (("test_size", "Test rows"), ("test_positives", "Positives")) if name in sites
    }


def _count(mean: float) -> str:
    """Over seeds, which may hold out other rows."""
    return number(mean, ",.1f").removesuffix(".0")


def _constant_title(study: Study) -> str:
    return "Always its commonest label" if main_score(study.runs) == "accuracy" else "Always its mean"


def _site_figure(table: pd.DataFrame, looks: dict[str, dict], score: Score, constant: str) -> Figure:
    places = {site: place for place, site in enumerate(table["site"].unique())}
    fig = Figure(figsize=(WIDTH, 0.9 + len(places) * max(2.4 * LINE, 0.1 * (len(looks) + 1))))
    ax = fig.subplots()
    for order, (arm, look) in enumerate(looks.items()):
        rows = table[table["arm"] == arm]
        y = rows["site"].map(places) + 0.75 * ((order + 0.5) / len(looks) - 0.5)
        mean, low, high = (rows[name].to_numpy() * score.scale for name in ("mean", "low", "high"))
        ax.errorbar(mean, y, xerr=np.abs([mean - low, high - mean]), elinewidth=1, **look)
    if len(known := table.drop_duplicates("site").dropna(subset="constant")):
        looks = looks | {constant: _CONSTANT}
        ax.plot(known["constant"] * score.scale, known["site"].map(places), **_CONSTANT)
    for place in range(1, len(places)):
        ax.axhline(place - 0.5, color="#cccccc", linewidth=0.6)
    ax.set_yticks(range(len(places)), [fit(site, 26) for site in places])
    ax.set(xlabel=score.label, ylabel="Site", ylim=(len(places) - 0.5, -0.5))
    ax.grid(axis="x")
    add_legend(fig, looks)
    return fig
