"""The megabytes that runs send to reach a target, in each direction."""

import math
from collections.abc import Iterator

import numpy as np

from fedjax_sim._scores import main_score
from fedjax_sim.analysis._report._canvas import Plot
from fedjax_sim.analysis._report._curves import curve_plots
from fedjax_sim.analysis._report._measures import Measure, across_table, amounts
from fedjax_sim.analysis._report._table import ReportTable
from fedjax_sim.analysis._study import Study
from fedjax_sim.analysis._targets import finished_history, shared_targets, stated_target
from fedjax_sim.analysis.run_metrics import cost_to_reach
from fedjax_sim.analysis.scores import TARGET, score_named

_COSTS = {"mb": "MB to target", "mb_up": "Of those, up", "mb_down": "Of those, down"}


def traffic_parts(study: Study) -> Iterator[ReportTable | Plot]:
    """Only for a study that compresses or names a target. For any other, the table of costs says it all."""
    records = [record for record in study.records if record]
    if any(record.config.get("compression") for record in records):
        yield from curve_plots(study, "mb_up")
    is_asked = study.target is not None or any(stated_target(record) is not None for record in records)
    if (is_asked or study.compresses) and (study.runs["status"] == "done").any():
        yield _target_table(study)


def _target_table(study: Study) -> ReportTable:
    score = score_named(main_score(study.runs))
    histories = [finished_history(record, score.column) for record in study.records]
    targets = shared_targets(study.runs, histories, [*study.settings, *(["seed"] * ("seed" in study.runs))], score)
    for at, record in enumerate(study.records):
        asked = (study.target, record and stated_target(record), targets[at])
        targets[at] = next(target for target in asked if target is not None)
    meaning = (
        f"The megabytes sent until an evaluated model's {score.name} first meets the target. Where neither --target "
        "nor evaluation.target sets one, it is 90% of the best score of any method in that setting and trial."
    )
    measures = [Measure(TARGET, f"Target {score.name}{score.unit}", meaning, targets, score.text)]
    for cost, title in _COSTS.items():
        spent = [
            cost_to_reach(history, target, score.column, cost=cost) if history and cost in history else math.nan
            for history, target in zip(histories, targets, strict=True)
        ]
        values = np.array(spent, float)
        measures.append(Measure(f"{cost}_to_target", title, "", values, amounts(values), "not reached"))
    return across_table(study, "mb_to_target", "Megabytes to a target", measures, [*study.settings, study.method])
