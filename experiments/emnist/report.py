"""The study's figures, and the tables that decide its claims. It prints no numbers to set beside them."""

from pathlib import Path

import pandas as pd

import fedjax_sim as fs
from experiments.reproduction import records
from experiments.reproduction.page import PAIRED, Page, colour, lines

SPLITS = ["IID", "non-IID"]
MEASURES = {"accuracy": "final accuracy (%)", "auc": "AUC (%)", "fluctuation": "fluctuation (points)"}
MEASURES |= {"late_fluctuation": "fluctuation after round 30"}  # the early climb counts as fluctuation too


def report(folder: Path) -> None:
    page = Page(folder, "FedAvg and FedProx on EMNIST: results", "emnist")
    for sweep, heading in {"protocol": "The whole test set", "subset": "A test set of 4,230 images"}.items():
        if runs := records.read(folder, [sweep]):
            page.text(f"## {heading}")
            _tables(page, runs)
            _figures(page, runs, sweep)
    page.save()


def _tables(page: Page, runs: records.Runs) -> None:
    late = runs.measure(lambda history: fs.analysis.fluctuation(history.query("round > 30")))
    results, cell = runs.results.assign(late_fluctuation=late).sort_values(["split", "method"]), ["split", "method"]
    measures = MEASURES | {"rounds_to_accuracy": "rounds to 90 % of its best", "mb": "MB", "seconds": "seconds"}
    measures |= {"hd": "achieved HD"}
    page.table(
        "The four cells",
        f"{records.over_seeds(results)}. Fluctuation is the sd of the change in accuracy a round.",
        pd.DataFrame({name: records.spread(results, cell, metric) for metric, name in measures.items()}),
    )
    differences = {name: records.paired(results, ["split"], metric) for metric, name in MEASURES.items()}
    differences["seconds"] = records.paired(results, ["split"], "seconds")
    page.table("FedProx minus FedAvg", f"{PAIRED} Each column is a table in this sense.", pd.DataFrame(differences))
    by_split = {name: records.paired(results, ["method"], metric, "split", "IID") for metric, name in MEASURES.items()}
    page.table("Non-IID minus IID", "As above.", pd.DataFrame(by_split))

    skewed, budgets = runs.where("split == 'non-IID'"), {}
    for cost in "mb", "seconds":
        total = skewed.results.query("method == 'FedAvg'")[cost].mean()
        for share in 25, 50, 75, 100:
            limit = {cost: total * share / 100 * (1 + 1e-5)}  # histories keep six digits
            within = skewed.measure(lambda history, limit=limit: fs.analysis.score_within_budget(history, **limit))
            scored = skewed.results.assign(accuracy=within).sort_values("method")
            budgets[cost, f"{share} %"] = {
                **records.spread(scored, ["method"]),
                "difference": records.paired(scored, []).iloc[0],
            }
    page.table(
        "Non-IID accuracy within a budget",
        "A budget is a share of FedAvg's mean total.",
        pd.DataFrame(budgets).T.rename_axis(["cost", "budget"]),
    )


def _figures(page: Page, runs: records.Runs, sweep: str) -> None:
    histories, band = runs.histories.sort_values("method"), "Lines are means over seeds, and bands their range."
    for name, x, y, caption in [
        ("accuracy", "round", "accuracy", "The study's Fig. 2."),
        ("communication", "mb", "accuracy", "Its Fig. 4, with every round."),
        ("time", "seconds", "accuracy", "Its Fig. 5."),
        ("loss", "round", "loss", "Test loss."),
        ("train_loss", "round", "train_loss", "The clients' mean training loss."),
    ]:
        with page.figure(f"{sweep}_{name}", f"{caption} {band}", SPLITS, share_y=True) as panels:
            for split, axes in panels.items():
                lines(axes, histories[histories["split"] == split], x, y, along="round")
    with page.figure(f"{sweep}_final", "Its Fig. 3. A line joins the runs of one seed.", SPLITS) as panels:
        for split, axes in panels.items():
            final = runs.results[runs.results["split"] == split].pivot(
                index="seed", columns="method", values="accuracy"
            )
            axes.plot(final.columns, final.T, color="0.7", linewidth=0.8, zorder=1)
            for method, accuracies in final.items():
                axes.scatter([method] * len(final), accuracies, color=colour(method))
            axes.set(ylabel="final test accuracy (%)", xmargin=0.4)
