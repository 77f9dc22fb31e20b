"""Models as people write them: with a softmax at the end, or inside a container that knows nothing of the mode."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import fedjax_sim as fs

pytestmark = pytest.mark.usefixtures("quick_compiling")


def ending_in(last):
    return nn.Sequential([nn.Dense(4), nn.sigmoid, nn.Dense(3), last])


@pytest.mark.parametrize(
    "model",
    [
        ending_in(nn.softmax),
        ending_in(nn.sigmoid),
        ending_in(lambda z: jnp.exp(z) / jnp.exp(z).sum(axis=1, keepdims=True)),
        ending_in(lambda z: jnp.exp(nn.log_softmax(z))),
        ending_in(lambda z: jnp.clip((nn.softmax(z) + nn.softmax(2 * z)) / 2, 1e-7, 1)),
        ending_in(jax.jit(nn.softmax)),
        nnx.Sequential(nnx.Linear(5, 3, rngs=nnx.Rngs(0)), nnx.softmax),
    ],
)
def test_probabilities_are_refused_under_the_default_loss(federation, model):
    with pytest.raises(fs.InputError, match="ends in a softmax or a sigmoid"):
        fs.Simulation(federation, model)


@pytest.mark.parametrize(
    "last",
    [nn.log_softmax, nn.silu, nn.elu, lambda z: jnp.log(nn.softmax(z)), lambda z: 60 * nn.sigmoid(z) - 30],
)
def test_logits_are_accepted_whatever_they_are_made_of(federation, last):
    assert fs.Simulation(federation, ending_in(last)).init().round == 0


def test_probabilities_train_as_logits_do_under_a_loss_that_suits_them(federation, flat):
    def likelihood(p, labels):
        return -jnp.log(p[jnp.arange(len(p)), labels])

    found, expected = (
        flat(fs.simulate(federation, ending_in(last), rounds=1, optimizer=optax.sgd(0.3), loss=loss).variables)
        for last, loss in ((nn.softmax, likelihood), (jnp.asarray, None))
    )
    np.testing.assert_allclose(found, expected, atol=1e-6)


def normalised(x, train):
    return nn.Dense(3)(nn.BatchNorm(use_running_average=not train, momentum=0.0)(x))


class ByArgument(nn.Module):
    @nn.compact
    def __call__(self, x, train=False):
        return normalised(x, train)


class Required(nn.Module):
    @nn.compact
    def __call__(self, x, *, deterministic):
        return normalised(x, not deterministic)


class ByField(nn.Module):
    training: bool = False

    def setup(self):
        self.norm, self.output = nn.BatchNorm(use_running_average=not self.training, momentum=0.0), nn.Dense(3)

    def __call__(self, x):
        return self.output(self.norm(x))


class Forgetful(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return ByArgument()(x)


class Frozen(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return ByArgument()(x, False) + ByArgument()(x, train=False) + ByField(training=False)(x)


class NNXByArgument(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.norm, self.output = nnx.BatchNorm(5, momentum=0.0, rngs=rngs), nnx.Linear(5, 3, rngs=rngs)

    def __call__(self, x, train=False):
        return self.output(self.norm(x, use_running_average=not train))


def statistics(federation, model):
    result = fs.simulate(federation, model, fs.algorithms.centralised(), rounds=1, batch_size=240)
    return jax.tree.leaves(result.variables["batch_stats"])


@pytest.mark.parametrize(
    "model",
    [
        nn.Sequential([ByArgument()]),
        nn.Sequential([nn.Sequential([Required()])]),
        nn.Sequential([nn.remat(ByArgument)()]),
        nn.Sequential([ByField()]),
        Forgetful(),
        nnx.Sequential(NNXByArgument()),
    ],
    ids=["argument", "required", "remat", "field", "forgetful", "nnx"],
)
def test_an_inner_module_is_told_when_it_trains(federation, model):
    x = federation.data.x_train
    np.testing.assert_allclose(statistics(federation, model), [x.mean(axis=0), x.var(axis=0)], atol=1e-5)


def test_the_users_own_module_is_not_changed(federation):
    inner = ByField(training=True)
    fs.Simulation(federation, nn.Sequential([inner])).init()
    assert inner.training


def test_a_mode_that_the_model_gives_an_inner_module_is_kept(federation):
    np.testing.assert_array_equal(statistics(federation, Frozen()), [np.zeros(5), np.ones(5)] * 3)
