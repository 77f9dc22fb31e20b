"""What a local rule and a server rule may ask for, each against plain JAX or NumPy."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import fedjax_sim as fs
from fedjax_sim import algorithms as a

pytestmark = pytest.mark.usefixtures("quick_compiling")

MODEL, SGD = fs.models.DNN(3, hidden=(4,)), optax.sgd(0.1)
RUN = {"optimizer": SGD, "batch_size": 16, "width": 2}


def reports_of(federation, run, model=MODEL, **settings):
    """What `run(client, w)` gives on each client, and the simulation."""
    seen = []

    def finish(w, state, reports):
        seen[:] = [jax.tree.map(np.asarray, reports)]
        return w, state

    rule = a.LocalRule(run=lambda client, w, memory, total: a.Outcome(client.train(w), report=run(client, w)))
    simulation = fs.Simulation(
        federation, model, a.Algorithm(rule, server_rule=a.ServerRule(finish=finish)), **RUN | settings
    )
    simulation.round(simulation.init())
    return seen[0], simulation


def gradient_on(federation, w, rows):
    x, y = federation.data.x_train[rows], federation.data.y_train[rows]
    return jax.grad(lambda w: optax.softmax_cross_entropy_with_integer_labels(MODEL.apply(w, x), y).mean())(w)


def test_gradients_of_all_rows_of_single_rows_and_of_other_batches(federation, flat):
    def run(client, w):
        def first_step(gradient, **options):
            return client.train(w, gradient=gradient, steps=1, **options).mean_grad

        def second_row(v, batch):
            each = jax.vmap(lambda row: batch.subset(row[None]).gradient(v))(jnp.arange(16))
            return jax.tree.map(lambda rows: rows[1], each)

        return {
            "all": jax.grad(client.loss)(w),
            "row": first_step(second_row),
            "later": first_step(
                lambda v, batch: batch.following(3).gradient(v), batches=lambda step: jnp.array([2, -1, 0])
            ),
            "sum": client.sum(lambda batch: batch.inputs.sum(axis=0, where=batch.mask[:, None])),
        }

    found, simulation = reports_of(federation, run)
    w = simulation.init().variables
    for k in (0, 5):
        own, rows = jax.tree.map(lambda rows, k=k: rows[k], found), federation.indices[k]
        for name, on in {"all": rows, "row": simulation.batches(1, k)[0][1:2], "later": rows[[2, 0]]}.items():
            np.testing.assert_allclose(flat(own[name]), flat(gradient_on(federation, w, on)), atol=1e-6)
        np.testing.assert_allclose(own["sum"], federation.data.x_train[rows].sum(axis=0), atol=1e-4)


def test_the_following_batch_wraps_round_and_a_carry_comes_back(federation):
    def run(client, w):
        return client.train(w, carry=jnp.zeros(16, int), advance=lambda _, v, batch: batch.following(1).labels).carry

    found, simulation = reports_of(federation, run)
    np.testing.assert_array_equal(found[5], federation.data.y_train[simulation.batches(1, 5)[0]])


class Normed(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(3)(nn.BatchNorm(use_running_average=not train)(nn.Dense(4)(x)))


def test_layers_that_do_not_train_take_no_decay_momentum_or_statistics_and_optimisers_are_kept(federation, flat):
    def run(client, w, memory, total):
        return a.Outcome(client.train(w, only=a.head_layers(client.model.layers)))

    settings = {"optimizer": optax.sgd(0.1, momentum=0.9), "weight_decay": 0.1, "keep_optimizer": True}
    simulation = fs.Simulation(federation, Normed(), a.fedavg(local=a.LocalRule(run=run)), **RUN | settings)
    before = simulation.init()
    after, _ = simulation.round(simulation.round(before)[0])
    moved = jax.tree.map(lambda old, new: bool((old != new).any()), before.variables, after.variables)
    assert [path[1].key for path, has in jax.tree.leaves_with_path(moved) if has] == ["Dense_0"] * 2  # the outer one
    assert flat(after.memories[0].optimizers).size == 4 * 3 + 3


@pytest.mark.parametrize(
    ("algorithm", "passes"),
    [
        (a.fedsam(), 2),
        (a.fedntd(), 1 + 1 / 3),
        (a.pfedme(inner_steps=3), 3 + 1 / 3),
        (a.fedrep(head_epochs=2), 3),
        (a.mimelite(), 2),
        (a.fedala(first_epochs=1, percent=100), 2),
    ],
    ids=["fedsam", "fedntd", "pfedme", "fedrep", "mimelite", "fedala"],
)
def test_a_jobs_rows_count_every_pass(federation, algorithm, passes):
    work = fs.Simulation(federation, MODEL, algorithm, devices={}, **RUN).setup.work
    assert work.rows(np.arange(6), np.zeros(6, int)) == pytest.approx(passes * federation.sizes)


def test_a_measurement_takes_time_before_the_jobs_start(federation):
    devices = {"seconds_per_row": 1, "down": np.inf, "up": np.inf, "latency": 0}
    simulation = fs.Simulation(federation, MODEL, a.mime(), devices=devices, **RUN)
    _, info = simulation.round(simulation.init())
    assert (*set(info.jobs["start"]), info.clock) == (80, 80 + 2 * 80)  # the largest client has 80 rows


def test_a_round_without_updates_leaves_the_scored_model_as_it_was(federation, flat):
    simulation = fs.Simulation(federation, MODEL, a.fedexp(selection=lambda round: [1, 2] * (round == 1)), **RUN)
    first, _ = simulation.round(simulation.init())
    second, _ = simulation.round(first)
    np.testing.assert_array_equal(*(flat((state.variables, state.server_rule)) for state in (first, second)))


@pytest.mark.parametrize("algorithm", [a.fedavg(), a.fednova(), a.local()], ids=["fedavg", "fednova", "local"])
def test_diagnostics_describe_the_updates_and_change_nothing(federation, flat, algorithm):
    plain, logged = (fs.simulate(federation, MODEL, algorithm, rounds=1, diagnostics=on, **RUN) for on in (False, True))
    np.testing.assert_array_equal(flat(plain.state), flat(logged.state))
    alone = fs.simulate(federation, MODEL, a.local(), rounds=1, **RUN)
    start = flat(alone.simulation.init().variables)
    deltas = np.array([flat(alone.state.memories[k].private) - start for k in range(6)], np.float64)
    shares, norms = federation.sizes / 240, np.linalg.norm(deltas, axis=1)
    mean = shares @ deltas
    expected = {
        "update_norm": shares @ norms,
        "mean_update_norm": np.linalg.norm(mean),
        "dissimilarity": np.sqrt(shares @ norms**2) / np.linalg.norm(mean),
        "client_drift": np.sqrt(shares @ np.linalg.norm(deltas - mean, axis=1) ** 2),
    }
    assert logged.history.loc[1, list(expected)].to_dict() == pytest.approx(expected, rel=1e-4)
    np.testing.assert_allclose(logged.aggregator_log["client_update_norm"], norms, rtol=1e-4)


def test_named_test_sets_are_scored_as_the_test_set_is(federation):
    x, y = federation.data.x_test, federation.data.y_test
    sets = {"same": federation.data, "wrong": (x, (y + 1) % 3)}
    result = fs.simulate(federation, MODEL, rounds=2, test_sets=sets, **RUN)
    last = result.history.iloc[-1]
    assert (last["same_accuracy"], last["same_loss"]) == pytest.approx((last["accuracy"], last["loss"]))
    assert last["wrong_accuracy"] == pytest.approx(
        np.mean(MODEL.apply(result.variables, x).argmax(axis=1) == (y + 1) % 3)
    )
    assert result.history.attrs["higher_is_better"]["wrong_loss"] is False
    personal = fs.simulate(federation, MODEL, a.local(), rounds=1, test_sets=sets, **RUN).history.iloc[-1]
    assert personal["same_accuracy"] == pytest.approx(personal["accuracy"])


@pytest.mark.parametrize(
    ("sets", "message"),
    [
        ({"val": None}, "named like built-in ones"),
        ({"other": (np.zeros((2, 4)), [0, 1])}, r"of shape \(5,\)"),
        ({"other": (np.zeros((2, 5)), [0, 7])}, "the label 7"),
        ({"other": (np.zeros((2, 5)), [0])}, "2 rows, and labels of shape"),
        ({"other": (np.full((1, 5), np.nan), [0])}, "missing or not a number"),
    ],
)
def test_a_test_set_that_does_not_fit_is_refused(federation, sets, message):
    with pytest.raises(fs.InputError, match=message):
        fs.Simulation(federation, MODEL, test_sets=sets, **RUN)


def training_with(**options):
    return a.LocalRule(run=lambda client, w, memory, total: a.Outcome(client.train(w, **options)))


@pytest.mark.parametrize(
    ("algorithm", "message"),
    [
        (a.Algorithm(training_with(objective=lambda v, batch: batch.mask * 1.0)), "must return one number"),
        (a.Algorithm(training_with(gradient=lambda v, batch: v["output"])), "shaped like the parameters"),
        (a.Algorithm(training_with(only=["output"])), "client.model.layers"),
        (a.Algorithm(a.LocalRule(personal=lambda w, memory, data: w)), "on offer: model, total, server_state, client"),
        (a.Algorithm(server_rule=a.ServerRule(finish=lambda w, state: w)), r"must return \(model, state\)"),
        (a.Algorithm(server_rule=a.ServerRule(finish=lambda w, state, update: w)), "did you mean 'updates'"),
        (a.Algorithm(server_rule=a.ServerRule(broadcast=lambda w, state: ("hello", state))), "arrays and numbers"),
    ],
)
def test_a_rule_of_the_wrong_form_is_refused_before_training(federation, algorithm, message):
    with pytest.raises(fs.InputError, match=message):
        fs.Simulation(federation, MODEL, algorithm, **RUN)
