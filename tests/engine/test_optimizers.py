import jax
import numpy as np
import optax
import pytest

import fedjax_sim as fs
from fedjax_sim import algorithms as a

pytestmark = pytest.mark.usefixtures("quick_compiling")

LINEAR, SGD = fs.models.Linear(3), optax.sgd(0.3)
WARM_UP = optax.warmup_cosine_decay_schedule(0, 0.5, 5, 100)
ASCENT = optax.chain(optax.contrib.normalize(), optax.sgd(0.05))


@pytest.fixture
def trained(federation, flat):
    def train(algorithm=None, rounds=1, **settings):
        return flat(fs.simulate(federation, LINEAR, algorithm, rounds=rounds, **settings).variables)

    return train


def adding_noise(key):
    """Each step is pure noise, from a key in the state."""

    def update(gradient, key, params=None):
        key, drawn = jax.random.split(key)
        return optax.tree.random_like(drawn, gradient), key

    return optax.GradientTransformation(lambda params: key, update)


@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize(
    "optimizer", [optax.noisy_sgd(1.0, eta=1e6, key=0), adding_noise(jax.random.PRNGKey(0))], ids=["typed", "raw"]
)
def test_each_client_round_and_seed_has_noise_of_its_own(federation, optimizer, keep):
    def noise(seed):
        seen = {}

        def note(updates, weights, round):
            seen[round] = a.flatten(updates)[0]
            return jax.tree.map(lambda u: 0 * u[0], updates)

        settings = {"optimizer": optimizer, "keep_optimizer": keep, "steps": 1, "seed": seed}
        fs.simulate(federation, LINEAR, a.fedavg(aggregator=note), rounds=2, **settings)
        return np.concatenate([seen[1], seen[2]])

    first = noise(0)
    assert np.triu(np.corrcoef(np.concatenate([first, noise(1)])), 1).max() < 0.9
    np.testing.assert_array_equal(noise(0), first)


def test_the_servers_noise_follows_the_seed(federation, flat):
    algorithm = a.fedavg(server=adding_noise(jax.random.key(0)))

    def step(seed):
        simulation = fs.Simulation(federation, LINEAR, algorithm, optimizer=SGD, seed=seed)
        return flat(simulation.round(simulation.init())[0].variables) - flat(simulation.init().variables)

    assert np.corrcoef(step(0), step(1))[0, 1] < 0.9


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.sgd(WARM_UP),
        optax.MultiSteps(SGD, 4),
        optax.contrib.sam(SGD, ASCENT),
        optax.sgd(0.0),
        optax.scale_by_adam(),
        lambda round: optax.adam(WARM_UP),
    ],
    ids=["warm-up", "accumulation", "only SAM's ascent", "rate 0", "uphill", "by round"],
)
def test_an_optimiser_that_cannot_move_a_client_within_a_round_is_refused(federation, optimizer):
    with pytest.raises(fs.InputError, match=r"client\.schedule.*keep_optimizer"):
        fs.Simulation(federation, LINEAR, optimizer=optimizer, steps=1)


@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": optax.sgd(WARM_UP), "keep_optimizer": True, "steps": 1},
        {"optimizer": optax.sgd(WARM_UP), "steps": 2},
        {"optimizer": lambda round: optax.sgd(WARM_UP(round - 1)), "steps": 1},
    ],
)
def test_each_cure_that_the_refusal_names_works(federation, settings):
    loss = fs.simulate(federation, LINEAR, rounds=4, **settings).history["loss"]
    assert loss[4] < 0.9 * loss[0]


def test_accumulating_two_equal_gradients_is_one_step(trained):
    whole = {"batch_size": 128, "optimizer": SGD}
    expected = trained(**whole)
    np.testing.assert_allclose(
        trained(**whole | {"optimizer": optax.MultiSteps(SGD, 2)}, epochs=2), expected, atol=1e-6
    )
    server = optax.MultiSteps(optax.sgd(1.0), 2)
    np.testing.assert_allclose(trained(a.fedavg(server=server), rounds=2, **whole), expected, atol=1e-6)


@pytest.mark.parametrize("decay", [0, 0.1])
def test_sam_in_one_step_equals_sam_in_two(trained, decay):
    settings = {"batch_size": 128, "weight_decay": decay}
    opaque = trained(optimizer=optax.contrib.sam(SGD, ASCENT, opaque_mode=True), **settings)
    np.testing.assert_allclose(
        opaque, trained(optimizer=optax.contrib.sam(SGD, ASCENT), epochs=2, **settings), atol=1e-6
    )
    assert np.abs(opaque - trained(optimizer=SGD, **settings)).max() > 1e-4


@pytest.mark.parametrize(
    ("algorithm", "optimizer", "message"),
    [
        (a.fedavg(server=optax.lbfgs()), SGD, "server's optimiser needs the loss"),
        (a.fedavg(server=optax.polyak_sgd()), SGD, "server's optimiser needs the loss"),
        (a.fedavg(server=optax.sgd(0.0)), SGD, "server's optimiser never moves"),
        (None, optax.lookahead(SGD, 2, 0.5), "plain parameters"),
        (None, optax.contrib.dpsgd(0.1, 1.0, 1.0, 0), "not one for each example"),
        (a.qfedavg(), optax.sgd(WARM_UP), "takes the learning rate from"),
        (a.fednova(), optax.MultiSteps(optax.adam(0.1), 2), "takes the learning rate from"),
    ],
)
def test_an_optimiser_that_cannot_work_is_refused_with_the_reason(federation, algorithm, optimizer, message):
    with pytest.raises(fs.InputError, match=message):
        fs.Simulation(federation, LINEAR, algorithm, optimizer=optimizer, steps=4)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("client.epochs", 1e19),
        ("client.epochs", 10**9),
        ("client.steps", 2**31),
        ("algorithm", {"name": "ditto", "personal_epochs": 10**9}),
        ("engine.threads", 10**6),
        ("model", {"name": "wide_deep", "blocks": 10**6}),
        ("aggregator", {"name": "geometric_median", "iterations": 10**8}),
        ("client.optimizer", {"name": "lbfgs", "memory_size": 10**9}),
        ("client.schedule", {"name": "cosine_decay_schedule", "decay_steps": 10**30}),
    ],
)
def test_a_count_past_its_limit_is_refused(config, tmp_path, key, value):
    with pytest.raises(fs.InputError, match=r"less than or equal to|the most is|is too large"):
        fs.run(config, tmp_path / "run", {key: value})
