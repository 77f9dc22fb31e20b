"""The residual, mobile, recurrent and attention networks in PyTorch, with the layers of the built-in ones."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from workloads import TEXT_LENGTH, TEXT_VOCABULARY

Norm = Callable[[int], nn.Module]


def _unit(inputs: int, outputs: int, size: int, stride: int, norm: Norm, groups: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False), norm(outputs)]


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, norm: Norm) -> None:
        super().__init__()
        stride = 1 if inputs == outputs else 2
        self.branch = nn.Sequential(
            *_unit(inputs, outputs, 3, stride, norm), nn.ReLU(True), *_unit(outputs, outputs, 3, 1, norm)
        )
        self.shortcut = nn.Sequential(*(_unit(inputs, outputs, 1, stride, norm) if stride > 1 else []))

    def forward(self, x: Tensor) -> Tensor:
        return self.branch(x).add_(self.shortcut(x)).relu_()


class InvertedBlock(nn.Sequential):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        wide, norm = 6 * inputs, nn.BatchNorm2d
        expand, depthwise = _unit(inputs, wide, 1, 1, norm), _unit(wide, wide, 3, stride, norm, groups=wide)
        super().__init__(*expand, nn.ReLU6(True), *depthwise, nn.ReLU6(True), *_unit(wide, outputs, 1, 1, norm))
        self.residual = inputs == outputs

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).add_(x) if self.residual else super().forward(x)


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.lstm = nn.Embedding(TEXT_VOCABULARY, 8), nn.LSTM(8, 256, 2, batch_first=True)
        for second_bias in self.lstm.bias_hh_l0, self.lstm.bias_hh_l1:  # the model has one bias for each gate
            second_bias.requires_grad_(False).zero_()

    def forward(self, x: Tensor) -> Tensor:
        return self.lstm(self.embedding(x))[0][:, -1]


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.positions = nn.Embedding(TEXT_VOCABULARY, 128), nn.Parameter(torch.zeros(TEXT_LENGTH, 128))
        options = {"dropout": 0, "activation": "gelu", "batch_first": True, "norm_first": True}
        self.layers = nn.Sequential(*(nn.TransformerEncoderLayer(128, 4, 512, **options) for _ in range(2)))

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(self.embedding(x) + self.positions).mean(1)


def _around(blocks: list[nn.Module], width: int, norm: Norm) -> list[nn.Module]:
    return [*_unit(3, width, 3, 1, norm), nn.ReLU(True), *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten()]


def _resnet(widths: list[int], norm: Norm) -> list[nn.Module]:
    return _around(
        [BasicBlock(a, b, norm) for a, b in zip([widths[0], *widths], widths, strict=False)], widths[0], norm
    )


def _mobilenet() -> list[nn.Module]:
    blocks = [(16, 24, 1), (24, 24, 1), (24, 32, 2), (32, 32, 1), (32, 64, 2), (64, 64, 1)]
    return _around([InvertedBlock(*block) for block in blocks], 16, nn.BatchNorm2d)


# Each model's layers under the output layer.
BODIES: dict[str, Callable[[], list[nn.Module]]] = {
    "resnet20": lambda: _resnet([16] * 3 + [32] * 3 + [64] * 3, nn.BatchNorm2d),
    "resnet18": lambda: _resnet([64, 64, 128, 128, 256, 256, 512, 512], lambda channels: nn.GroupNorm(2, channels)),
    "mobilenet": _mobilenet,
    "lstm": lambda: [Recurrent()],
    "transformer": lambda: [Encoder()],
}
