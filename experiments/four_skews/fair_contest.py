"""MOON's lead, taken apart into what its rounds, its head and its loss each give."""

import pandas as pd

from experiments.reproduction import records
from experiments.reproduction.page import PAIRED, Page, lines

# An arm is a method, a network and a number of rounds. Each contest is its first arm minus its second.
CONTESTS = {
    "MOON as the study runs it": (("MOON", "head", 25), ("FedAvg", "plain", 10)),
    "the extra rounds alone": (("FedAvg", "plain", 25), ("FedAvg", "plain", 10)),
    "the head alone": (("FedAvg", "head", 25), ("FedAvg", "plain", 25)),
    "MOON's loss alone, with the head": (("MOON", "head", 25), ("FedAvg", "head", 25)),
    "MOON's loss alone, without it": (("MOON", "plain", 25), ("FedAvg", "plain", 25)),
    "FedProx's term alone": (("FedProx", "plain", 25), ("FedAvg", "plain", 25)),
}


def report(page: Page, runs: records.Runs) -> None:
    histories = runs.histories.assign(status="done")
    arms = histories.groupby(["method", "network", "round"])
    pairs = [
        arms.get_group(arm).assign(contest=contest, side=side)
        for contest, both in CONTESTS.items()
        if all(arm in arms.groups for arm in both)
        for side, arm in zip(("first", "second"), both, strict=True)
    ]
    page.text("## Beyond the study: a fair contest")
    if pairs:
        table = records.paired(pd.concat(pairs), ["contest", "level"], key="side", reference="second")
        table = table.droplevel("side").unstack().reindex(CONTESTS).add_prefix("HD ")
        page.table("Points of accuracy gained on Covtype", PAIRED, table)
    panels = {f"HD {level:g}, {network}": runs for (level, network), runs in histories.groupby(["level", "network"])}
    with page.figure("fair_contest", "Means over seeds, and their range.", list(panels), 2, share_y=True) as grid:
        for title, axes in grid.items():
            lines(axes, panels[title].query("round > 0").sort_values("method"), "round", "accuracy")
