"""Who holds what: stacked bars for a few kinds, and a heat map for many."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fedjax_sim.analysis._style import PALETTE
from fedjax_sim.analysis.inspection._names import evenly, name_ticks, short

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_NAMED = 60
_MOST_DRAWN = 250
_MOST_COLOURS = 20


def plot_class_shares(ax: "Axes", table: pd.DataFrame) -> None:
    """Each client's class shares, from the `name` and `class_<label>` columns of a client table."""
    counts = table.filter(regex="^class_")
    classes = [column.removeprefix("class_") for column in counts.columns]
    plot_shares(ax, counts.to_numpy(), list(table["name"]), classes, holder="client", kind="class")


def plot_shares(
    ax: "Axes",
    counts: np.ndarray,
    holders: Sequence[object],
    kinds: Sequence[object],
    *,
    holder: str,
    kind: str,
    keep_order: bool = False,
    kinds_ordered: bool = False,
) -> None:
    """A column for each row of `counts`, which is (holders, kinds).

    Holders too many to name are sorted by their main kind, unless `keep_order`, and an even sample is drawn.
    `kinds_ordered` colours the kinds along one scale.
    """
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    named = keep_order or len(shares) <= MOST_NAMED
    order = np.arange(len(shares)) if named else np.lexsort((-shares.max(axis=1), shares.argmax(axis=1)))
    shown = order[evenly(len(order), _MOST_DRAWN)]
    if len(kinds) <= _MOST_COLOURS:
        _stack(ax, shares[shown], kinds, kind, kinds_ordered)
    else:
        _heat_map(ax, shares[shown], kinds, kind)
    ax.set_xlim(-0.5, len(shown) - 0.5)
    if named:
        name_ticks(ax.xaxis, [holders[row] for row in shown])
    else:
        ax.set_xticks([])
    notes = [] if named else [f"sorted by main {kind}"]
    notes += [f"{len(shown)} of {len(shares):,}, evenly spaced"] if len(shown) < len(shares) else []
    ax.set_xlabel(holder + (f" ({'; '.join(notes)})" if notes else ""), parse_math=False)


def _stack(ax: "Axes", shares: np.ndarray, kinds: Sequence[object], kind: str, ordered: bool) -> None:
    from matplotlib import colormaps

    if ordered:
        colours = list(colormaps["viridis"](np.linspace(0, 1, len(kinds))))
    else:
        colours = list(PALETTE if len(kinds) <= len(PALETTE) else colormaps["tab20"](range(20)))
    edges, tops = np.arange(len(shares) + 1) - 0.5, shares.cumsum(axis=1)
    bands = [
        ax.stairs(top, edges, baseline=top - share, fill=True, color=colour, linewidth=0)
        for top, share, colour in zip(tops.T, shares.T, colours, strict=False)
    ]
    if len(shares) <= MOST_NAMED:
        ax.vlines(edges[1:-1], 0, 1, color="white", linewidth=1)
    ax.set(ylim=(0, 1), ylabel="share of rows")
    legend = ax.legend(
        bands[::-1],
        [short(name) for name in kinds[::-1]],
        title=kind,
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        ncols=1 + (len(kinds) > 14),
        fontsize=7,
        handlelength=1,
        columnspacing=1,
    )
    for text in (*legend.get_texts(), legend.get_title()):
        text.set_parse_math(False)


def _heat_map(ax: "Axes", shares: np.ndarray, kinds: Sequence[object], kind: str) -> None:
    from matplotlib.colors import PowerNorm

    # The square root is the scale on which the Hellinger distance compares shares, and it keeps small ones visible.
    norm = PowerNorm(0.5, 0, shares.max())
    image = ax.imshow(shares.T, aspect="auto", origin="lower", cmap="Blues", norm=norm, interpolation="auto")
    ax.figure.colorbar(image, ax=ax, label="share of rows", pad=0.02)
    name_ticks(ax.yaxis, kinds, most=20)
    ax.set_ylabel(kind, parse_math=False)
