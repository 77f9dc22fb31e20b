"""What a run gives as its result: which model, which score, and whether it counts at all."""

import numpy as np
import optax
import pytest

import fedjax_sim as fs

SGD = optax.sgd(0.05)


@pytest.fixture
def coin_tosses(tmp_path):
    """Few rows of many features with random labels, which a model can only learn by heart."""
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(160, 40)).astype(np.float32), rng.integers(0, 2, 160)
    np.savez(tmp_path / "coins.npz", x_train=x[:100], y_train=y[:100], x_test=x[100:], y_test=y[100:])
    data = {"name": "npz", "path": tmp_path / "coins.npz"}
    return {"data": data, "partition": {"name": "iid", "clients": 2}, "model": "linear", "rounds": 2}


def test_a_target_of_negative_mean_is_scored_and_stopped_by_its_mae():
    x = np.random.default_rng(0).normal(size=(300, 3))
    y = x @ [1.0, 2, 3] - 50
    data = fs.data.from_arrays(x[:200], y[:200], x[200:], y[200:], task="regression")
    clients = fs.partition.hold_out(fs.partition.iid(data, 2), validation=0.2, test=0.2)
    result = fs.simulate(clients, fs.models.Linear(1), rounds=12, optimizer=SGD, patience=2)
    history = result.history
    assert len(history) == 13 and history["nmae"].isna().all()
    assert fs.analysis.final_score(history) == fs.analysis.best_score(history) == history["mae"][12] < history["mae"][3]
    assert result.fairness["worst"] == result.clients["mae"].max()


@pytest.mark.parametrize(("algorithm", "every"), [("fedavg", 1), ("local", 2)])
def test_early_stopping_keeps_the_best_model_and_a_resumed_run_the_same(coin_tosses, tmp_path, flat, algorithm, every):
    config = coin_tosses | {
        "algorithm": algorithm,
        "holdout": {"validation": 0.3, "per_client": True},
        "client": {"optimizer": {"name": "sgd", "learning_rate": 1}},
        "evaluation": {"every": every},
        "early_stopping": {"patience": 4, "monitor": "loss"},
        "rounds": 50,
    }
    run = fs.run(config, tmp_path / "whole")
    best = int(run.history["val_loss"][1:].idxmin())
    assert (run.summary["final"]["round"], len(run.history) - 1) == (best, best + 4 * every)
    assert fs.analysis.results(run.path)[["loss", "mb"]].values.tolist() == [
        [run.history["loss"][best], run.history["mb"].iloc[-1]]
    ]

    stopped_there = fs.run(config, tmp_path / "short", {"early_stopping": None, "rounds": best})
    fs.run(config, tmp_path / "parts", {"rounds": best + every + 1})
    for other in stopped_there, fs.run(config, tmp_path / "parts"):
        np.testing.assert_array_equal(flat(other.client_variables(1)), flat(run.client_variables(1)))
        assert other.clients["accuracy"].tolist() == run.clients["accuracy"].tolist()


def test_a_loss_that_explodes_but_stays_finite_has_diverged(tmp_path):
    x = np.random.default_rng(0).normal(size=(100, 3)).astype(np.float32)
    np.savez(tmp_path / "d.npz", x_train=x, y_train=9 + x[:, 0], x_test=x + 0.1, y_test=9 + x[:, 0])
    data = {"name": "npz", "path": tmp_path / "d.npz", "task": "regression"}
    config = {"data": data, "partition": {"name": "iid", "clients": 2}, "model": "linear", "rounds": 8}
    run = fs.run(config, tmp_path / "out", {"client.optimizer": {"name": "sgd", "learning_rate": 5}})
    assert 1e8 < run.history["loss"][8] < np.inf
    assert (run.summary["status"], run.summary["error"].count("the loss went from")) == ("diverged", 1)
    assert fs.analysis.summarise(fs.analysis.results(run.path))[["trials", "diverged"]].values.tolist() == [[0, 1]]


def test_initial_weights_that_have_seen_the_scored_rows_are_refused(coin_tosses, tmp_path):
    held = {"holdout": {"test": 0.3}}
    everything, part = (
        fs.run(coin_tosses | more, tmp_path / name).path for name, more in (("all", {}), ("part", held))
    )
    fine = fs.run(coin_tosses | held, tmp_path / "fine", {"initial_weights": part}).path
    less = fs.run(coin_tosses, tmp_path / "less", {"initial_weights": everything, "data.train_size": 10}).path
    for changes in (
        {"initial_weights": everything},
        {"initial_weights": everything, "holdout": {"validation": 0.2}},
        {"initial_weights": fine, "seed": 1},
        {"initial_weights": less},  # its own rows are few, but it has inherited the rest
    ):
        with pytest.raises(fs.InputError, match="rows that this run is scored on"):
            fs.run(coin_tosses | held, tmp_path / "refused", changes)


@pytest.mark.parametrize("algorithm", ["local", "fedper"])
def test_a_run_with_private_layers_asks_for_a_client(config, tmp_path, algorithm):
    config["model"] = {"name": "dnn", "hidden": [8]}
    run, data = fs.run(config, tmp_path / "out", {"algorithm": algorithm}), fs.data.load("digits")
    with pytest.raises(fs.InputError, match="set client"):
        run.predict(data.x_test)
    assert len(run.variables.get("params", ())) == (algorithm == "fedper")
    accuracy = run.clients["global_accuracy"][2]
    assert np.mean(run.predict(data.x_test, client=2) == data.y_test) == pytest.approx(accuracy)
    with pytest.raises(fs.InputError, match="set initial_client"):
        fs.run(config, tmp_path / "next", {"initial_weights": run.path})
    following = fs.run(config, tmp_path / "next", {"initial_weights": run.path, "initial_client": 2, "rounds": 1})
    assert following.history["accuracy"][0] == pytest.approx(accuracy)
