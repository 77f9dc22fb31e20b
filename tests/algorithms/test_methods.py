"""Each method against values that follow from its paper's equations, on problems small enough to solve by hand.

The scalar problem is that of test_golden.py. The product problem is the same with w = h·u, from a head h = 1 and a
body u = ½. The logits problem is one row with z = (1, 0, 2) and the second class true, on a client whose class counts
are (16, 1, 0); plain cross-entropy is 2.407605964 there.
"""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.special

import fedjax_sim as fs
from fedjax_sim import algorithms as a
from fedjax_sim.algorithms.methods.losses.feddecorr import correlation_penalty
from fedjax_sim.algorithms.methods.losses.fedntd import not_true_divergence
from fedjax_sim.algorithms.methods.server.ccvr import pooled
from fedjax_sim.algorithms.methods.server.feddf import distillation_loss

pytestmark = pytest.mark.usefixtures("quick_compiling")

TARGETS = [[1], [-1, -1, -1]]
SGD, MOMENTUM = optax.sgd(0.1), optax.sgd(0.1, momentum=0.9)
MODEL = fs.models.DNN(3, hidden=(8,))


def quadratic(w, target):
    return jnp.where(target > 0, 0.5, 1.0) * (w - target) ** 2


TWO_STEPS = {"epochs": 2, "batch_size": 4, "loss": quadratic, "width": 1}


def weight(state):
    return float(state.variables["params"]["w"])


@pytest.mark.parametrize(
    ("algorithm", "settings", "expected"),
    [
        pytest.param(a.fedsam(), {}, (-0.24475, -0.411791875, -0.770866), id="fedsam"),
        pytest.param(a.fedcm(), {}, (-0.024725, -0.070650451, -0.713050), id="fedcm"),
        pytest.param(a.mime(), {"optimizer": MOMENTUM}, (-0.228125, -0.588705078, -5 / 7), id="mime"),
        pytest.param(a.mimelite(), {"optimizer": MOMENTUM}, (-0.2225, -0.579668750, -0.712943), id="mimelite"),
        pytest.param(a.pfedme(), {}, (-0.112381627, -0.206812063, -0.703554), id="pfedme"),
        pytest.param(a.per_fedavg(), {}, (-0.177825, -0.308744211, -0.674154), id="per_fedavg"),
        pytest.param(a.per_fedavg(variant="exact"), {}, (-0.140852250, -0.250918177, -0.644421), id="exact"),
        pytest.param(a.client_momentum(), {"epochs": 1}, (-0.005, -0.014425, -1 / 3), id="client_momentum"),
    ],
)
def test_rounds_1_2_and_the_limit(scalar, states, algorithm, settings, expected):
    reached = states(scalar(TARGETS, algorithm, **TWO_STEPS | settings), 220)
    assert (weight(reached[1]), weight(reached[2])) == pytest.approx(expected[:2], abs=3e-7)
    assert weight(reached[-1]) == pytest.approx(expected[2], abs=2e-5)


def test_per_fedavgs_finite_difference_is_the_hessian_and_it_is_scored_after_one_step(scalar, states):
    simulation = scalar(TARGETS, a.per_fedavg(variant="hessian_free"), **TWO_STEPS)
    state = states(simulation, 2)[-1]
    w = weight(state)
    assert w == pytest.approx(-0.250918177, abs=1e-5)
    scored = [simulation.client_variables(state, k)["params"]["w"] for k in (0, 1)]
    assert scored == pytest.approx([w - 0.1 * (w - 1), w - 0.2 * (w + 1)])


def test_apfl(scalar, states):
    simulation = scalar(TARGETS, a.apfl(), **TWO_STEPS)
    state = states(simulation, 2)[-1]
    u, alpha = np.transpose([[state.memories[k].rule["u"]["w"], state.memories[k].rule["alpha"]] for k in (0, 1)])
    assert (*u, *alpha) == pytest.approx((0.200241975, -0.326485008, 0.553443430, 0.461297637), abs=3e-7)
    assert weight(state) == pytest.approx(-0.37435625)  # FedAvg's
    scored = [simulation.client_variables(state, k)["params"]["w"] for k in (0, 1)]
    assert scored == pytest.approx(alpha * u + (1 - alpha) * weight(state))


