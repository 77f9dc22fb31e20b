"""The study's network, with other answers to what it leaves unsaid."""

import flax.linen as nn
import jax

import fedjax_sim as fs


class Standardised(fs.models.CNN):
    """It sees Fashion-MNIST's pixels with mean 0 and sd 1."""

    def __call__(self, x: jax.Array) -> jax.Array:
        return super().__call__((x - 0.286) / 0.353)


class LeCun(nn.Module):
    """It starts from Flax's LeCun normal weights, in place of Keras' Glorot uniform."""

    classes: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for channels in (32, 64):
            x = nn.max_pool(nn.relu(nn.Conv(channels, (3, 3), padding="VALID")(x)), (2, 2), (2, 2))
        x = nn.relu(nn.Conv(64, (3, 3), padding="VALID")(x))
        return nn.Dense(self.classes)(nn.relu(nn.Dense(64)(x.reshape(len(x), -1))))
