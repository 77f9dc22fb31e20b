"""The section on privacy: the score against ε, each run's guarantee, and what the audit found."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from fedjax_sim.analysis._report._canvas import Plot, add_legend, label_axes, looks_of, panels
from fedjax_sim.analysis._report._curves import curve_plots
from fedjax_sim.analysis._report._measures import Measure, across_table
from fedjax_sim.analysis._report._table import Paragraph, ReportTable, TableCell, describe
from fedjax_sim.analysis._study import Study
from fedjax_sim.analysis.scores import number
from fedjax_sim.privacy.guarantee import statement_of
from fedjax_sim.runs.records import RunRecord

_NO_PRIVACY = "no privacy"


def privacy_section(study: Study) -> Iterator[ReportTable | Plot | Paragraph | None]:
    if not (stated := [guarantee for record in study.records if (guarantee := _guarantee(record))]):
        return
    if len(statements := {guarantee["statement"] for guarantee in stated}) == 1:
        yield Paragraph("Guarantee.", statements.pop(), warning=not stated[0]["accounted"])
    if (study.runs["status"] == "done").any():
        yield _trade_off(study)
        yield _table(study)
    yield from curve_plots(study, "epsilon")
    outside = dict.fromkeys(words for guarantee in stated for words in guarantee["not_covered"])
    yield Paragraph("Not covered:", f"{'; '.join(outside)}.")
    if voided := dict.fromkeys(words for guarantee in stated for words in guarantee["voided_by"]):
        yield Paragraph("Some runs have no guarantee:", f"{'; '.join(voided)}.", warning=True)


def _guarantee(record: RunRecord | None) -> dict[str, Any]:
    """The summary's is for the whole run. That of an earlier round is in the history."""
    guarantee = (record and record.summary.get("privacy")) or {}
    if not (guarantee and record and record.is_earlier):
        return guarantee
    last = {name: float(values[-1]) for name, values in record.numbers.items()}
    guarantee = guarantee | {name: last[name] for name in ("epsilon", "simulated_epsilon") if name in last}
    guarantee["audit"] = {name: last.get(f"audit_{name}") for name in ("estimate", "lower_bound")}
    guarantee["rounds"] = int(last["round"])
    return guarantee | {"statement": statement_of(guarantee)}


def _epsilon(record: RunRecord | None) -> float:
    """Infinite without noise, which JSON holds as null, and without privacy. NaN where none is claimed yet."""
    guarantee = _guarantee(record)
    if not guarantee.get("accounted", record and not record.config.get("privacy")):
        return math.nan
    return math.inf if guarantee.get("epsilon") is None else guarantee["epsilon"]


def _table(study: Study) -> ReportTable:
    def measure(name: str, title: str, meaning: str, form: str, read: Callable[[dict[str, Any]], Any]) -> Measure:
        values = np.array([read(_guarantee(record)) for record in study.records], float)
        return Measure(name, title, meaning, values, functools.partial(number, form=form), "none")

    def of_audit(name: str) -> Callable[[dict[str, Any]], Any]:
        return lambda guarantee: (guarantee.get("audit") or {}).get(name)

    audited = "The audit measures one observer of the final model, and is no guarantee. It should lie below ε."
    epsilons, three_places = np.array([*map(_epsilon, study.records)]), functools.partial(number, form=".3f")
    measures = [
        Measure("epsilon", "ε", "ε is for one run; where clients differ, the largest.", epsilons, three_places),
        measure("delta", "δ", "", ".2g", lambda g: g.get("delta")),
        measure("noise_multiplier", "Noise multiplier", "", ".3f", lambda g: g.get("noise_multiplier")),
        measure("simulated_epsilon", "ε of the simulated cohort", "", ".3f", lambda g: g.get("simulated_epsilon")),
        measure("audit_estimate", "Audit's estimate", audited, ".2f", of_audit("estimate")),
        measure("audit_lower_bound", "Audit's lower bound", "", ".2f", of_audit("lower_bound")),
    ]
    score = Measure("score", study.metric.label, "", study.runs[study.metric.column].to_numpy(float), study.metric.text)
    shown = [score, *(one for one in measures if not np.isnan(one.values).all())]
    keys = [*study.settings, study.method]
    table = across_table(study, "privacy", "Privacy", shown, keys)
    for row, runs in zip(table.body, study.groups(keys).values(), strict=True):
        for column, one in enumerate(shown[1:], len(keys) + 1):
            if len(values := np.unique(one.values[runs])) == 1:  # as an accountant's figures are, in every trial
                row[column] = TableCell("∞" if np.isinf(values[0]) else one.text(values[0]))
    return table


def _trade_off(study: Study) -> Plot | None:
    """A line joins the runs that differ in nothing but how much privacy they have."""
    keys = [study.method, *study.settings]
    others = [key for key in keys if len(study.labels[key]) > 1 and not _sets_privacy(study, key)]
    runs = pd.DataFrame(
        {
            "setting": [describe(others, tuple(labels)) for labels in study.runs[others].to_numpy()],
            "kind": [_guarantee(record).get("name", _NO_PRIVACY) for record in study.records],
            "cell": study.runs.groupby(keys, sort=False).ngroup(),
            "epsilon": [*map(_epsilon, study.records)],
            "score": study.runs[study.metric.column] * study.metric.scale,
        }
    )[study.runs["status"] == "done"].dropna()
    if len(runs["cell"].unique()) < 2 or not np.isfinite(runs["epsilon"]).any():
        return None
    runs["line"] = [", ".join(filter(None, names)) for names in runs[["setting", "kind"]].to_numpy()]
    (fig, (ax,)), looks, legend = panels([""]), looks_of(list(runs["line"].unique())), {}
    for line, own in runs.groupby("line", sort=False):
        points = own.groupby("cell").agg(x=("epsilon", "mean"), y=("score", "mean"), sd=("score", "std"))
        finite, look = points[np.isfinite(points["x"])].sort_values("x"), looks[str(line)]
        if len(finite):
            ax.errorbar(finite["x"], finite["y"], finite["sd"].fillna(0), capsize=2, **look)
            legend[str(line)] = look
        for level in points["y"].drop(finite.index):
            name = str(line) if own["kind"].iloc[0] == _NO_PRIVACY else f"{line}, without noise"
            legend[name] = {"color": look["color"], "ls": "--", "lw": 1}
            ax.axhline(level, **legend[name])
    ax.set_xscale("log")
    low, high = ax.get_xlim()
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,)))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    ax.xaxis.set_minor_formatter(NullFormatter())
    ax.grid()
    label_axes(fig, [ax], "ε", study.metric.label)
    add_legend(fig, legend)
    caption = f"{study.metric.label} against the ε of the whole run. A dashed line is a run whose ε is infinite."
    return Plot("privacy", caption + " Bars are one standard deviation over trials." * ("seed" in study.runs), fig)


def _sets_privacy(study: Study, key: str) -> bool:
    """Whether two runs that differ only in this key ask for different amounts of privacy.

    Another clipping norm, or another kind of noise, is another method, and gets a line of its own.
    """

    def amount(record: RunRecord) -> tuple[Any, Any]:
        privacy = record.config.get("privacy") or {}
        return privacy.get("epsilon"), privacy.get("noise_multiplier")

    return study.changes(key, amount)
