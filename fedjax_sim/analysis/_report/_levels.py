"""The main figure: each method's score against the skew that was achieved, or against whatever else was swept."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from fedjax_sim.analysis._report._canvas import LINE, Plot, add_legend, fit, looks_of, pages, panels
from fedjax_sim.analysis._report._table import describe
from fedjax_sim.analysis._statistics import positions_by, summarise
from fedjax_sim.analysis._study import Study
from fedjax_sim.analysis.sweep_axes import setting_of

_MEASURES = {"quantity_dirichlet": "qhd", "hist_dirichlet": "fhd", "st_dirichlet": "sthd"}
_KINDS = {"hd": "label", "qhd": "quantity", "fhd": "feature", "sthd": "spatiotemporal"}
_SOME_LOST = {"markerfacecolor": "white", "markersize": 6.5, "ls": "", "zorder": 3}
_ALL_LOST = {"marker": "x", "markersize": 6, "ls": ""}


def level_plots(study: Study) -> Iterator[Plot]:
    score = study.metric
    swept = [key for key in study.settings if len(study.labels[key]) > 1]
    level = study.skew or (swept[-1] if swept else study.method)
    if len(study.labels[level]) < 2 or study.runs[score.column].isna().all():
        return
    facets = [key for key in study.settings if key != level]
    looks = looks_of(study.labels[study.method], study.baselines)
    for name, page in pages("final", list(study.groups(facets).items()), size=6):
        fig, axes = panels([describe(facets, labels) for labels, _ in page], across=2, height=2.4)
        measures = {_measure(study, positions) for _, positions in page} if level == study.skew else {None}
        legend = dict(looks) if level != study.method else {}
        for ax, (_, positions) in zip(axes, page, strict=True):
            runs = study.runs.iloc[positions]
            summary = summarise(runs, list(dict.fromkeys([level, study.method])), score.column)
            measure = None if None in measures else _measure(study, positions)
            places = _achieved(runs, level, measure) if measure else _ticks(ax, study.labels[level], len(axes))
            _draw(ax, study, summary.assign(x=summary[level].map(places)), looks, measure is not None, level)
            survivors = summary["trials"][summary["diverged"] + summary["failed"] > 0]
            if (survivors > 0).any():
                legend["some trials diverged or failed"] = _SOME_LOST | {"color": "#222222", "marker": "o"}
            if (survivors == 0).any():
                legend["no score: diverged or failed"] = _ALL_LOST | {"color": "#222222"}
            ax.set_xlabel(f"Achieved {_KINDS[measure]} skew ({measure.upper()})" if measure else fit(level, 40))
        for ax in axes[::2]:
            ax.set_ylabel(fit(score.label, 30))
        if axes[0].get_xticklabels()[0].get_rotation():
            fig.set_figheight(fig.get_figheight() + 4 * LINE * math.ceil(len(axes) / 2))
        if legend:
            add_legend(fig, legend, study.method)
        against = f"by {level}" if None in measures else "against the skew that the partitions achieved"
        bars = " Bars are one standard deviation over trials." if "seed" in study.runs else ""
        yield Plot(name, f"{score.label} {against}.{bars}", fig)


def _measure(study: Study, positions: list[int]) -> str | None:
    """The measure of the skew that these runs vary; None if it does not tell their levels apart."""
    runs = study.runs.iloc[positions]
    federated = [study.records[at] for at in positions if not study.runs["centralised"].iloc[at]]
    kinds = {setting_of(record.config, "partition") for record in federated if record}
    measures = {_MEASURES.get(kind, "hd") for kind in kinds if kind != "iid"} or {"hd"}
    measure = measures.pop()
    # Under Gaussian noise the measured distance is not monotone in σ, so σ itself is the better axis.
    if measures or "gaussian_noise" in kinds or measure not in runs:
        return None
    return measure if len(set(_achieved(runs, str(study.skew), measure).values())) > 1 else None


def _achieved(runs: pd.DataFrame, level: str, measure: str) -> dict[str, float]:
    return runs[~runs["centralised"]].groupby(level)[measure].mean().dropna().to_dict()


def _ticks(ax: Axes, labels: list[str], axes: int) -> dict[str, float]:
    room = (84 if axes == 1 else 38) // len(labels)
    upright = max(map(len, labels)) <= room or room >= 16
    names = [fit(label, room, lines=3) if upright else fit(label, 24, lines=1) for label in labels]
    ax.set_xticks(range(len(labels)), names, rotation=0 if upright else 40 if room >= 4 else 90)
    if not upright and room >= 4:
        for text in ax.get_xticklabels():
            text.set(horizontalalignment="right", rotation_mode="anchor")
    ax.set_xlim(-0.5, len(labels) - 0.5)
    for place in range(1, len(labels)):
        ax.axvline(place - 0.5, color="#cccccc", linewidth=0.6)
    return {label: place for place, label in enumerate(labels)}


def _draw(ax: Axes, study: Study, summary: pd.DataFrame, looks: dict, continuous: bool, level: str) -> None:
    """Methods stand side by side at each level: a little apart on a continuous axis, so that no bar hides another."""
    rivals = [label for label in looks if label not in study.baselines]
    span = summary["x"].max() - summary["x"].min()
    step = 0 if level == study.method else min(0.006, 0.04 / len(rivals)) * span if continuous else 0.6 / len(rivals)
    for (label,), positions in positions_by(summary, [study.method]).items():
        points, look = summary.iloc[positions].dropna(subset="x").sort_values("x"), looks[label]
        x, y, sd = (points[name].to_numpy(float) for name in ("x", "mean", "sd"))
        y, sd = y * study.metric.scale, sd * study.metric.scale
        if label in study.baselines:
            if continuous:
                ax.plot(x, y, **look | {"marker": "_" * (len(x) == 1)})
            elif level != study.method:
                ax.hlines(y, x - 0.5, x + 0.5, colors=look["color"], linestyles="--")
            else:
                ax.axhline(y[0], **look, linewidth=1)
                ax.errorbar(x, y, sd, elinewidth=1, color=look["color"], marker="d")
        else:
            x = x + step * (rivals.index(label) - (len(rivals) - 1) / 2)
            ax.errorbar(x, y, sd, elinewidth=1, **look | ({} if continuous else {"ls": ""}))
        lost = (points["diverged"] + points["failed"] > 0).to_numpy()
        ax.plot(x[lost], y[lost], **look | _SOME_LOST | {"marker": look["marker"] or "o"})
        if len(gone := x[lost & np.isnan(y)]):
            ax.plot(gone, [0.02] * len(gone), transform=ax.get_xaxis_transform(), **look | _ALL_LOST)
    ax.grid(axis="both" if continuous else "y")
