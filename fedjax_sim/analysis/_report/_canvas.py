"""What the report's figures share: each method's look, a grid of panels, and labels that fit."""

import itertools
import math
import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from fedjax_sim.analysis._report._formats import one_line
from fedjax_sim.analysis._report._table import is_bare
from fedjax_sim.analysis._style import PALETTE
from fedjax_sim.analysis.inspection._names import short

T = TypeVar("T")

WIDTH = 7.2
"""In inches: the text width of a two-column paper."""
LINE = 0.16
"""The height of a line of text, in inches."""
_CHARACTERS = 96
_PANELS = 12
_MARKERS = "osD^vP*"
_DASHES = ("-", "-.", (0, (5, 1, 1, 1, 1, 1)))
# The usual methods keep their colour from one report to the next.
_HOMES = ("fedavg", "fedprox", "scaffold", "moon", "poc", "rand", "fednova", "qfedavg", "fedadam", "feddyn", "local")


class Plot(NamedTuple):
    name: str
    """The stem of its files. Never a user's text."""
    caption: str
    figure: Figure


def looks_of(labels: Sequence[str], baselines: Sequence[str] = ()) -> dict[str, dict[str, Any]]:
    """Line properties for each label. A marker, and past the palette a dash pattern, back up the colour."""
    slots: dict[str, int] = {}
    for label in labels:
        family = label.split("(")[0].casefold()
        if family in _HOMES and _HOMES.index(family) not in slots.values():
            slots[label] = _HOMES.index(family)
    free = (slot for slot in itertools.count() if slot not in slots.values())
    looks: dict[str, dict[str, Any]] = {}
    for label in labels:
        if label in baselines:
            looks[label] = {"color": "#222222" if label == baselines[0] else "#888888", "ls": "--", "marker": ""}
            continue
        slot = slots[label] if label in slots else next(free)
        turn, colour = divmod(slot, len(PALETTE))
        looks[label] = {"color": PALETTE[colour], "ls": _DASHES[turn % 3], "marker": _MARKERS[slot % len(_MARKERS)]}
    return looks


def pages(name: str, items: Sequence[T], size: int = _PANELS) -> Iterator[tuple[str, Sequence[T]]]:
    """Split the panels of a figure, evenly, among as many figures as keep them readable."""
    count = math.ceil(len(items) / size)
    for page in range(count):
        start, stop = (math.ceil(end * len(items) / count) for end in (page, page + 1))
        yield f"{name}_{page + 1}" if page else name, items[start:stop]


def panels(titles: Sequence[str], *, across: int = 3, height: float = 2.0, **share: Any) -> tuple[Figure, list[Axes]]:
    columns = 2 if len(titles) == 4 and across == 3 else min(len(titles), across)
    rows = math.ceil(len(titles) / columns)
    wrapped = [fit(title, int(0.8 * _CHARACTERS / columns), lines=4) for title in titles]
    height = (height * 1.5 if len(titles) == 1 else height) + LINE * max(title.count("\n") for title in wrapped)
    fig = Figure(figsize=(WIDTH, rows * height + 0.4))
    grid = fig.add_gridspec(rows, columns)
    axes: list[Axes] = []
    for position, title in enumerate(wrapped):
        ax = fig.add_subplot(grid[position], **{key: axes[0] for key, wanted in share.items() if wanted and axes})
        ax.set_title(title, y=1)  # a given position spares Matplotlib measuring every tick label to find one
        ax.tick_params(labelleft=position % columns == 0 or not share.get("sharey"))
        ax.xaxis.set_major_locator(MaxNLocator(8 if columns == 1 else 5, steps=[1, 2, 5, 10]))
        axes.append(ax)
    return fig, axes


def label_axes(fig: Figure, axes: Sequence[Axes], x: str, y: str) -> None:
    """Name x under each column of panels, and y beside each row."""
    columns = axes[0].get_gridspec().ncols  # type: ignore[union-attr]
    for ax in axes[-columns:]:
        ax.set_xlabel(fit(x, int(0.9 * _CHARACTERS / columns)))
    for ax in axes[::columns]:
        ax.set_ylabel(fit(y, 26 if len(axes) > 1 else 40))


def add_legend(fig: Figure, looks: dict[str, dict[str, Any]], key: str = "") -> None:
    """A legend under the panels, titled `key` if its values need that. The figure grows to make room for it."""
    title = key if any(map(is_bare, looks)) else ""
    names = [fit(label, 60) for label in looks]
    widths = [8 + max(map(len, name.split("\n"))) for name in names]

    def width(rows: int) -> int:
        return sum(max(widths[start : start + rows]) for start in range(0, len(widths), rows))

    rows = next(rows for rows in itertools.count(1) if width(rows) <= 1.1 * _CHARACTERS)
    handles = [Line2D([], [], **look) for look in looks.values()]
    columns = math.ceil(len(names) / rows)
    fig.legend(
        handles, names, loc="outside lower center", ncols=columns, title=fit(title, 80) or None, handlelength=2.4
    )
    fig.set_figheight(fig.get_figheight() + 1.2 * LINE * (rows + bool(title) + "".join(names).count("\n")))


def fit(text: str, width: int, lines: int = 2) -> str:
    """`text` wrapped to at most `lines`. Any excess is cut from the middle, as names differ at the end."""
    text = one_line(text)
    # `fedprox(mu=0.01)` breaks best before its options.
    parts = re.split(r"(?<=\w)(?=\()", text, maxsplit=1) if len(text) > width else [text]
    wrapped = [line for part in parts for line in textwrap.wrap(part, width)]
    if len(wrapped) <= lines:
        return "\n".join(wrapped)
    cut = short(text, width * lines)
    return "\n".join(cut[start : start + width] for start in range(0, len(cut), width))
