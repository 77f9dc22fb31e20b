"""Users' kinds of model, trained through the engine."""

import flax.linen as nn
import numpy as np
import optax
import pytest
from flax import nnx

import fedjax_sim as fs
from fedjax_sim.data.dataset import Scaling
from fedjax_sim.models._transfer import frozen_features

pytestmark = pytest.mark.usefixtures("quick_compiling")

RNG = np.random.default_rng(0)
LABELS = np.arange(120) % 2
TOKENS = RNG.integers(0, 4, (120, 5)) + 4 * LABELS[:, None]  # each class has its own four words


class LinenText(nn.Module):
    @nn.compact
    def __call__(self, ids, train):
        x = nn.BatchNorm(not train, momentum=0.5, name="norm")(nn.Embed(8, 6, name="embed")(ids))
        return nn.Dense(2)(nn.Dropout(0.2, deterministic=not train)(x.mean(1)))


class NNXText(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.embed, self.norm = nnx.Embed(8, 6, rngs=rngs), nnx.BatchNorm(6, momentum=0.5, rngs=rngs)
        self.dropout, self.output = nnx.Dropout(0.2, rngs=rngs), nnx.Linear(6, 2, rngs=rngs)

    def __call__(self, ids):
        return self.output(self.dropout(self.norm(self.embed(ids)).mean(1)))


def clients_of(x):
    return fs.partition.iid(fs.data.from_arrays(x[:90], LABELS[:90], x[90:], LABELS[90:]), clients=3, seed=0)


@pytest.mark.parametrize(("model", "algorithm"), [(LinenText, "fedbn"), (NNXText, "moon")])
def test_token_models_with_dropout_and_batch_norm_learn(model, algorithm):
    algorithm = getattr(fs.algorithms, algorithm)()
    result = fs.simulate(clients_of(TOKENS), model(), algorithm, optimizer=optax.sgd(0.3), batch_size=8, rounds=4)
    assert result.history.loss.iloc[0] > 0.4
    assert result.history.accuracy.iloc[-1] == 1
    assert result.history.loss.iloc[-1] < 0.15


@pytest.mark.parametrize(
    ("model", "x"),
    [
        (fs.models.LSTM(classes=2, hidden=(6,), dropout=0.1), np.eye(8)[TOKENS]),
        (fs.models.Transformer(classes=2, vocabulary=8, width=8, layers=1, dropout=0.1), TOKENS),
    ],
    ids=["lstm on measurements", "transformer on tokens"],
)
def test_the_built_in_sequence_models_learn(model, x):
    result = fs.simulate(clients_of(x), model, optimizer=optax.adam(0.03), batch_size=8, rounds=5)
    assert result.history.loss.iloc[0] > 0.4
    assert result.history.loss.iloc[-1] < 0.15


def test_transfer_is_its_head_trained_on_the_frozen_features(small_weights):
    images = (RNG.integers(0, 128, (120, 6, 6, 1)) + 100 * LABELS[:, None, None, None]).astype(np.uint8)
    model = fs.models.Transfer(classes=2, weights=small_weights(), size=32)
    features = frozen_features(model, images, Scaling(255))
    options = {"optimizer": optax.adam(0.03), "batch_size": 8, "epochs": 5, "rounds": 4}
    result = fs.simulate(clients_of(images), model, **options)
    plain = fs.simulate(clients_of(features), fs.models.DNN(classes=2, hidden=()), **options)
    np.testing.assert_allclose(result.history[["loss", "mb"]], plain.history[["loss", "mb"]], rtol=1e-3)
    assert result.history.accuracy.iloc[-1] > 0.9
