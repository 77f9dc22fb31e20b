"""How far the choices that the study leaves unsaid move FedAvg on Fashion-MNIST, where skew is highest."""

from pathlib import Path

import pandas as pd

from experiments.reproduction import records
from experiments.reproduction.page import Page, lines


def report(page: Page, folder: Path) -> None:
    runs = records.read(folder, ["label_images", "unstated"])
    if runs is None or "choice" not in runs.results:
        return
    runs = runs.where("dataset == 'fashion_mnist' and level == 0.9 and method == 'FedAvg'")
    # A run of the protocol itself stands for our choices, in place of its first ten rounds.
    chosen = runs.results.fillna({"choice": "ours"}).drop_duplicates(["choice", "seed"])
    chosen = chosen.sort_values(["choice", "seed"], key=lambda key: key != "ours" if key.name == "choice" else key)
    histories = runs.histories.drop(columns="choice").merge(chosen[["run", "choice"]], on="run")
    by_round = histories.pivot(index=["choice", "seed"], columns="round", values="accuracy")
    table = chosen.set_index(["choice", "seed"])[["hd"]].rename(columns=str.upper).round(3)
    for number in by_round.columns.intersection([5, 10, 20, 40]):
        table[f"round {number}"] = by_round[number].map("{:.2f}".format, na_action="ignore")
    page.table(
        "What the study leaves unsaid",
        "Test accuracy in percent of FedAvg on Fashion-MNIST at the highest level, with one choice changed at a time.",
        table,
    )
    histories["line"] = _names(histories)
    shown = {
        "Our choices, by seed": histories.query("choice == 'ours'"),
        "Other choices, with seed 0": histories.query("seed == 0 and round <= 10"),
        "Those that ran to the end": histories[histories.groupby("run")["round"].transform("max") > 10],
    }
    order = list(_names(chosen))
    with page.figure("unstated", "The same runs, round by round.", list(shown), share_y=True) as panels:
        for title, axes in panels.items():
            lines(axes, shown[title].query("round > 0"), "round", "accuracy", by="line", order=order)


def _names(runs: pd.DataFrame) -> pd.Series:
    return runs["choice"].mask(runs["choice"] == "ours", runs["seed"].map("ours, seed {}".format))
