import jax
import numpy as np
import optax
import pytest

import fedjax_sim as fs
from fedjax_sim import algorithms as a

LINEAR, SGD = fs.models.Linear(3), optax.sgd(0.3)


def test_simulate_is_a_loop_over_the_stepping_api(federation, flat):
    simulation = fs.Simulation(federation, LINEAR, optimizer=SGD)
    state = simulation.init()
    for _ in range(3):
        state, _ = simulation.round(state)
    result = fs.simulate(federation, LINEAR, rounds=3, optimizer=SGD)
    np.testing.assert_array_equal(flat(result.variables), flat(state.variables))
    assert list(result.history)[:6] == ["round", "accuracy", "loss", "train_loss", "seconds", "mb"]
    assert result.history["accuracy"][3] == simulation.evaluate(state)["accuracy"]


def test_sparse_evaluation_a_metric_and_a_callback(federation):
    rows = []
    metrics = {"errors": lambda outputs, y: (outputs.argmax(axis=1) != y).sum()}
    history = fs.simulate(
        federation,
        LINEAR,
        rounds=5,
        optimizer=SGD,
        evaluate_every=2,
        metrics=metrics,
        callback=lambda row, state: rows.append((row["round"], state.round)),
    ).history.dropna(subset="accuracy")
    assert history["round"].tolist() == [0, 2, 4, 5]
    np.testing.assert_allclose(history["errors"], 120 * (1 - history["accuracy"]))
    assert rows == [(t, t) for t in range(6)]


@pytest.mark.parametrize("monitor", ["score", "loss"])
def test_early_stopping_waits_its_patience_on_the_validation_rows(federation, monitor):
    clients = fs.partition.hold_out(federation, validation=0.25)
    history = fs.simulate(
        clients, LINEAR, rounds=200, optimizer=SGD, patience=3, min_delta=0.01, monitor=monitor
    ).history
    gains = history["val_accuracy"] if monitor == "score" else -history["val_loss"]
    assert 4 < len(history) < 200
    assert gains.iloc[-3:].max() <= gains.iloc[-4] + 0.01
    assert gains.iloc[-4] == gains.iloc[1:-3].max()


def test_fine_tuning_is_local_training_from_the_final_model(federation):
    with pytest.raises(fs.InputError, match=r"set holdout\.test"):
        fs.simulate(federation, LINEAR, rounds=2, finetune_epochs=3)
    federation = fs.partition.hold_out(federation, test=0.3)
    result = fs.simulate(federation, LINEAR, rounds=2, optimizer=SGD, finetune_epochs=3)
    alone = fs.simulate(
        federation, LINEAR, a.local(), rounds=1, epochs=3, optimizer=SGD, initial_variables=result.variables
    )
    assert (
        result.clients["finetuned_accuracy"].tolist()
        == alone.clients["accuracy"].tolist()
        != result.clients["accuracy"].tolist()
    )


def test_an_aggregator_keeps_state_draws_numbers_and_logs(federation):
    def update(updates, weights, calls, ids, key):
        rows, unflatten = a.flatten(updates)
        logs = {"calls": calls + 1, "draw": jax.random.uniform(key), "twice_the_id": 2 * ids, "loss": 7}
        return unflatten(rows.mean(axis=0) if calls % 2 else np.median(rows, axis=0)), calls + 1, logs

    algorithm = a.fedavg(aggregator=(lambda variables, clients: clients, update), selection=a.uniform)
    result = fs.simulate(federation, LINEAR, algorithm, rounds=3, optimizer=SGD, attack=a.no_attack(fraction=0.5))
    assert result.history["calls"][1:].tolist() == [7, 8, 9]
    assert result.history["draw"].nunique() == 3
    assert result.history["aggregator_loss"][1] == 7 != result.history["loss"][1]
    log = result.aggregator_log
    assert log["round"].tolist() == [1, 1, 1, 2, 2, 2, 3, 3, 3]
    assert (log["twice_the_id"] == 2 * log["client"]).all()
    assert log["attacker"].tolist() == result.clients["attacker"][log["client"]].tolist()


@pytest.mark.parametrize(("name", "least"), [("fashion_mnist", 0.6), ("cifar10", 0.16)])
def test_the_cnn_learns_real_images(real_data, name, least):
    data = fs.data.load(name, root=real_data(name), train_size=3000, test_size=1000)
    result = fs.simulate(fs.partition.label_dirichlet(data, 5, hd=0.5), fs.models.CNN(10), rounds=3, epochs=2)
    assert result.history["accuracy"].iloc[-1] > least  # chance is 0.1, with a standard error of 0.01
