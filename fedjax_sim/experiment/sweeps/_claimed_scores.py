"""The score that a claim is about, and the checks that it can be judged by it."""

from fedjax_sim._errors import InputError, unknown
from fedjax_sim.analysis.scores import TIME, Score, claimable
from fedjax_sim.analysis.tabulating import final_column
from fedjax_sim.experiment._config import as_plain
from fedjax_sim.experiment._resuming import Findings
from fedjax_sim.experiment.sweeps._claims import Match
from fedjax_sim.experiment.sweeps.grid import ResolvedCell
from fedjax_sim.runs.conditions import Swept, conditions_of, unlike


def claimed_score(match: Match, sides: list[tuple[ResolvedCell, Findings]], axis: str, swept: Swept) -> Score | None:
    """From a cell of each side, before any has run. None if one cannot be set up, so that its run will fail."""
    if not all("rows" in findings for _, findings in sides):
        return None
    one, other = (
        conditions_of(as_plain(cell.config), found["checksums"], found["rows"], swept) for cell, found in sides
    )
    if condition := unlike(one, other, axis):
        raise InputError(
            f"{match.name}: its two methods differ in their {condition}, so no contest between them is fair"
        )
    for cell, findings in sides:
        own = {final_column(name): way for name, way in findings["scoring"]["directions"].items()}
        scores, metric = claimable(findings["scoring"]["main"], own), match.metric or findings["scoring"]["main"]
        if metric not in scores:
            raise unknown(f"{match.name}.metric", metric, scores)
        if scores[metric].higher_is_better is None:
            raise InputError(
                f"{match.name}.metric: set higher_is_better on {metric}'s function, to say which way is better"
            )
        if metric in (TIME, "clock") and not cell.config.devices:
            raise InputError(f"{match.name}.metric: {metric} is in simulated time, which needs a devices section")
        if metric == TIME and cell.config.evaluation.target is None:
            raise InputError(
                f"{match.name}.metric: {TIME} needs a target that is fixed beforehand: set evaluation.target"
            )
    score = scores[metric]
    if score.scale == 100 and match.margin >= 1:
        raise InputError(f"{match.name}: {metric} runs from 0 to 1, as in 0.01 for one point (got {match.margin:g})")
    return score
