"""The section that opens a report with claims: each as a sentence, and a picture of its pairs."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fedjax_sim.analysis._report._canvas import LINE, WIDTH, Plot, add_legend, fit, pages
from fedjax_sim.analysis._report._table import Paragraph, ReportTable, TableCell, describe, with_interval
from fedjax_sim.analysis._study import Study
from fedjax_sim.analysis._style import PALETTE
from fedjax_sim.analysis.looks import HOLDS, RULED_OUT, UNRESOLVED, missed_rate
from fedjax_sim.analysis.sweep_axes import label_text
from fedjax_sim.analysis.verdicts import Comparison, claim_text, claims_table, evidence, headline

_COLOURS = {HOLDS: PALETTE[2], RULED_OUT: PALETTE[1]}
_OPEN = "#555555"
_PAIR: dict[str, Any] = {"marker": "o", "ls": "", "markersize": 3.5, "color": PALETTE[0], "alpha": 0.55}
_WORST: dict[str, Any] = _PAIR | {"markersize": 7.5, "markerfacecolor": "none", "alpha": 1}
_INTERVAL: dict[str, Any] = {"marker": "D", "markersize": 4.5, "lw": 2}
_CLAIMED: dict[str, Any] = {"color": "#e3f1ec", "lw": 8, "solid_capstyle": "butt"}
_ROWS_A_FIGURE = 16


def claims_section(study: Study) -> Iterator[Paragraph | Plot | ReportTable]:
    comparisons = [Comparison.from_json(saved) for saved in study.sweep.claims]
    if not comparisons:
        return
    for one in comparisons:
        yield Paragraph(
            headline(one), " ".join(evidence(one)), warning=one.verdict not in (HOLDS, RULED_OUT, UNRESOLVED)
        )
    caption = (
        "Each dot is the lead of the claim's first method with one fresh seed. The bar is the interval for the mean, "
        "and the claim holds once all of that lies in the shaded range."
    )
    for name, page in pages("claims", [one for one in comparisons if one.worst], _ROWS_A_FIGURE):
        yield Plot(name, caption, _figure(page))
    yield _table(comparisons)


def _figure(comparisons: Sequence[Comparison]) -> Figure:
    claims: dict[str, list[Comparison]] = {}
    for one in comparisons:
        claims.setdefault(claim_text(one), []).append(one)
    fig = Figure(figsize=(WIDTH, len(claims) * 4.6 * LINE + len(comparisons) * 2.8 * LINE))
    axes = fig.subplots(len(claims), squeeze=False, height_ratios=[len(rows) for rows in claims.values()])[:, 0]
    for ax, (title, rows) in zip(axes, claims.items(), strict=True):
        _draw(ax, rows)
        ax.set_title(fit(title, 80), loc="left")
    add_legend(
        fig,
        {
            "a seed": _PAIR,
            "the worst seed": _WORST,
            "mean and interval": _INTERVAL | {"color": _OPEN},
            "claimed": _CLAIMED,
        },
    )
    return fig


def _draw(ax: Axes, rows: Sequence[Comparison]) -> None:
    score, (kind, margin, _) = rows[0].score, rows[0].hypothesis
    for place, one in enumerate(rows):
        leads, colour = one.leads * score.scale, _COLOURS.get(one.verdict, _OPEN)
        heights = place - np.linspace(0.06, 0.34, len(leads))  # apart, so that equal leads all show
        ax.plot(leads, heights, **_PAIR)
        worst = [pair.seed for pair in one.pairs].index(one.worst[0]) if one.worst else 0
        ax.plot(leads[worst], heights[worst], **_WORST)
        if math.isfinite(one.difference):
            ends = np.array([one.low, one.difference, one.high]) * score.scale
            ax.plot(ends, [place + 0.2] * 3, color=colour, markevery=[1], **_INTERVAL)
        verdict = f"{one.verdict}, {one.seeds} seeds"
        ax.text(1.01, place, verdict, transform=ax.get_yaxis_transform(), va="center", color=colour)
    for end in (0, margin, -margin if kind == "matches" else 0):
        ax.axvline(end * score.scale, color="#222222" if end == 0 else "none", linewidth=0.7)
    left, right = ax.get_xlim()
    claimed = (margin * score.scale, right) if kind == "beats" else (-margin * score.scale, margin * score.scale)
    ax.axvspan(*claimed, color=_CLAIMED["color"], zorder=0)
    ax.set_yticks(range(len(rows)), [fit(_setting(one), 30) for one in rows])
    ax.set(
        xlim=(left, right), ylim=(len(rows) - 0.5, -0.6), xlabel=f"Lead in {score.name}{' (points)' * score.percent}"
    )
    ax.tick_params(left=False)
    ax.xaxis.set_major_locator(MaxNLocator(8, steps=[1, 2, 5, 10]))


def _table(comparisons: Sequence[Comparison]) -> ReportTable:
    body = []
    for one in comparisons:
        worst, needed = one.worst, f"about {one.seeds_needed:,} seeds would decide" if one.seeds_needed else ""
        note = "; ".join(filter(None, [needed, "made after the fact" * one.after_the_fact]))
        body.append(
            [
                TableCell(claim_text(one), _setting(one)),
                TableCell(one.verdict, note, strong=one.verdict in (HOLDS, RULED_OUT)),
                TableCell(with_interval(one.score, one.difference, one.low, one.high, signed=True)),
                TableCell(str(one.seeds)),
                TableCell(one.score.text(worst[1], signed=True), f"seed {worst[0]}") if worst else TableCell("–"),
                TableCell(f"{missed_rate(one.seeds):.0%}" if one.seeds else "–"),
                TableCell("{} and {}".format(*one.tries)),
            ]
        )
    header = ["Claim", "Verdict", "Lead", "Seeds", "Worst seed", "Could be missed", "Tries"]
    caption = (
        "The lead is positive where the claim's first method is the better. All the intervals hold together with 95% "
        "confidence, however many seeds are added, if the leads are roughly normal. A failure that strikes the share "
        "of seeds under “Could be missed” would spare all these seeds one time in twenty. Tries are the grid points "
        "that each of the two methods was tuned over."
    )
    return ReportTable("claims", "Claims", caption, header, body, 2, claims_table(comparisons))


def _setting(one: Comparison) -> str:
    return describe(list(one.setting), tuple(map(label_text, one.setting.values())))