def test_fedala_blends_by_one_step_and_is_scored_at_that_start(scalar, states):
    simulation = scalar(TARGETS, a.fedala(first_epochs=1), **TWO_STEPS)
    _, first, second = states(simulation, 2)
    assert simulation.client_variables(first, 0)["params"]["w"] == pytest.approx(-0.014483984, abs=1e-7)
    assert second.memories[0].rule["a"]["w"] == pytest.approx(0.49571875)


def test_fedalas_first_fit_goes_on_until_its_loss_settles(scalar, states):
    # At a rate of 0.01 the losses hardly change, so it stops after the 11 epochs that it takes to tell.
    blend, u, w = 1, 0.19, -0.2225
    for _ in range(11):
        blend -= 0.01 * (u + blend * (w - u) - 1) * (w - u)
    reached = states(scalar(TARGETS, a.fedala(blend_learning_rate=0.01), **TWO_STEPS), 2)
    assert reached[2].memories[0].rule["a"]["w"] == pytest.approx(blend)


def test_fedexp_extrapolates_is_scored_on_a_mean_and_trains_on_from_the_last(scalar, states):
    logs, updates = {}, {"params": {"w": np.float32([[3, 1], [-3, 1]])}}
    step = a.fedexp().aggregator(updates, np.float32([0.5, 0.5]), logs.update)
    assert (logs["server_rate"], *step["params"]["w"]) == pytest.approx((4.995004995, 0, 4.995004995))
    w = [0.0]
    for _ in range(3):
        deltas = np.array([0.19 * (1 - w[-1]), -0.36 * (1 + w[-1])])
        mean, mean_square = deltas @ [0.25, 0.75], deltas**2 @ [0.25, 0.75]
        w.append(w[-1] + max(1, mean_square / (2 * (mean**2 + 0.001))) * mean)
    reached = states(scalar(TARGETS, a.fedexp(), **TWO_STEPS), 3)
    assert [*map(weight, reached[1:])] == pytest.approx(np.add(w[:-1], w[1:]) / 2, abs=1e-6)


class Product(nn.Module):
    @nn.compact
    def __call__(self, x):
        body = nn.Dense(1, use_bias=False, kernel_init=nn.initializers.constant(0.5), name="u")
        return nn.Dense(1, use_bias=False, kernel_init=nn.initializers.ones, name="h")(body(jnp.ones_like(x)))


@pytest.mark.parametrize(
    ("algorithm", "bodies", "heads"),
    [
        (a.fedrep(head_epochs=2), [0.091632493] * 2, [1.086200200, 0.590220558]),
        (a.fedrep(head_epochs=0), [-0.141453125] * 2, [1, 1]),
        (a.fedbabu(finetune_epochs=0), [-0.141453125] * 2, [1, 1]),
        (a.lg_fedavg(), [0.675236061, -0.319175757], [0.900530920] * 2),
    ],
    ids=["fedrep", "fedrep without its head", "fedbabu", "lg_fedavg"],
)
def test_the_product_problem(scalar, states, algorithm, bodies, heads):
    simulation = scalar(TARGETS, algorithm, model=Product(), **TWO_STEPS)
    state = states(simulation, 2)[-1]
    own = [simulation.client_variables(state, k)["params"] for k in (0, 1)]
    assert [params[name]["kernel"].item() for name in "uh" for params in own] == pytest.approx(bodies + heads, abs=3e-7)


