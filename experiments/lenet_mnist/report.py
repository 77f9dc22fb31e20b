"""The study's figures, and the tables that decide its claims. It prints no numbers to set beside them."""

from pathlib import Path

import pandas as pd

import fedjax_sim as fs
from experiments.reproduction import records
from experiments.reproduction.page import PAIRED, Page, class_counts, lines

CELL = ["split", "method"]


def report(folder: Path) -> None:
    page = Page(folder, "FedAvg, FedProx and MOON on MNIST: results", "lenet_mnist")
    if runs := records.read(folder, ["protocol"]):
        _tables(page, runs)
        _figures(page, runs)
        if control := records.read(folder, ["no_batch_norm"]):
            _without_batch_norm(page, runs, control)
    page.save()


def _scores(runs: records.Runs) -> dict[str, pd.Series]:
    return {
        "final accuracy (%)": runs.results["accuracy"],
        "mean of the last 10 rounds (%)": runs.measure(lambda history: history["accuracy"].tail(10).mean()),
        "AUC (%)": runs.results["auc"],
        "fluctuation (points)": runs.results["fluctuation"],
    }


def _tables(page: Page, runs: records.Runs) -> None:
    def to_reach(percent: int, cost: str) -> pd.Series:
        return runs.measure(lambda history: fs.analysis.cost_to_reach(history, percent, cost=cost))

    compared = _scores(runs)
    costs = {
        "rounds to 98 %": to_reach(98, "round"),
        "rounds to 95 %": to_reach(95, "round"),
        "MB to 95 %": to_reach(95, "mb"),
    }
    measures = {
        **compared,
        "at round 5 (%)": runs.measure(lambda history: history.set_index("round")["accuracy"][5]),
        **costs,
        "achieved HD": runs.results["hd"],
    }
    results = runs.results.assign(**measures).sort_values(CELL)
    page.table(
        "The six cells",
        f"{records.over_seeds(results)}. Fluctuation is the sd of the change in accuracy a round.",
        pd.DataFrame({name: records.spread(results, CELL, name, 1 if name in costs else 2) for name in measures}),
    )
    page.table(
        "Minus FedAvg",
        f"{PAIRED} Here they hold together column by column." if results["seed"].nunique() > 1 else "",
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


def _without_batch_norm(page: Page, runs: records.Runs, control: records.Runs) -> None:
    same = runs.where("split == 'non-IID' and seed == 0 and method != 'FedProx'")
    networks = {"with batch norm": same, "without batch norm": control}
    tables = {name: pd.DataFrame(_scores(part)).set_index(part.results["method"]) for name, part in networks.items()}
    page.table(
        "MOON with and without batch norm",
        "Not in the study. The non-IID split, and the first seed.",
        pd.concat(tables, names=["network"]).sort_index().map("{:.2f}".format),
    )
    with page.figure("batch_norm", "", list(networks), share_y=True) as panels:
        for name, axes in panels.items():
            lines(axes, networks[str(name)].histories.query("round > 0").sort_values("method"), "round", "accuracy")
