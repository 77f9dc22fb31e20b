"""Figures of what clients hold: classes, numbers of rows, places and dates."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fedjax_sim._errors import InputError
from fedjax_sim.analysis.inspection._names import evenly, name_ticks, short
from fedjax_sim.analysis.inspection._shares import MOST_NAMED, plot_class_shares, plot_shares
from fedjax_sim.data import Dataset
from fedjax_sim.partition import Clients
from fedjax_sim.partition.clients import Groups
from fedjax_sim.partition.groups import Period, column_groups
from fedjax_sim.partition.skew_measures import tally

_MOST_GROUPS = 1000


def class_shares(clients: Clients, table: pd.DataFrame) -> Figure | None:
    if clients.data.task != "classification":
        return None
    figure = Figure(figsize=(7.2, 3.6))
    plot_class_shares(figure.subplots(), table)
    figure.suptitle(_title("Classes of each client", clients, "hd"))
    return figure


def sizes(clients: Clients) -> Figure:
    figure = Figure(figsize=(7.2, 3))
    ax = figure.subplots()
    if len(clients) <= MOST_NAMED:
        ax.bar(range(len(clients)), clients.sizes)
        name_ticks(ax.xaxis, clients.names)
        ax.set_xlabel("client")
    else:
        ax.stairs(np.sort(clients.sizes)[::-1], fill=True)
        ax.set_xlabel("clients, largest first")
    if clients.sizes.max() > 300 * clients.sizes.min():
        ax.set_yscale("log")
        ax.set_ylim(bottom=0.8)
        ax.minorticks_off()
    else:
        ax.locator_params(axis="y", integer=True)
    ax.yaxis.set_major_formatter("{x:,.0f}")
    ax.set_ylabel("training rows" + (" (log scale)" if ax.get_yscale() == "log" else ""))
    ax.grid(axis="y")
    ax.margins(x=0.01)
    figure.suptitle(_title("Size of each client", clients, "qhd"))
    return figure


def group_shares(clients: Clients) -> Figure | None:
    """Each client's places, dates or feature bins, unless the clients simply are those."""
    groups = clients.groups
    if groups is None or np.array_equal(groups.codes, clients.owner):
        return None
    figure = Figure(figsize=(7.2, 3.6))
    counts = tally(clients.owner, groups.codes, len(clients), len(groups.names))
    title, binned = short(groups.title, 30), groups.measure == "fhd"
    ax = figure.subplots()
    plot_shares(ax, counts, clients.names, groups.names, holder="client", kind=title, kinds_ordered=binned)
    figure.suptitle(_title(f"Rows of each client, by {title}", clients, groups.measure))
    return figure


def labels_by_group(clients: Clients) -> Figure | None:
    """How labels differ between places or dates, which is the label skew that a split by them brings along."""
    data = clients.data
    groups = clients.groups or _side_groups(data)
    if groups is None:
        return None
    figure = Figure(figsize=(7.2, 3.6))
    ax, title = figure.subplots(), short(groups.title, 30)
    shown = evenly(len(groups.names), _MOST_GROUPS)
    rows, names = np.isin(groups.codes, shown), [groups.names[code] for code in shown]
    codes, labels = np.searchsorted(shown, groups.codes[rows]), data.y_train[rows]
    if data.task == "classification":
        counts = tally(codes, labels, len(shown), data.classes)
        plot_shares(ax, counts, names, data.class_names, holder=title, kind="class", keep_order=True)
    else:
        spread = pd.Series(labels).groupby(codes).quantile(np.array([0.1, 0.5, 0.9])).unstack()
        ax.vlines(spread.index, spread[0.1], spread[0.9], alpha=0.5)
        ax.plot(spread[0.5], "o", markersize=4 if len(shown) <= MOST_NAMED else 1.5)
        name_ticks(ax.xaxis, names)
        ax.set(xlabel=title, ylabel="target: median, 10th to 90th percentile", xlim=(-0.5, len(shown) - 0.5))
    sampled = f" (from {len(shown):,} of {len(groups.names):,} values)" if len(shown) < len(groups.names) else ""
    figure.suptitle(f"Labels by {title}{sampled}")
    return figure


def _side_groups(data: Dataset) -> Groups | None:
    """The first side column that divides the rows into a readable number of groups."""
    for name, values in data.columns.items():
        periods: tuple[Period | None, ...] = ("day", "month") if values.dtype.kind == "M" else (None,)
        for period in periods:
            try:
                groups = column_groups(data, name, period)
            except InputError:  # missing values matter only in a column that is split by
                break
            if 1 < len(groups.names) <= _MOST_GROUPS:
                return groups
    return None


def _title(text: str, clients: Clients, measure: str) -> str:
    value = clients.skew.get(measure)
    return text if value is None else f"{text} ({measure.upper()} {value:.3f})"