def test_fedbabu_fine_tunes_all_of_a_copy_and_no_client_stores_the_head(scalar, states):
    simulation = scalar(TARGETS, a.fedbabu(finetune_epochs=1), model=Product(), **TWO_STEPS)
    state, u = states(simulation, 2)[-1], -0.141453125
    tuned = simulation.client_variables(state, 0)["params"]
    assert (tuned["u"]["kernel"].item(), tuned["h"]["kernel"].item()) == pytest.approx(
        (u - 0.1 * (u - 1), 1 - 0.1 * (u - 1) * u)
    )
    assert (state.variables["params"]["h"]["kernel"].item(), state.memories) == (1, {})


@pytest.mark.parametrize(
    ("algorithm", "shifted", "loss"),
    [
        (a.fedlc(), lambda z: z - [0.5, 1, 100], 1.701413278),
        (a.fedrs(), lambda z: z * [1, 1, 0.9], 2.279104498),
        (a.fedrod(), lambda z: z + np.array([np.log(16), 0, -np.inf]), 3.795320844),
    ],
    ids=["fedlc", "fedrs", "fedrod"],
)
def test_the_logits_problem(flat, algorithm, shifted, loss):
    y, z = np.array([0] * 16 + [1]), np.array([1.0, 0, 2])
    assert -scipy.special.log_softmax(shifted(z))[1] == pytest.approx(loss)
    data = fs.data.from_arrays(np.zeros((18, 1)), [*y, 2], np.zeros((3, 1)), [0, 1, 2])
    clients, start = fs.partition.from_indices(data, [0] * 17 + [1]), {"kernel": np.zeros((1, 3)), "bias": z}
    simulation = fs.Simulation(
        clients,
        fs.models.Linear(3),
        algorithm,
        selection=lambda round: [0],
        optimizer=optax.sgd(1.0),
        initial_variables={"params": {"output": start}},
    )
    state, _ = simulation.round(simulation.init())
    slope = [1, 1, 0.9] if loss == 2.279104498 else 1
    gradient = slope * (scipy.special.softmax(shifted(z)) - np.bincount(y, minlength=3) / 17)
    np.testing.assert_allclose(state.variables["params"]["output"]["bias"], z - gradient, atol=1e-6)
    if state.memories:  # FedRoD's own head took a plain step on top of z, and adds to the shared one
        own = scipy.special.softmax(z) - np.bincount(y, minlength=3) / 17
        scored = simulation.client_variables(state, 0)["params"]["output"]["bias"]
        np.testing.assert_allclose(scored, z - gradient - own, atol=1e-6)


def test_the_terms_that_methods_add():
    student, teacher, is_wrong = jnp.array([[1.0, 0, 2]]), jnp.array([[2.0, 5, 0]]), jnp.array([[True, False, True]])
    assert not_true_divergence(teacher, student, is_wrong) == pytest.approx(0.828724910)
    assert distillation_loss(jnp.array([[1, 0.5, 0]]), jnp.zeros((1, 3))) == pytest.approx(0.078420952, abs=2e-7)
    features = jnp.array([[1.0, 2], [2, 1], [3, 3], [50, -7]])
    assert correlation_penalty(features, jnp.arange(4) < 3) == pytest.approx(1 / 3, abs=1e-6)
    assert correlation_penalty(features, jnp.arange(4) < 1) == 0
    # {0, 2} and {4, 6, 8}
    mean, variance = pooled(np.array([2, 3]), np.array([[1.0], [6]]), np.array([[[2.0]], [[4]]]))
    assert (mean.item(), variance.item()) == pytest.approx((4, 10))


@pytest.fixture(scope="module")
def trained(federation, states):
    clients = fs.partition.hold_out(federation, server=30)

    def train(algorithm, rounds=2, **settings):
        simulation = fs.Simulation(
            clients, MODEL, algorithm, **{"optimizer": SGD, "batch_size": 16, "width": 1} | settings
        )
        return simulation, states(simulation, rounds)[-1]

    return train


