"""How much tuning matters: each method's score against each tuned option, and against its number of tries."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullLocator

from fedjax_sim.analysis._report._canvas import Plot, add_legend, fit, label_axes, looks_of, pages, panels
from fedjax_sim.analysis._report._comparison import tuning_table
from fedjax_sim.analysis._report._table import ReportTable, TableCell, describe, short
from fedjax_sim.analysis._study import Labels, Study
from fedjax_sim.analysis.sweep_axes import label_text
from fedjax_sim.analysis.tabulating import column_of
from fedjax_sim.analysis.tuning import Choice, expected_bests

Rivals = dict[str, Choice]
"""The searches of one setting, by method."""

_WINNER: dict[str, Any] = {"marker": "o", "markersize": 10, "markerfacecolor": "none", "ls": ""}
_DIVERGED: dict[str, Any] = {"marker": "x", "markersize": 6, "ls": ""}
_MOST_TICKS = 7


def tuning_section(study: Study) -> Iterator[Plot | ReportTable | None]:
    yield tuning_table(study)
    if not (settings := _searches(study)):
        return
    methods = dict.fromkeys([*study.labels[study.method], *(name for rivals in settings.values() for name in rivals)])
    looks = looks_of(list(methods), study.baselines)
    for number, key in enumerate(map(column_of, study.sweep.tuned), 1):
        yield from _option_plots(study, settings, looks, key, f"tuning_option{number}")
    yield from _tries_plots(study, settings, looks)
    yield _tries_table(study, settings)


def _searches(study: Study) -> dict[Labels, Rivals]:
    """Those that have a score yet, by setting."""
    keys = [column_of(axis) for axis in study.sweep.axes if axis != "seed"]
    settings: dict[Labels, Rivals] = {}
    for choice in study.choices:
        if any(math.isfinite(one.score) for one in choice.tries):
            labels = dict(zip(keys, map(label_text, choice.labels), strict=True))
            method = labels.get(study.method, study.labels[study.method][0])
            settings.setdefault(tuple(labels[key] for key in study.settings), {})[method] = choice
    return settings


def _option_plots(study: Study, settings: dict[Labels, Rivals], looks: dict, key: str, stem: str) -> Iterator[Plot]:
    tuning = {
        labels: {name: one for name, one in rivals.items() if key in one.point} for labels, rivals in settings.items()
    }
    for name, page in pages(stem, [item for item in tuning.items() if item[1]]):
        fig, axes = panels([describe(study.settings, labels) for labels, _ in page])
        legend = {method: looks[method] for _, rivals in page for method in rivals}
        for ax, (_, rivals) in zip(axes, page, strict=True):
            places = _places(ax, [one.point[key] for choice in rivals.values() for one in choice.tries])
            for method, choice in rivals.items():
                if _draw_option(ax, choice, key, places, looks[method]):
                    legend["diverged or failed"] = _DIVERGED | {"color": "#222222"}
            ax.grid()
        score = next(iter(page[0][1].values())).score
        label_axes(fig, axes, short(key), score.label)
        add_legend(fig, legend | {"winner": _WINNER | {"color": "#222222"}}, study.method)
        yield Plot(name, f"{score.label} against {key}, with any other tuned option at its best for each value.", fig)


def _draw_option(ax: Axes, choice: Choice, key: str, places: dict[Any, float], look: dict[str, Any]) -> bool:
    """Return whether every try of some value diverged."""
    signed = pd.Series([choice.score.sign * one.score for one in choice.tries])
    best = (
        signed.groupby([places[one.point[key]] for one in choice.tries]).max() * choice.score.sign * choice.score.scale
    )
    ax.plot(best.index, best, **look)
    if choice.won and (place := places.get(choice.point[key])) is not None:
        ax.plot(place, best[place], **look | _WINNER)
    lost = best.index[best.isna()]
    ax.plot(lost, [0.03] * len(lost), transform=ax.get_xaxis_transform(), **look | _DIVERGED)
    return len(lost) > 0


def _places(ax: Axes, tried: Sequence[Any]) -> dict[Any, float]:
    """Where each value lies on the x axis. Numbers that span a factor of ten go on a log scale, and words in a row."""
    values = list(dict.fromkeys(tried))
    if all(type(value) in (int, float) for value in values):
        values.sort()
        is_wide = values[0] > 0 and values[-1] >= 9 * values[0]
        places = {value: math.log10(value) if is_wide else value for value in values}
        if values[0] == 0 and len(values) > 2 and values[-1] >= 9 * values[1]:  # a log scale has no place for 0
            places = {value: place for place, value in enumerate(values)}
    else:
        places = {value: place for place, value in enumerate(values)}
    named = values[:: math.ceil(len(values) / _MOST_TICKS)]
    names = [f"{value:.3g}" if isinstance(value, float) else fit(label_text(value), 12) for value in named]
    ax.set_xticks([places[value] for value in named], names, rotation=45 if sum(map(len, names)) > 20 else 0)
    ax.xaxis.set_minor_locator(NullLocator())
    return places


def _tries_plots(study: Study, settings: dict[Labels, Rivals], looks: dict) -> Iterator[Plot]:
    for name, page in pages("tuning_tries", list(settings.items())):
        fig, axes = panels([describe(study.settings, labels) for labels, _ in page])
        for ax, (_, rivals) in zip(axes, page, strict=True):
            for (method, choice), expected in zip(rivals.items(), expected_bests([*rivals.values()]), strict=True):
                ax.plot(np.arange(len(expected)) + 1, expected * choice.score.scale, markevery=[-1], **looks[method])
            ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
            ax.grid()
        label_axes(fig, axes, "Tries", f"Expected best {choice.score.name}{choice.score.unit}")
        add_legend(fig, {method: looks[method] for _, rivals in page for method in rivals}, study.method)
        caption = (
            f"The best {choice.score.name} to expect from so many of a method's grid points, drawn at random. Where "
            "lines cross, the ranking depends on how long one tunes. A try that diverged counts as the worst of any."
        )
        yield Plot(name, caption, fig)


def _tries_table(study: Study, settings: dict[Labels, Rivals]) -> ReportTable:
    keys, body, data = [*study.settings, study.method], [], []
    for labels, rivals in settings.items():
        fewest = min(len(choice.tries) for choice in rivals.values())
        for (method, choice), expected in zip(rivals.items(), expected_bests([*rivals.values()]), strict=True):
            scores = [TableCell(choice.score.text(expected[at])) for at in (0, fewest - 1, -1)]
            scores[1] = scores[1]._replace(note=f"of {fewest}")
            body.append([*map(TableCell, (*labels, method, str(len(expected)))), *scores])
            row = dict(zip(keys, (*labels, method), strict=True))
            data += [row | {"tries": tries, "expected_best": best} for tries, best in enumerate(expected, 1)]
    header = [*keys, "Tries", "One try", "Equal tries", "All tries"]
    caption = (
        f"The expected best {choice.score.name}{choice.score.unit} of one grid point, of as many as the least tuned "
        "method of the setting had, and of all. The CSV file has every number of tries."
    )
    return ReportTable("tuning_tries", "What tuning is worth", caption, header, body, len(keys), pd.DataFrame(data))
