"""The network of Optax's DP-SGD example, which is that of TensorFlow Privacy's tutorial."""

import flax.linen as nn


class Tutorial(nn.Module):
    classes: int = 10

    @nn.compact
    def __call__(self, x):
        init = nn.initializers.glorot_normal()
        x = nn.relu(nn.Conv(16, (8, 8), strides=2, padding="SAME", kernel_init=init)(x))
        x = nn.max_pool(x, (2, 2), strides=(1, 1))
        x = nn.relu(nn.Conv(32, (4, 4), strides=2, padding="VALID", kernel_init=init)(x))
        x = nn.max_pool(x, (2, 2), strides=(1, 1))
        x = nn.relu(nn.Dense(32, kernel_init=init)(x.reshape(len(x), -1)))
        return nn.Dense(self.classes, kernel_init=init)(x)
