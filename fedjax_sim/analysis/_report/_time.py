"""The section on simulated time, in which protocols are compared: a round of one is not a round of another."""

from collections.abc import Iterator

from fedjax_sim.analysis._report._canvas import Plot
from fedjax_sim.analysis._report._comparison import paired_table
from fedjax_sim.analysis._report._curves import curve_plots
from fedjax_sim.analysis._report._measures import Measure, across_table, amounts, budget_table, job_measures
from fedjax_sim.analysis._report._table import ReportTable
from fedjax_sim.analysis._report._timeline import timeline_plot
from fedjax_sim.analysis._study import Study, timed
from fedjax_sim.analysis._targets import has_clock, stated_target
from fedjax_sim.analysis.scores import TARGET, TIME, score_in


def time_section(study: Study) -> Iterator[ReportTable | Plot | None]:
    if not any(map(has_clock, study.records)):
        return
    clocked = timed(study)
    yield from curve_plots(clocked, "clock")
    if (clocked.runs["status"] == "done").any():
        yield _time_table(clocked)
        if study.metric.column != TIME:  # or it is among the results
            yield paired_table(clocked, "paired_time")
        yield budget_table(clocked, "clock", "simulated seconds")
    yield timeline_plot(clocked)


def _time_table(study: Study) -> ReportTable:
    score = score_in(study.runs)
    targets, times, totals = (study.runs[name].to_numpy(float) for name in (TARGET, TIME, "clock"))
    meaning = f"Time to target is the simulated time of the first evaluated model whose {score.name} meets the target."
    if study.target is None and any(record and stated_target(record) is None for record in study.records):
        best = "the best score of any method in that setting and trial" if study.reference else "the run's best score"
        meaning += f" Where evaluation.target is not set, the target is 90% of {best}."
    measures = [
        Measure(TARGET, f"Target {score.name}{score.unit}", "", targets, score.text),
        Measure(TIME, "Time to target (s)", meaning, times, amounts(times), "not reached"),
        Measure("clock", "Total time (s)", "", totals, amounts(totals)),
        *job_measures(study),
    ]
    return across_table(study, TIME, "Simulated time", measures, [*study.settings, study.method])
