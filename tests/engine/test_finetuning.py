import tracemalloc

import jax.numpy as jnp
import numpy as np
import optax
import pytest

import fedjax_sim as fs

pytestmark = pytest.mark.usefixtures("quick_compiling")

LINEAR, SGD = fs.models.Linear(3), optax.sgd(0.3)


@pytest.mark.parametrize("held_out", [True, False])
def test_fine_tuning_is_a_round_of_local_training_from_the_final_model(federation, held_out):
    clients = fs.partition.label_dirichlet(federation.data, 5, alpha=0.5)
    clients = fs.partition.hold_out(clients, test=0.4) if held_out else clients
    settings = {"optimizer": SGD, "batch_size": 8, "width": 2, "rounds": 1}
    result = fs.simulate(clients, LINEAR, steps=1, finetune_epochs=3, **settings)
    alone = fs.simulate(
        clients, LINEAR, fs.algorithms.local(), epochs=3, initial_variables=result.variables, **settings
    )
    np.testing.assert_array_equal(result.clients["finetuned_accuracy"], alone.clients["accuracy"])
    assert (result.clients["finetuned_accuracy"] != result.clients["accuracy"]).any()


def test_fine_tuning_trains_although_a_warm_up_starts_from_0(federation):
    def warm_up(round):
        return optax.sgd(jnp.where(round == 1, 0, 0.3))

    clients = fs.partition.iid(federation.data, 3)
    table = fs.simulate(clients, LINEAR, rounds=1, optimizer=warm_up, finetune_epochs=20).clients
    assert table["accuracy"].max() < 0.6 < 0.8 < table["finetuned_accuracy"].min()


def test_fine_tuning_never_holds_every_clients_model():
    x, y = np.zeros((600, 500), np.float32), np.arange(600) % 2
    clients = fs.partition.iid(fs.data.from_arrays(x, y, x[:8], y[:8]), 300)
    model = fs.models.DNN(2, hidden=(200,))
    result = fs.simulate(clients, model, rounds=1, optimizer=SGD, finetune_epochs=1, width=2, threads=1)
    tracemalloc.start()
    scores = result.clients["finetuned_accuracy"]
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert scores.notna().all()
    assert most / (4 * 500 * 200) < 60  # in models


def test_fine_tuning_that_cannot_fit_is_refused_before_training(federation):
    clients = fs.partition.iid(federation.data, 2)
    with pytest.raises(fs.InputError, match="GB of memory"):
        fs.simulate(clients, LINEAR, rounds=1, finetune_epochs=10**8, callback=lambda *_: pytest.fail("it started"))


def test_the_head_alone_at_every_evaluation_leaves_training_as_it_is(federation, flat):
    clients, model = fs.partition.hold_out(federation, test=0.3), fs.models.DNN(3, hidden=(4,))
    settings = {"optimizer": SGD, "batch_size": 8, "width": 2}
    tuning = {"finetune_epochs": 2, "finetune_layers": "head", "finetune_when": "always"}
    plain, tuned = (fs.simulate(clients, model, rounds=2, **settings, **more) for more in ({}, tuning))
    np.testing.assert_array_equal(flat(plain.state), flat(tuned.state))
    heads = fs.algorithms.local()._replace(frozen=fs.algorithms.body_layers)
    alone = fs.simulate(clients, model, heads, rounds=1, epochs=2, initial_variables=plain.variables, **settings)
    assert list(alone.state.memories[0].private["params"]) == ["output"]
    assert tuned.history["finetuned_accuracy"].notna().all()
    assert tuned.history["finetuned_accuracy"].iloc[-1] == pytest.approx(alone.history["accuracy"].iloc[-1])
