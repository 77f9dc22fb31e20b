"""The study's figures, and the tables that decide its claims. It prints no numbers to set beside them."""

from pathlib import Path

import pandas as pd

import fedjax_sim as fs
from experiments.reproduction import records
from experiments.reproduction.page import PAIRED, Page, class_counts, lines

CELL = ["split", "method"]
TARGETS = {"IID": 98, "non-IID": 95}  # percent


def report(folder: Path) -> None:
    page = Page(folder, "FedAvg, FedProx and MOON on MNIST: results", "lenet_mnist")
    if runs := records.read(folder, ["protocol"]):
        _tables(page, runs)
        _figures(page, runs)
    page.save()


def _tables(page: Page, runs: records.Runs) -> None:
    def to_target(cost: str) -> pd.Series:
        return runs.measure(lambda run: fs.analysis.cost_to_reach(run, TARGETS[run["split"].iloc[0]], cost=cost))

    measures = {
        "final accuracy (%)": runs.results["accuracy"],
        "mean of the last 10 rounds (%)": runs.measure(lambda history: history["accuracy"].tail(10).mean()),
        "at round 5 (%)": runs.measure(lambda history: history.set_index("round")["accuracy"][5]),
        "AUC (%)": runs.results["auc"],
        "fluctuation (points)": runs.results["fluctuation"],
        "rounds to the target": to_target("round"),
        "MB to the target": to_target("mb"),
        "achieved HD": runs.results["hd"],
    }
    results = runs.results.assign(**measures).sort_values(CELL)
    page.table(
        "The six cells",
        f"{records.over_seeds(results)}. The target is {TARGETS['IID']} % on the IID split and "
        f"{TARGETS['non-IID']} % on the other. Fluctuation is the sd of the change in accuracy a round.",
        pd.DataFrame({name: records.spread(results, CELL, name) for name in measures}),
    )
    compared = [name for name in measures if name.split()[0] in ("final", "mean", "AUC", "fluctuation")]
    page.table(
        "Minus FedAvg",
        f"{PAIRED} Each column is a table in this sense." if results["seed"].nunique() > 1 else "",
        pd.DataFrame({name: records.paired(results, ["split"], name) for name in compared}),
    )


def _figures(page: Page, runs: records.Runs) -> None:
    splits, histories = sorted(runs.results["split"].unique()), runs.histories.query("round > 0").sort_values("method")
    caption = "The study's Figs 1 and 2, on the test set. Lines are means over seeds, and bands their range."
    with page.figure("accuracy", caption, splits) as panels:
        for split, axes in panels.items():
            lines(axes, histories[histories["split"] == split], "round", "accuracy")
    with page.figure("classes", "Its Fig. 3, for the first seed.", splits) as panels:
        for split, axes in panels.items():
            clients = runs.clients[runs.clients["split"] == split].sort_values(["seed", "client"])
            class_counts(axes, clients[clients["run"] == clients["run"].iloc[0]])
