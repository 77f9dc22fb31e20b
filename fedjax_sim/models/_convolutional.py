"""Convolutional networks. Each maps images (B, H, W, C) to outputs (B, classes)."""

import math

import flax.linen as nn
import jax

from fedjax_sim._options import BelowOne, Count
from fedjax_sim.models._blocks import BuiltIn, Head, Padding, flatten, pool, require_images

_PAD = "with padding: same it needs only 4×4"


class CNN(BuiltIn):
    """Three 3×3 convolutions and a dense layer of 64 (Jimenez-Gutierrez et al. 2026).

    Attributes:
        padding: `valid` needs images of 18×18 or more, `same` of 4×4.
        head: MOON's projection head: its width, or true for 256.
    """

    classes: Count = 10
    padding: Padding = "valid"
    head: Head = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        require_images(self, x.shape, *((18, _PAD) if self.padding == "valid" else (4, "")))
        x = pool(nn.relu(self.conv(32, 3, self.padding, "conv1")(x)))
        x = pool(nn.relu(self.conv(64, 3, self.padding, "conv2")(x)))
        x = nn.relu(self.conv(64, 3, self.padding, "conv3")(x))
        x = nn.relu(self.dense(64, "dense1")(flatten(x)))
        return self.output(x, self.classes, self.head)


class CNN5(BuiltIn):
    """Two 5×5 convolutions and a dense layer of 512, as in the FedAvg paper (McMahan et al. 2017).

    Attributes:
        channels: of the two convolutions.
        hidden: the width of each dense layer.
        padding: `valid` needs images of 16×16 or more, `same` of 4×4. The paper has `same`.
        head: MOON's projection head: its width, or true for 256.
    """

    classes: Count = 10
    channels: tuple[Count, Count] = (32, 64)
    hidden: tuple[Count, ...] = (512,)
    padding: Padding = "valid"
    head: Head = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        require_images(self, x.shape, *((16, _PAD) if self.padding == "valid" else (4, "")))
        for i, channels in enumerate(self.channels, 1):
            x = pool(nn.relu(self.conv(channels, 5, self.padding, f"conv{i}")(x)))
        x = flatten(x)
        for i, width in enumerate(self.hidden, 1):
            x = nn.relu(self.dense(width, f"dense{i}")(x))
        return self.output(x, self.classes, self.head)


class LeNet5(BuiltIn):
    """Two 5×5 convolutions with batch norm, then dense layers of 120 and 84 (as in FL-bench).

    Attributes:
        batch_norm: normalise after each convolution.
        padding: `valid` needs images of 16×16 or more, `same` of 4×4.
        head: MOON's projection head: its width, or true for 256.
    """

    classes: Count = 10
    batch_norm: bool = True
    padding: Padding = "valid"
    head: Head = False

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        require_images(self, x.shape, *((16, _PAD) if self.padding == "valid" else (4, "")))
        for i, channels in enumerate((6, 16), 1):
            x = self.conv(channels, 5, self.padding, f"conv{i}")(x)
            if self.batch_norm:
                # PyTorch's momentum. With Flax's 0.99 the statistics lag rounds behind the weights.
                x = nn.BatchNorm(use_running_average=not train, momentum=0.9, name=f"norm{i}")(x)
            x = pool(nn.relu(x))
        x = nn.relu(self.dense(120, "dense1")(flatten(x)))
        x = nn.relu(self.dense(84, "dense2")(x))
        return self.output(x, self.classes, self.head)


class SmallCNN(BuiltIn):
    """Two 3×3 convolutions and a dense layer of 128 with dropout (Metta and Tulasi 2025).

    Attributes:
        dropout: the share of the dense layer's units dropped in training.
        padding: `same` needs images of 4×4 or more, `valid` of 10×10.
        head: MOON's projection head: its width, or true for 256.
    """

    classes: Count = 10
    dropout: BelowOne = 0.2
    padding: Padding = "same"
    head: Head = False

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        require_images(self, x.shape, *((10, _PAD) if self.padding == "valid" else (4, "")))
        x = pool(nn.relu(self.conv(32, 3, self.padding, "conv1")(x)))
        x = pool(nn.relu(self.conv(64, 3, self.padding, "conv2")(x)))
        x = nn.relu(self.dense(128, "dense1")(flatten(x)))
        x = nn.Dropout(self.dropout, deterministic=not train)(x)
        return self.output(x, self.classes, self.head)


class ResNet9(BuiltIn):
    """The residual network with group norm that Jimenez-Gutierrez et al. (2026) call ResNet9+.

    Attributes:
        width: channels of the first convolution; later ones have 2, 4, 8 and 16 times as many.
        head: MOON's projection head: its width, or true for 256.
    """

    classes: Count = 10
    width: Count = 64
    head: Head = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        require_images(self, x.shape, 32)

        def unit(x: jax.Array, channels: int, label: str) -> jax.Array:
            x = self.conv(channels, 3, "same", f"conv{label}")(x)
            return nn.relu(nn.GroupNorm(math.gcd(32, channels), epsilon=1e-5, name=f"norm{label}")(x))

        x = unit(x, self.width, "1")
        for stage, residual in enumerate((True, False, True, True), 2):
            channels = self.width * 2 ** (stage - 1)
            x = pool(unit(x, channels, f"{stage}"))
            if residual:
                x = x + unit(unit(x, channels, f"{stage}a"), channels, f"{stage}b")
        return self.output(flatten(pool(x)), self.classes, self.head)
