import subprocess
import sys

import pandas as pd
import pytest

from fedjax_sim import InputError, analysis
from fedjax_sim._files import write_csv
from fedjax_sim.analysis.console import headline_table

RUNS = {
    "fedavg": {"curve": [0.5, 0.75, 0.8, 0.7]},
    "moon": {"curve": [0.6, 0.62, 0.6, 0.6]},
    "fedprox": {"curve": [0.99], "status": "diverged"},
    "scaffold": None,
    "centralised": {"curve": [0.7, 0.9, 1, 1]},
}


@pytest.fixture(scope="module")
def sweep(made_up, tmp_path_factory):
    folder = tmp_path_factory.mktemp("results") / "sweep"
    return made_up.sweep(folder, {"algorithm": list(RUNS), "seed": [0]}, lambda labels: RUNS[labels["algorithm"]])


def test_a_finished_run_has_its_metrics(sweep):
    fedavg = analysis.results(sweep).iloc[0]
    expected = {"accuracy": 0.7, "best_accuracy": 0.8, "best_round": 3, "rounds_run": 4, "mb": 8, "seconds": 2}
    expected |= {"auc": (0.625 + 0.775 + 0.75) / 3, "hd": 0.47, "client_worst": 0.63, "loss": 0.4}
    assert fedavg[list(expected)].to_dict() == pytest.approx(expected)


def test_other_runs_have_a_status_and_no_score(sweep):
    table = analysis.results(sweep).set_index("algorithm")
    assert table["status"].tolist() == ["done", "done", "diverged", "pending", "done"]
    assert table.loc[["fedprox", "scaffold"], ["accuracy", "best_accuracy", "auc", "client_mean"]].isna().all(axis=None)
    assert table.loc["fedprox", ["diverged_round", "error"]].tolist() == [2, "the loss is not finite"]


def test_the_shared_target_is_set_by_finished_federated_runs(sweep):
    table = analysis.results(sweep).set_index("algorithm").loc[["fedavg", "moon", "centralised"]]
    assert table["rounds_to_accuracy"].tolist() == [2, 1, 2]
    assert table["rounds_to_shared_accuracy"].tolist() == [2, pd.NA, 2]  # 0.9 × fedavg's 0.8


def test_statistics_work_on_the_file_as_pandas_reads_it(sweep, tmp_path):
    write_csv(tmp_path / "results.csv", analysis.results(sweep))
    for table in (analysis.results(sweep), pd.read_csv(tmp_path / "results.csv")):
        assert analysis.summarise(table, "algorithm", "rounds_to_shared_accuracy")["missing"].tolist() == [
            0,
            1,
            0,
            0,
            0,
        ]
        assert analysis.paired_differences(table)["verdict"].tolist() == ["no interval", "diverged", "unfinished"]


def test_results_need_no_heavy_library(sweep):
    code = "import sys, fedjax_sim as fs; fs.analysis.results(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code, sweep], capture_output=True, text=True, check=True).stdout
    assert "pandas" in loaded.split()
    assert not {"jax", "matplotlib", "scipy"} & set(loaded.split())


def test_a_bundle_named_like_a_metric_does_not_hide_it(made_up, tmp_path):
    folder = made_up.sweep(tmp_path / "s", {"hd": ["low", "high"]}, lambda labels: {"curve": [0.5]})
    assert analysis.results(folder)[["sweep.hd", "hd"]].iloc[0].tolist() == ["low", pytest.approx(0.47)]


def test_a_folder_that_is_neither_run_nor_sweep_is_refused(tmp_path):
    with pytest.raises(InputError, match="not a run folder"):
        analysis.results(tmp_path)


def tuned(made_up, folder, validation, score="accuracy"):
    """FedProx over the μ in `validation`, which gives two trials of each. Its test score is 0.5 + μ / 100."""

    def describe(labels):
        mu = labels.get("algorithm.mu")
        value = 0.5 if mu is None else validation[mu][labels["seed"]]
        run = {"curve": [0.5 + (mu or 0) / 100], "score": score}
        if isinstance(value, str):
            return None if value == "pending" else run | {"status": value, "history": {f"val_{score}": [1.0]}}
        return run | {"history": {f"val_{score}": [value]}}

    axes = {"algorithm": ["fedavg", "fedprox"], "seed": [0, 1]}
    return made_up.sweep(folder, axes, describe, grids={"fedprox": {"algorithm.mu": list(validation)}})


@pytest.mark.parametrize(
    ("validation", "cell"),
    [
        # The best test score is at μ = 10, and so is the best single trial.
        ({0: [0.5, 0.5], 1: [0.7, 0.7], 10: [0.9, 0.4]}, "51.00 ± 0.00 (mu=1)"),
        ({0: [0.5, 0.5], 1: [0.7, 0.7], 10: [0.9, "diverged"]}, "51.00 ± 0.00 (mu=1)"),
        ({1: [0.5, 0.5], 10: [0.8, 0.8], 0: [0.7, 0.7]}, "60.00 ± 0.00 (mu=10, at the grid's edge)"),
        # While the grid runs, points are compared on the seeds that all have: here the first, however easy the second.
        ({0: [0.5, 0.99], 1: [0.7, "pending"], 10: [0.6, "pending"]}, "51.00 (1 of 2 unfinished; mu=1, so far)"),
        ({0: [0.5, "pending"], 1: [0.7, "pending"], 10: ["pending"] * 2}, "51.00 (1 of 2 unfinished; mu=1, so far)"),
        ({1: ["diverged"] * 2, 10: [0.9, "diverged"]}, "60.00 (1 of 2 diverged; mu=10, no winner)"),
        ({1: ["pending"] * 2, 10: ["pending"] * 2}, "unfinished (2 of 2; mu=1, no winner yet)"),
    ],
)
def test_tuning_picks_by_mean_validation_score_and_reports_the_test_score(made_up, tmp_path, validation, cell):
    table = headline_table(tuned(made_up, tmp_path / "s", validation))
    assert table.to_numpy().tolist() == [["fedavg", "50.00 ± 0.00"], ["fedprox", cell]]


def test_tuning_a_regression_picks_the_least_error(made_up, tmp_path):
    table = analysis.results(tuned(made_up, tmp_path / "s", {0: [9, 9], 1: [7, 7], 10: [8, 8]}, "nmae"))
    assert table["chosen"].tolist() == [True, True] + [False, True, False] * 2
