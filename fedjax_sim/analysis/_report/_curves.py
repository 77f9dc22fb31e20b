"""Learning curves: the score against rounds, megabytes, seconds and simulated time, with a band over trials."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter

from fedjax_sim._scores import main_score
from fedjax_sim.analysis._report._canvas import Plot, add_legend, label_axes, looks_of, pages, panels
from fedjax_sim.analysis._report._table import describe
from fedjax_sim.analysis._study import Study
from fedjax_sim.analysis.run_metrics import evaluated
from fedjax_sim.analysis.scores import TARGET

Curve = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Rounds, the cost at each, and the score at each."""

_ALONG = {
    "round": ("curves", "Round", "by round"),
    "mb": ("communication", "Communication (MB)", "against the megabytes sent in both directions"),
    "mb_up": ("upload", "Uploaded (MB)", "against the megabytes that clients have sent"),
    "epsilon": ("privacy_spent", "ε so far", "against the ε that has been spent so far"),
    "seconds": ("time", "Training time (s)", "against training time, without compilation and evaluation"),
    "clock": ("simulated_time", "Simulated time (s)", "against simulated time"),
}
_TARGET_LINE: dict[str, Any] = {"color": "#888888", "ls": (0, (2, 2)), "lw": 1}
_STRAY = {"ls": ":", "lw": 0.9, "marker": "x", "markevery": [-1]}


def curve_plots(study: Study, along: str) -> Iterator[Plot]:
    stem, x_label, phrase = _ALONG[along]
    series, facets = study.method, study.settings
    if len(study.labels[series]) == 1 and facets:
        series = study.skew or facets[-1]
        facets = [key for key in facets if key != series]
    curves = _curves(study, along)
    spends = [costs.any() for _, costs, _ in curves.values()]
    if not any(spends):
        return
    caption = f"{study.curve.label} {phrase}."
    if "seed" in study.runs:
        caption += " A line is the mean over finished trials, and its band one standard deviation."
    if along == "mb" and not all(spends):
        caption += " A method that sends nothing is a level line at its final score."
    if along == "clock" and "seed" in study.runs:
        caption += " A trial that has ended keeps its last score."
    shows_target = along == "clock" and study.curve.column == main_score(study.runs)

    looks = looks_of(study.labels[series], study.baselines)
    labels, done = study.runs[series].tolist(), (study.runs["status"] == "done").tolist()
    started = {setting: [at for at in runs if at in curves] for setting, runs in study.groups(facets).items()}
    for name, page in pages(stem, [setting for setting, runs in started.items() if runs]):
        fig, axes = panels([describe(facets, setting) for setting in page], sharey=study.curve.scale == 100)
        legend = dict(looks) if len(looks) > 1 else {}
        if along == "epsilon":  # runs with no finite ε are not drawn
            legend = {label: look for label, look in legend.items() if label in (labels[at] for at in curves)}
        for ax, setting in zip(axes, page, strict=True):
            for label, look in looks.items():
                trials = [curves[at] for at in started[setting] if done[at] and labels[at] == label]
                _draw_band(ax, _at_equal_times(trials) if along == "clock" else trials, look)
            if shows_target and len(targets := study.runs[TARGET].iloc[started[setting]].dropna()):
                ax.axhline(targets.mean() * study.curve.scale, **_TARGET_LINE)
                legend["target" if targets.nunique() == 1 else "mean target"] = _TARGET_LINE
            if ax.lines and study.curve.scale != 100:
                ax.set_ylim(ax.get_ylim())  # or a run on its way to infinity would flatten every finished curve
            for at in (at for at in started[setting] if not done[at]):
                _line(ax, *curves[at][1:], looks[labels[at]] | _STRAY)
                legend["a trial that did not finish"] = _STRAY | {"color": "#222222", "markevery": None}
            if study.compresses and along in ("mb", "mb_up"):  # compressors differ by factors of hundreds
                ax.set_xscale("log", nonpositive="mask")
                ax.xaxis.set_major_formatter("{x:g}")
                ax.xaxis.set_minor_formatter(NullFormatter())  # Matplotlib's own writes TeX, which is not parsed here
            else:
                ax.locator_params(axis="x", integer=along == "round")
            ax.grid()
        for ax in (ax for ax in axes if ax.get_xscale() == "log"):
            low, high = ax.get_xlim()
            ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 30 * low else (1,)))
        label_axes(fig, axes, x_label, study.curve.label)
        if legend:
            add_legend(fig, legend, series)
        yield Plot(name, caption, fig)


def mean_curve(curves: list[Curve]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean cost, the mean score and its sd by round. A trial that stopped early keeps its last cost and score."""
    grid = np.unique(np.concatenate([rounds for rounds, _, _ in curves]))
    costs = np.array([np.interp(grid, rounds, cost) for rounds, cost, _ in curves])
    scores = np.array([np.interp(grid, rounds, score) for rounds, _, score in curves])
    by_round = all(np.array_equal(rounds, cost) for rounds, cost, _ in curves)
    sd = scores.std(axis=0, ddof=1) if len(curves) > 1 else np.zeros(len(grid))
    return grid if by_round else costs.mean(axis=0), scores.mean(axis=0), sd


def _at_equal_times(curves: list[Curve]) -> list[Curve]:
    """Trials meet other devices, so their rounds end at other times. They are averaged once all have a score."""
    first = max((times[0] for _, times, _ in curves), default=0)
    grid = np.unique(np.concatenate([[first], *(times[times > first] for _, times, _ in curves)]))
    return [(grid, grid, np.interp(grid, times, scores)) for _, times, scores in curves]


def _curves(study: Study, along: str) -> dict[int, Curve]:
    curves = {}
    for position, record in enumerate(study.records):
        if record and {along, study.curve.column} <= set(record.history.columns):
            rounds, scores = evaluated(record.history, study.curve.column)
            costs, _ = evaluated(record.history, study.curve.column, along)
            if len(rounds) and not np.isinf(record.history[along]).any():  # as ε is without noise
                curves[position] = (rounds, costs, scores * study.curve.scale)
    return curves


def _line(ax: Axes, x: np.ndarray, y: np.ndarray, look: dict[str, Any]) -> None:
    ax.plot(x, y, **look)


def _draw_band(ax: Axes, curves: list[Curve], look: dict[str, Any]) -> None:
    if not curves:
        return
    x, mean, sd = mean_curve(curves)
    if not x.any():
        ax.axhline(mean[-1], color=look["color"], linestyle=look["ls"])
        return
    _line(ax, x, mean, look | {"marker": look["marker"] or "_" * (len(x) == 1), "markevery": [-1], "lw": 1.3})
    if sd.any():
        ax.fill_between(x, mean - sd, mean + sd, color=look["color"], alpha=0.15, linewidth=0)
