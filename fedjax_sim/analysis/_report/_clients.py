"""The parts of the report that are about clients: what each holds, and how each is served."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fedjax_sim._scores import main_score
from fedjax_sim.analysis._report._canvas import LINE, WIDTH, Plot, add_legend, fit, looks_of, pages
from fedjax_sim.analysis._report._table import (
    ReportTable,
    Row,
    TableCell,
    describe,
    keyed,
    mean_entry,
    verdict_entry,
    with_interval,
)
from fedjax_sim.analysis._sites import ALONE, PAIRED, POOLED
from fedjax_sim.analysis._statistics import positions_by
from fedjax_sim.analysis._study import Study
from fedjax_sim.analysis.scores import Score, number, score_named
from fedjax_sim.analysis.sweep_axes import setting_of

_FINE_TUNED = ", fine-tuned"
_PLOTTED_SITES = 24


def site_tables(study: Study, sites: pd.DataFrame) -> Iterator[ReportTable]:
    score, keys = score_named(main_score(study.runs)), [*study.settings, "site"]
    cells = keyed(sites, [*keys, "arm"])
    arms = list(sites["arm"].unique())
    sizes = {labels[:-1]: row["test_size"] for labels, row in cells.items()}

    def grid(arms: list[str], entry: Callable[[Row], TableCell]) -> list[list[TableCell]]:
        return [
            [
                *map(TableCell, site),
                TableCell(number(size, ".0f")),
                *(entry(cells[*site, arm]) if (*site, arm) in cells else TableCell("") for arm in arms),
            ]
            for site, size in sizes.items()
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
    header = [*keys, "Test rows"]
    yield ReportTable("sites", "Each site's score", caption, header + arms, grid(arms, level), len(keys), sites)

    others, unit = [arm for arm in arms if arm != ALONE], ", in percentage points," if score.percent else ""
    body = grid(others, lambda row: verdict_entry(score, row, row["difference_low"], row["difference_high"]))
    caption = (
        f"Mean difference in {score.name} from training alone{unit} over runs that share a seed. "
        "Brackets hold 95% t intervals, corrected for the number of comparisons (Bonferroni). A tie is an interval "
        "that includes zero: these trials cannot tell the two apart."
    )
    data = sites.loc[sites["arm"] != ALONE, [*keys, "arm", *PAIRED]]
    yield ReportTable(
        "site_differences", "Each site against training alone", caption, header + others, body, len(keys), data
    )


def site_plots(study: Study, sites: pd.DataFrame) -> Iterator[Plot]:
    score = score_named(main_score(study.runs))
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
        fig = _site_figure(table, looks, score)
        fig.axes[0].set_title(fit(describe(study.settings, setting), 60))
        yield Plot(name, f"{score.label} of each site on its own held-out rows, with 95% intervals over seeds.", fig)


def client_table(study: Study) -> ReportTable | None:
    """The clients of a single run."""
    record = study.records[0]
    if record is None or record.clients.empty:
        return None
    clients = record.clients.drop(columns=[name for name in record.clients if name.startswith("class_")])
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


def _site_figure(table: pd.DataFrame, looks: dict[str, dict], score: Score) -> Figure:
    places = {site: place for place, site in enumerate(table["site"].unique())}
    fig = Figure(figsize=(WIDTH, 0.9 + len(places) * max(2.4 * LINE, 0.1 * (len(looks) + 1))))
    ax = fig.subplots()
    for order, (arm, look) in enumerate(looks.items()):
        rows = table[table["arm"] == arm]
        y = rows["site"].map(places) + 0.75 * ((order + 0.5) / len(looks) - 0.5)
        mean, low, high = (rows[name].to_numpy() * score.scale for name in ("mean", "low", "high"))
        ax.errorbar(mean, y, xerr=np.abs([mean - low, high - mean]), elinewidth=1, **look)
    for place in range(1, len(places)):
        ax.axhline(place - 0.5, color="#cccccc", linewidth=0.6)
    ax.set_yticks(range(len(places)), [fit(site, 26) for site in places])
    ax.set(xlabel=score.label, ylabel="Site", ylim=(len(places) - 0.5, -0.5))
    ax.grid(axis="x")
    add_legend(fig, looks)
    return fig
