import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedjax_sim as fs
from fedjax_sim import InputError, analysis
from fedjax_sim.analysis._report._clients import sites_section
from fedjax_sim.analysis._study import lay_out

AXES = {"algorithm": ["fedavg", "centralised", "local"], "seed": [0, 1, 2]}
SCORES = {
    "local": {"Oslo": [0.50, 0.60, 0.70], "007": [0.90, 0.91, 0.92]},
    "fedavg": {"Oslo": [0.70, 0.81, 0.92], "007": [0.85, 0.95, 0.90]},
    "centralised": {"Oslo": [0.95, 0.95, 0.96], "007": [0.95, 0.95, 0.96]},
}


def describe(labels):
    # The sites change places from seed to seed: only their names identify them.
    names = ["Oslo", "007"][:: -1 if labels["seed"] == 1 else 1]
    scores = [SCORES[labels["algorithm"]][name][labels["seed"]] for name in names]
    clients = {"accuracy": scores, "finetuned_accuracy": [score + 0.01 for score in scores], "test_size": 20}
    return {"curve": [0.5], "names": names, "clients": clients}


def test_each_site_is_compared_with_itself_alone(made_up, tmp_path):
    table = analysis.compare_sites(made_up.sweep(tmp_path / "s", AXES, describe)).set_index(["site", "arm"])
    assert table.loc["Oslo"].index.tolist() == ["alone", "fedavg", "fedavg, fine-tuned", "pooled"]
    assert table.loc["Oslo"]["mean"].tolist() == pytest.approx([0.6, 0.81, 0.82, 2.86 / 3])

    def t(p):
        """Student's quantile has a closed form for two degrees of freedom."""
        return (2 * p - 1) / math.sqrt(2 * p * (1 - p))

    assert table.loc[("Oslo", "alone"), "high"] == pytest.approx(0.6 + t(0.975) * 0.1 / math.sqrt(3))
    assert table.loc[("Oslo", "fedavg"), "high"] == 1  # and not 0.81 + 4.30 × 0.11 / √3 = 1.08
    # The gains are 0.20, 0.21 and 0.22, and two sites with three arms make six comparisons.
    assert table.loc[("Oslo", "fedavg"), "difference_low"] == pytest.approx(
        0.21 - t(1 - 0.025 / 6) * 0.01 / math.sqrt(3)
    )
    assert table.xs("fedavg", level="arm")["verdict"].to_dict() == {"Oslo": "better", "007": "unresolved"}


def test_each_site_gets_every_score_beside_that_of_a_constant_answer(write_config, tmp_path):
    from sklearn import metrics

    rng = np.random.default_rng(0)
    x, site = rng.normal(size=600), rng.choice(["a", "b"], 600)
    ill = x + rng.normal(size=600) > np.where(site == "a", 2, -1)
    table = pd.DataFrame({"x": x, "site": site, "y": np.where(ill, "ill", "well")})
    table.to_csv(tmp_path / "t.csv", index=False)
    source = """
        def recall(outputs, labels): return (outputs.argmax(1) == 0)[labels == 0].mean()
        recall.higher_is_better = True
    """
    config = {
        "data": {"name": "table", "path": "t.csv", "target": "y"},
        "partition": {"name": "natural", "column": "site"},
        "model": "linear",
        "client": {"optimizer": {"name": "sgd", "learning_rate": 1}},
        "evaluation": {"metrics": ["mine:recall"], "positive_class": "ill"},
        "rounds": 2,
        "sweep": {"algorithm": ["local", "fedavg"]},
    }
    path, out = write_config(config, mine=source), tmp_path / "out"
    run = fs.load_run(out / "runs" / fs.sweep(path, out, workers=1)["run"][1])
    with np.load(run.path / "partition.npz") as saved:
        tested = table.iloc[saved["test_row"]]
    for own, (name, rows) in zip(run.clients.to_dict("records"), tested.groupby("site"), strict=True):
        actual, odds = rows["y"] == "ill", -np.diff(run.outputs(rows))[:, 0]
        expected = {
            "test_size": len(rows),
            "test_positives": actual.sum(),
            "auprc": metrics.average_precision_score(actual, odds),
            "recall": metrics.recall_score(actual, odds > 0),
            "constant_accuracy": (actual == (name == "b")).mean(),  # most are ill at b, and few at a
            "constant_recall": int(name == "b"),
            "constant_auprc": actual.mean(),
            "constant_auroc": 0.5,
        }
        assert {key: own[key] for key in expected} == pytest.approx(expected)
    federated = analysis.compare_sites(out, "recall").query("arm == 'fedavg'")
    columns = ["recall", "constant_recall", "test_positives"]
    assert federated[["mean", "constant", "test_positives"]].values.tolist() == run.clients[columns].values.tolist()
    every = next(part for part in sites_section(lay_out(out)) if part.name == "site_scores")
    assert {"accuracy", "auroc", "recall"} < set(every.data["metric"])
    assert every.header[2:5] == ["Test rows", "Positives", "Always its commonest label"]


def test_the_ready_config_gives_the_table_from_real_runs(tmp_path):
    config = Path(__file__).parents[2] / "configs/worth_federating.yaml"
    results = fs.sweep(config, tmp_path, {"rounds": 2, "sweep.seed": [0, 1]}, workers=1, drop_checkpoints=True)
    table = analysis.compare_sites(tmp_path)
    assert table["arm"].tolist() == ["alone", "fedavg", "fedavg, fine-tuned", "pooled"] * 5
    assert (table["trials"] == 2).all()
    assert analysis.compare_sites(tmp_path, "macro_f1")["trials"].tolist() == [2] * 20
    federated = table[table["arm"] == "fedavg"]
    assert federated["mean"].mean() == pytest.approx(results.query("algorithm == 'fedavg'")["client_mean"].mean())


def test_a_diverged_run_is_counted_at_every_site(made_up, tmp_path):
    def with_divergence(labels):
        return describe(labels) | ({"status": "diverged"} if labels == {"algorithm": "fedavg", "seed": 2} else {})

    table = analysis.compare_sites(made_up.sweep(tmp_path / "s", AXES, with_divergence))
    federated = table[table["arm"].str.startswith("fedavg")]
    assert federated[["trials", "diverged", "verdict"]].to_numpy().tolist() == [[2, 1, "diverged"]] * 4


@pytest.mark.parametrize(
    ("axes", "runs"), [(AXES | {"algorithm": ["fedavg", "centralised"]}, describe), (AXES, lambda _: {"curve": [0.5]})]
)
def test_it_needs_local_training_and_held_out_rows(made_up, tmp_path, axes, runs):
    with pytest.raises(InputError, match=r"needs finished runs of the algorithm `local`.*hold-out"):
        analysis.compare_sites(made_up.sweep(tmp_path / "s", axes, runs))