@pytest.mark.parametrize(
    ("name", "off", "on"),
    [
        ("fedlc", {"tau": 0}, {}),
        ("fedrs", {"alpha": 1}, {"alpha": 0.1}),
        ("fedntd", {"beta": 0}, {"beta": 5}),
        ("feddecorr", {"beta": 0}, {}),
        ("fedsam", {"rho": 0}, {}),
        ("fedcm", {"alpha": 1}, {}),
        ("fedala", {"blend_learning_rate": 0}, {"blend_learning_rate": 100}),
        ("feddf", {"steps": 0}, {}),
        ("ccvr", {"every": 3}, {}),
        ("lg_fedavg", {"layers": 2}, {}),
    ],
)
def test_switched_off_it_is_fedavg(trained, flat, name, off, on):
    without, with_it, fedavg = (
        flat(trained(algorithm)[1].variables)
        for algorithm in (getattr(a, name)(**off), getattr(a, name)(**on), a.fedavg())
    )
    np.testing.assert_allclose(without, fedavg, atol=2e-6)
    assert np.abs(with_it - fedavg).max() > 1e-3


def test_mime_with_one_full_batch_step_is_centralised_training_with_that_optimiser(trained, flat):
    settings = {"rounds": 3, "batch_size": 240, "optimizer": optax.adam(0.01)}
    mime, centralised = (flat(trained(algorithm, **settings)[1].variables) for algorithm in (a.mime(), a.centralised()))
    np.testing.assert_allclose(mime, centralised, atol=1e-5)


