"""Residual networks. Each maps images (B, H, W, C) of any size to outputs (B, classes)."""

import math
from collections.abc import Sequence
from typing import Literal

import flax.linen as nn
import jax

from fedjax_sim._options import Count
from fedjax_sim.models._blocks import BuiltIn, Head, require_images

Norm = Literal["batch", "group"]


class _Normalised(BuiltIn):
    """Convolutions without a bias, each followed by a norm."""

    classes: Count = 10
    norm: Norm = "batch"
    groups: Count = 2
    head: Head = False

    @nn.nowrap
    def unit(
        self, x: jax.Array, name: str, train: bool, channels: int, size: int, stride: int = 1, depthwise: bool = False
    ) -> jax.Array:
        groups = channels if depthwise else 1
        x = nn.Conv(
            channels,
            (size, size),
            stride,
            size // 2,
            feature_group_count=groups,
            use_bias=False,
            kernel_init=self.kernel_init,
            name=f"conv{name}",
        )(x)
        if self.norm == "group":
            return nn.GroupNorm(math.gcd(self.groups, channels), epsilon=1e-5, name=f"norm{name}")(x)
        return nn.BatchNorm(use_running_average=not train, momentum=0.9, name=f"norm{name}")(x)

    @nn.nowrap
    def stages(self, x: jax.Array, train: bool, widths: Sequence[int], blocks: int) -> jax.Array:
        """He et al.'s basic blocks. Each stage after the first halves the image, and projects its shortcut."""
        for stage, width in enumerate(widths, 1):
            for block in range(1, blocks + 1):
                name, stride = f"{stage}_{block}", 2 if stage > 1 and block == 1 else 1
                branch = nn.relu(self.unit(x, f"{name}a", train, width, 3, stride))
                branch = self.unit(branch, f"{name}b", train, width, 3)
                x = nn.relu(branch + (x if stride == 1 else self.unit(x, f"{name}_shortcut", train, width, 1, stride)))
        return self.output(x.mean((1, 2)), self.classes, self.head)


class ResNet20(_Normalised):
    """The residual network for CIFAR, with three stages of 16, 32 and 64 channels (He et al. 2016).

    Attributes:
        width: channels of the first stage.
        blocks: in each stage. 5 gives ResNet-32, and 9 ResNet-56.
        norm: `batch` or `group`.
        groups: of a group norm.
        head: MOON's projection head: its width, or true for 256.
    """

    width: Count = 16
    blocks: Count = 3

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        require_images(self, x.shape, 1)
        x = nn.relu(self.unit(x, "0", train, self.width, 3))
        return self.stages(x, train, [self.width * factor for factor in (1, 2, 4)], self.blocks)


class ResNet18(_Normalised):
    """ResNet-18 with group norm, as in federated benchmarks (He et al. 2016; Reddi et al. 2021).

    Attributes:
        width: channels of the first of its four stages.
        stem: `small` is one 3×3 convolution. `imagenet` is a 7×7 one and a pool, which quarter each side.
        norm: `batch` or `group`.
        groups: of a group norm.
        head: MOON's projection head: its width, or true for 256.
    """

    norm: Norm = "group"
    width: Count = 64
    stem: Literal["small", "imagenet"] = "small"

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        require_images(self, x.shape, 1)
        if self.stem == "small":
            x = nn.relu(self.unit(x, "0", train, self.width, 3))
        else:
            x = nn.max_pool(nn.relu(self.unit(x, "0", train, self.width, 7, 2)), (3, 3), (2, 2), ((1, 1), (1, 1)))
        return self.stages(x, train, [self.width * factor for factor in (1, 2, 4, 8)], 2)


class MobileNet(_Normalised):
    """A small network of MobileNetV2's inverted residual blocks (Sandler et al. 2018).

    Attributes:
        width: channels of the first convolution.
        blocks: the output channels and the stride of each.
        expansion: a block's depthwise layer has this many times its input's channels.
        norm: `batch` or `group`.
        groups: of a group norm.
        head: MOON's projection head: its width, or true for 256.
    """

    width: Count = 16
    blocks: tuple[tuple[Count, Count], ...] = ((24, 1), (24, 1), (32, 2), (32, 1), (64, 2), (64, 1))
    expansion: Count = 6

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        require_images(self, x.shape, 1)
        x = nn.relu(self.unit(x, "0", train, self.width, 3))
        for i, (channels, stride) in enumerate(self.blocks, 1):
            wide = self.expansion * x.shape[-1]
            branch = nn.relu6(self.unit(x, f"{i}_expand", train, wide, 1))
            branch = nn.relu6(self.unit(branch, f"{i}_depthwise", train, wide, 3, stride, depthwise=True))
            branch = self.unit(branch, f"{i}_project", train, channels, 1)
            x = x + branch if stride == 1 and channels == x.shape[-1] else branch
        return self.output(x.mean((1, 2)), self.classes, self.head)
