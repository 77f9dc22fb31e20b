"""Methods, defences, attacks and test sets through run folders."""

import numpy as np
import pandas as pd
import pytest

import fedjax_sim as fs

PLUGINS = """
    import numpy as np

    def mirrored(data, *, rows=50):
        return data.x_test[:rows, :, ::-1], data.y_test[:rows]

    def adaptive(updates, malicious, key, defence, log, *, round=None):
        assert round is None
        log(moved=float(np.abs(defence(updates)["params"]["output"]["bias"]).sum()))
        return updates

    def lost(updates, weights, modle): ...
"""


def test_a_defended_run_under_a_backdoor_resumes_to_the_same_history(config, write_config, tmp_path):
    config |= {
        "algorithm": "scaffold",
        "preaggregator": [{"name": "clip", "radius": 5}, {"name": "arc", "f": 1}],
        "aggregator": "foolsgold",
        "attack": {"name": "backdoor", "boost": 2, "stop": 2},
        "holdout": {"server": 20},
        "evaluation": {"diagnostics": True, "test_sets": [{"label": "mirrored", "name": "mine:mirrored", "rows": 30}]},
    }
    path = write_config(config, mine=PLUGINS)
    whole = fs.run(path, tmp_path / "whole")
    fs.run(path, tmp_path / "parts", {"rounds": 2})
    resumed = fs.run(path, tmp_path / "parts")
    pd.testing.assert_frame_equal(*(run.history.drop(columns="seconds") for run in (whole, resumed)))
    wanted = ["attack_success", "mirrored_accuracy", "client_drift", "rejected_attackers", "rejected_honest"]
    assert whole.history.loc[1:, wanted].notna().all(axis=None)
    assert whole.history["rejected_attackers"][2:].nunique() == 1
    assert set(whole.summary["durability"]) == {"rounds", "at_least"}
    assert whole.clients["size"].sum() == 1437 - 20
    with pytest.raises(fs.InputError, match=r"preaggregator.1.f was 1 and is now 2"):
        fs.run(path, tmp_path / "whole", {"preaggregator.1.f": 2})


@pytest.mark.parametrize("algorithm", ["fedbabu", "fedproto"])
def test_a_saved_run_gives_each_client_the_model_that_it_was_scored_with(config, tmp_path, algorithm):
    config |= {"algorithm": algorithm, "model": {"name": "dnn", "hidden": [8]}, "rounds": 1}
    run, data = fs.run(config, tmp_path), fs.data.load("digits")
    assert np.mean(run.predict(data.x_test, client=2) == data.y_test) == pytest.approx(
        run.clients["global_accuracy"][2]
    )


def test_a_plug_in_asks_by_name_and_is_shown_what_is_on_offer(config, write_config, tmp_path):
    path = write_config(config | {"rounds": 1}, mine=PLUGINS)
    assert fs.run(path, tmp_path / "attacked", {"attack": "mine:adaptive"}).history["moved"][1] > 0
    with pytest.raises(fs.InputError, match=r"aggregator.modle is required.*on offer: ids.*did you mean 'model'"):
        fs.run(path, tmp_path / "lost", {"aggregator": "mine:lost"})


@pytest.mark.parametrize("labels", [["no", "yes"], [3, 7], [False, True], [0.5, 2.5]])
def test_a_second_table_is_prepared_as_the_first_was(config, write_config, tmp_path, labels):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"dose": rng.normal(50, 9, 80), "ward": rng.choice(["a", "b"], 80)})
    table["ill"] = np.array(labels)[(table["dose"] > 50).astype(int)]
    table[:60].to_csv(tmp_path / "train.csv", index=False)
    table[60:].to_csv(tmp_path / "test.csv", index=False)
    unlabelled = table[:1].assign(ill=None)
    pd.concat([unlabelled, table[60:].astype({"ill": object})]).iloc[:, ::-1].to_csv(
        tmp_path / "other.csv", index=False
    )
    task = "regression" if labels[0] == 0.5 else "classification"
    config |= {
        "data": {"name": "table", "path": "train.csv", "test_path": "test.csv", "target": "ill", "task": task},
        "partition": {"name": "iid", "clients": 2},
        "evaluation": {"test_sets": [{"label": "other", "path": "other.csv"}]},
    }
    history, score = fs.run(write_config(config), tmp_path / "out").history, "nmae" if labels[0] == 0.5 else "accuracy"
    np.testing.assert_allclose(history[[f"other_{score}", "other_loss"]], history[[score, "loss"]], rtol=1e-5)


def test_a_run_that_was_saved_with_a_trim_of_a_tenth_keeps_it(config, tmp_path):
    config |= {"aggregator": {"name": "trimmed_mean", "trim": 0.1}, "rounds": 1}
    assert "aggregator.trim" not in fs.run(config, tmp_path).summary["settings"]  # as when that was the default
    with pytest.raises(fs.InputError, match=r"aggregator.trim was 0.1 and is now 0.2"):
        fs.run(config, tmp_path, {"aggregator": "trimmed_mean"})
