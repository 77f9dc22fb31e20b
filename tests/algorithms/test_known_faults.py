"""Faults that federated-learning code has shipped, each with the right value worked from the method's equations."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import fedjax_sim as fs
from fedjax_sim import algorithms as a
from fedjax_sim.algorithms.displacement import displacement
from fedjax_sim.algorithms.methods.losses.fedprox import proximal
from fedjax_sim.algorithms.methods.losses.moon import contrastive_loss, unit


def slope(w, target):
    """Its gradient is the target, wherever w is."""
    return w * target


def w_of(state):
    return float(state.variables["params"]["w"])


@pytest.mark.parametrize("targets", [[[0], [4, 4, 4]], [[4, 4, 4], [0]]])
@pytest.mark.parametrize(
    "aggregator", [a.mean, lambda updates, weights: a.mean(updates, weights)], ids=["summed", "stacked"]
)
def test_weights_are_sizes_normalised_over_the_cohort(scalar, states, targets, aggregator):
    # One step of 0.5 on (w − y)² lands on y. The third client is never selected.
    algorithm = a.fedavg(selection=lambda: [0, 1], aggregator=aggregator)
    assert w_of(states(scalar([*targets, [9] * 5], algorithm, optimizer=optax.sgd(0.5)), 1)[1]) == pytest.approx(3)


@pytest.mark.parametrize("cohort", [1, 10, 20])
def test_identical_models_average_to_that_model(scalar, states, cohort):
    simulation = scalar([[7] * (k + 1) for k in range(20)], a.rand(fraction=cohort / 20), optimizer=optax.sgd(0.5))
    assert w_of(states(simulation, 1)[1]) == pytest.approx(7)


def test_fedprox_squares_its_norm_and_has_no_nan_at_zero():
    penalty = jax.value_and_grad(proximal(0.1, {"w": jnp.zeros(2)}))
    value, gradient = penalty({"w": jnp.array([3.0, 4.0])})
    assert value == pytest.approx(1.25)
    np.testing.assert_allclose(gradient["w"], [0.3, 0.4], rtol=1e-6)
    np.testing.assert_array_equal(penalty({"w": jnp.zeros(2)})[1]["w"], 0)


def test_a_larger_mu_gives_a_smaller_update(scalar, states):
    moved = [w_of(states(scalar([[1]], a.fedprox(mu=mu), epochs=5), 1)[1]) for mu in (0.1, 1)]
    assert moved[0] > moved[1] > 0


def test_moons_loss():
    z, towards, away = jnp.array([[2.0, 0]]), jnp.array([[5.0, 0]]), jnp.array([[0, 3.0]])
    assert contrastive_loss(z, unit(away) - unit(towards), 0.5)[0] == pytest.approx(np.log1p(np.exp(-2)))
    assert np.isfinite(jax.grad(lambda z: contrastive_loss(z, unit(away), 0.5).sum())(jnp.zeros((1, 2)))).all()


@pytest.mark.parametrize("head", [False, 4])
def test_moon_contrasts_with_the_clients_own_last_model(federation, states, flat, head):
    model = fs.models.DNN(3, hidden=(8,), head=head)
    algorithm = a.moon(mu=2, selection=lambda round: [4] if round == 2 else [2])
    reached = states(fs.Simulation(federation, model, algorithm, optimizer=optax.sgd(0.5), epochs=2, batch_size=64), 3)
    x, y = (array[federation.indices[2]] for array in (federation.data.x_train, federation.data.y_train))

    def forward(params):
        *hidden, last = (params[name] for name in sorted(params))
        z = x
        for layer in hidden:  # the head's last layer has no ReLU
            z = z @ layer["kernel"] + layer["bias"]
            z = z if head and layer is hidden[-1] else jax.nn.relu(z)
        return z, z @ last["kernel"] + last["bias"]

    # A cohort of one makes the global model that client's, so its round-1 model is the global one after round 1.
    previous, received = (forward(reached[round].variables["params"])[0] for round in (1, 2))

    def objective(params):
        z, logits = forward(params)
        similarities = (
            jnp.stack([optax.cosine_similarity(z, other, epsilon=1e-16) for other in (received, previous)]) / 0.5
        )
        contrast = -jax.nn.log_softmax(similarities, axis=0)[0]
        return (optax.softmax_cross_entropy_with_integer_labels(logits, y) + 2 * contrast).mean()

    params, gradient = reached[2].variables["params"], jax.jit(jax.grad(objective))
    for _ in range(2):
        params = optax.tree.add_scale(params, -0.5, gradient(params))
    np.testing.assert_allclose(flat(reached[3].variables), flat(params), atol=1e-5)


@pytest.mark.parametrize(
    "optimizer", [optax.sgd(0.1), optax.sgd(0.1, 0.9), optax.adam(0.1)], ids=["sgd", "momentum", "adam"]
)
def test_scaffolds_control_is_the_gradient_whatever_the_steps_and_optimiser(scalar, states, optimizer):
    simulation = scalar([[2] * 5, [-3] * 500], a.scaffold(), loss=slope, epochs=2, batch_size=2, optimizer=optimizer)
    memories = states(simulation, 2)[2].memories
    assert [memories[k].rule["w"] for k in (0, 1)] == pytest.approx([2, -3], rel=1e-4)


def test_scaffolds_server_control_divides_by_all_the_clients(scalar, states):
    before, after = states(scalar([[1], [3], [5], [7]], a.scaffold(selection=lambda: [0, 1]), loss=slope), 1)
    assert (before.total["w"], after.total["w"]) == pytest.approx((0, 1))


def test_qfedavg_uses_each_clients_loss_and_a_squared_norm():
    # d = (1, 2), so the step is (1·1 + 4·2) / ((1 + 10) + (4 + 40)).
    updates, losses = {"params": {"w": jnp.array([-0.1, -0.2])}}, jnp.array([1.0, 4.0])
    step = a.qfedavg(q=1).aggregator(
        updates, jnp.array([0.5, 0.5]), reports=losses, learning_rate=0.1, sizes=np.ones(2)
    )
    assert step["params"]["w"] == pytest.approx(-9 / 55)


@pytest.mark.parametrize("bystanders", [0, 6])
def test_fednova_does_not_scale_with_participation(scalar, states, bystanders):
    # 1 step and 4 steps give updates −1 and −8, and ½(1 + 4) · ½(−1/1 − 8/4) = −3.75.
    algorithm = a.fednova(selection=lambda: [0, 1], weighting="uniform")
    simulation = scalar([[10], [20] * 4, *[[1]] * bystanders], algorithm, loss=slope, batch_size=1)
    assert w_of(states(simulation, 1)[1]) == pytest.approx(-3.75)


@pytest.mark.parametrize(
    ("momentum", "mu", "expected"), [(None, 0, 3), (0.9, 0, 5.61), (None, 1, 2.71), (0.9, 1, 5.14)]
)
def test_fednovas_step_weights(momentum, mu, expected):
    # Three turns of b ← ρb + 1 − ημa, a ← a + b.
    assert displacement(optax.sgd(0.1, momentum), {"w": 0}, 3, mu=mu) / 0.1 == pytest.approx(expected)


def test_fednova_can_count_plain_steps_as_its_authors_do(scalar, states):
    # With ημ = 0.1, 3 steps on a gradient of 10 move by −2.71; the weight 2.71 is then traded for 3.
    simulation = scalar([[10]], a.fednova(mu=1, effective_steps="steps"), loss=slope, steps=3)
    assert w_of(states(simulation, 1)[1]) == pytest.approx(-3)


def test_fedadam_has_no_bias_correction(scalar, states):
    # 0.1 · 0.1 / (√0.001 + 0.001)
    simulation = scalar([[-10]], a.fedadam(server_learning_rate=0.1, b2=0.999), loss=slope)
    assert w_of(states(simulation, 1)[1]) == pytest.approx(0.306534, abs=2e-6)


def test_dittos_personal_model_is_pulled_to_the_model_received(scalar, states):
    # Three steps of u ← u − 0.1(10 + λ(u − 0)) from 0, while the global model takes one plain step.
    simulation = scalar([[10]], a.ditto(lam=1, personal_epochs=3), loss=slope)
    state = states(simulation, 1)[1]
    assert (w_of(state), simulation.client_variables(state, 0)["params"]["w"]) == pytest.approx((-1, -2.71))


class Counting(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        batches = self.variable("counts", "batches", jnp.zeros, (), jnp.int32)
        batches.value += train
        return nn.Dense(2)(nn.BatchNorm(use_running_average=not train, momentum=0)(x))


@pytest.fixture(scope="module")
def two_means():
    x = np.array([[0.0], [3], [4], [5]])
    return fs.partition.from_indices(fs.data.from_arrays(x, [0, 1, 0, 1], x, [0, 1, 0, 1]), [0, 1, 1, 1])


@pytest.mark.parametrize("algorithm", [a.fedadam(), a.qfedavg(q=1), a.fednova(), a.feddyn(), a.scaffold()])
def test_batch_statistics_are_averaged_and_bypass_the_servers_optimiser(two_means, states, algorithm):
    # The clients' means are 0 and 4 and their variances 0 and 2/3, weighted 1 : 3, or equally by FedDyn.
    share = 0.5 if "server" in algorithm.fixed else 0.75
    reached = states(fs.Simulation(two_means, Counting(), algorithm, optimizer=optax.sgd(0.01)), 5)
    for state in reached[1:]:
        statistics = state.variables["batch_stats"]["BatchNorm_0"]
        assert (statistics["mean"][0], statistics["var"][0]) == pytest.approx((4 * share, 2 / 3 * share), rel=1e-4)
    counted = reached[5].variables["counts"]["batches"]
    assert (counted.dtype, counted - reached[0].variables["counts"]["batches"]) == (jnp.int32, 5)


def test_fedbn_keeps_batch_norm_on_the_clients(two_means, states, flat):
    simulation = fs.Simulation(two_means, Counting(), a.fedbn(), optimizer=optax.sgd(0.1))
    start, _, end = states(simulation, 2)
    own = [simulation.client_variables(end, k) for k in (0, 1)]
    assert [variables["batch_stats"]["BatchNorm_0"]["mean"][0] for variables in own] == pytest.approx([0, 4])
    np.testing.assert_array_equal(*(flat(variables["params"]["Dense_0"]) for variables in own))
    np.testing.assert_array_equal(*(flat(state.variables["params"]["BatchNorm_0"]) for state in (start, end)))


@pytest.mark.parametrize(
    ("make", "settings", "reason"),
    [
        (a.fednova, {"optimizer": optax.adam(1e-3)}, "linear in the gradient"),
        (a.fednova, {"optimizer": optax.sgd(0.1), "clip_norm": 5}, "linear in the gradient"),
        (a.fednova, {"optimizer": optax.sgd(0.1), "keep_optimizer": True}, "momentum starts from zero"),
        (partial(a.qfedavg, aggregator=a.median), {}, "weights clients by their losses"),
        (partial(a.feddyn, server=optax.adam(0.1)), {}, "adds back the drift"),
        (partial(a.feddyn, weighting="size"), {}, "means are uniform"),
        (partial(a.local, aggregator=a.median), {}, "sends nothing"),
        (partial(a.centralised, selection=a.uniform), {}, "no clients"),
        (a.centralised, {"attack": a.sign_flip()}, "none to attack"),
        (a.fedbn, {}, "has none"),
        (partial(a.fedper, layers=2), {}, "last 2 layers of a model with 1"),
        (partial(a.poc, d=2), {}, r"between the cohort's size \(3\)"),
        (partial(a.fedavg, aggregator=partial(a.krum, f=2)), {}, r"2f \+ 3 = 7"),
        (partial(a.fedprox, mu=-1), {}, "mu: should be greater than or equal to 0"),
        (partial(a.fedavg, agregator=a.median), {}, "did you mean 'aggregator'"),
    ],
)
def test_an_undefined_combination_is_refused_with_the_reason(federation, make, settings, reason):
    with pytest.raises(fs.InputError, match=reason):
        fs.Simulation(federation, fs.models.Linear(3), make(), **settings)