class Normalised(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(3)(nn.BatchNorm(use_running_average=not train)(nn.Dense(4)(5 * x + 3)))


def test_mimes_correction_is_nothing_for_one_client_with_batch_norm(federation, states, flat):
    settings = {"optimizer": SGD, "batch_size": 80, "epochs": 2, "width": 1, "selection": lambda round: [0]}
    mime, fedavg = (
        flat(states(fs.Simulation(federation, Normalised(), algorithm, **settings), 1)[-1].variables)
        for algorithm in (a.mime(), a.fedavg())
    )
    np.testing.assert_allclose(mime, fedavg, atol=1e-5)


def test_fedcm_counts_weight_decay_once(scalar, states):
    # With one step it ends where the gradient of ⅛(w − 1)² + ¾(w + 1)² + ½w² is 0.
    simulation = scalar(TARGETS, a.fedcm(alpha=0.25), weight_decay=1, **TWO_STEPS | {"epochs": 1})
    assert weight(states(simulation, 100)[-1]) == pytest.approx(-1.25 / 2.75, abs=1e-5)


def test_a_prototype_that_is_not_finite_ends_the_run(trained):
    simulation, state = trained(a.fedproto(), rounds=1, attack=a.non_finite())
    assert simulation.round(state)[1].diverged


def features_of(variables, x):
    first = variables["params"]["dense1"]
    return np.maximum(x @ first["kernel"] + first["bias"], 0)


def test_fedproto_pools_by_count_predicts_the_nearest_and_without_its_term_is_local(trained, flat):
    simulation, state = trained(a.fedproto(lam=0))
    alone = trained(a.local())[1]
    np.testing.assert_allclose(flat(state.memories), flat([alone.memories[k].private for k in range(6)]), atol=2e-6)
    assert np.abs(flat(trained(a.fedproto())[1].memories) - flat(state.memories)).max() > 1e-3

    clients = simulation.setup.federation.clients
    x, y = clients.data.x_train, clients.data.y_train
    features = np.concatenate(
        [features_of(state.memories[k].private, x[rows]) for k, rows in enumerate(clients.indices)]
    )
    prototypes = np.stack([features[y[clients.rows] == c].mean(axis=0) for c in range(3)])
    np.testing.assert_allclose(state.server_rule, prototypes, atol=1e-5)
    distances = np.linalg.norm(features_of(state.memories[4].private, x)[:, None] - prototypes, axis=2)
    assert (MODEL.apply(simulation.client_variables(state, 4), x).argmax(axis=1) == distances.argmin(axis=1)).all()
    unknown = state._replace(server_rule=np.where([[1], [0], [1]], state.server_rule, np.nan))
    predicted = MODEL.apply(simulation.client_variables(unknown, 4), x).argmax(axis=1)
    assert (predicted == 2 * distances[:, ::2].argmin(axis=1)).all()


def test_ccvr_changes_only_the_head_of_a_copy_and_mends_a_biased_one(trained, flat):
    simulation, state = trained(a.ccvr(epochs=5), selection=lambda round: [1])  # that client has nearly one class
    plain, fedavg = trained(a.fedavg(), selection=lambda round: [1])
    np.testing.assert_array_equal(flat(state.server_rule), flat(fedavg.variables))
    np.testing.assert_array_equal(*(flat(one.variables["params"]["dense1"]) for one in (state, fedavg)))
    assert simulation.evaluate(state)["accuracy"] > plain.evaluate(fedavg)["accuracy"] + 0.2


def test_feddf_moves_towards_its_teachers(trained):
    simulation, distilled = trained(a.feddf(learning_rate=0.01), rounds=1, epochs=5)
    clients, averaged = simulation.setup.federation.clients, trained(a.fedavg(), rounds=1, epochs=5)[1]
    x, alone = clients.data.x_train[clients.server], trained(a.local(), rounds=1, epochs=5)[1]
    teachers = np.mean([MODEL.apply(own.private, x) for own in alone.memories.values()], axis=0)
    before, after = (distillation_loss(teachers, MODEL.apply(state.variables, x)) for state in (averaged, distilled))
    assert after < before / 10


@pytest.mark.parametrize(
    ("algorithm", "settings", "message"),
    [
        *[(recipe(), {"optimizer": MOMENTUM}, "plain SGD only") for recipe in (a.fedcm, a.apfl, a.pfedme)],
        *[
            (a.apfl(), {"optimizer": make(0.1)}, "plain SGD only")
            for make in (optax.adam, optax.rmsprop, optax.adagrad)
        ],
        (a.mime(), {"keep_optimizer": True}, "server's optimiser state"),
        (a.mime(), {"optimizer": optax.lbfgs()}, "also needs the loss"),
        (a.fedcm(), {"protocol": "buffered"}, "synchronous protocol"),
        (a.feddf(), {}, "holdout.server"),
        (a.fedavg(aggregator=a.fltrust), {}, "holdout.server"),
        (a.fedala(), {"devices": {}}, "first_epochs: 1"),
        (a.fedrep(), {"model": fs.models.Linear(3)}, "layers under the last dense one"),
        (a.fedbabu(), {"model": fs.models.Linear(3)}, "none of the model's layers"),
        (a.fedproto(), {"model": fs.models.WideDeep(3, width=4, blocks=0)}, "outputs as they are"),
        (a.fedavg(local=a.fedcm().local), {}, "client.received"),
        (a.fedavg(local=a.LocalRule(run=lambda client, w, m, t, rate: 0)), {}, "'rate'.*on offer: .*learning_rate"),
        (a.Algorithm(server_rule=a.ServerRule(start=lambda w, state, round: w)), {}, "called with .w, state."),
    ],
)
def test_what_cannot_work_is_refused_before_training(federation, algorithm, settings, message):
    with pytest.raises(fs.InputError, match=message):
        fs.Simulation(federation, algorithm=algorithm, **{"model": MODEL, "optimizer": SGD} | settings)


@pytest.mark.parametrize("name", ["fedlc", "fedrs", "fedntd", "feddecorr", "fedrod", "fedproto", "ccvr"])
def test_a_method_for_classes_refuses_a_regression(scalar, name):
    with pytest.raises(fs.InputError, match="this is a regression"):
        scalar(TARGETS, getattr(a, name)(), model=Product())
