"""The workloads' models in PyTorch: tuned (channels last, pooling before an in-place ReLU), or as tutorials have it."""

import math

import torch
from torch import Tensor, nn
from workloads import RESNET_WIDTH


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class OneDnnProduct(torch.autograd.Function):
    """A dense layer on oneDNN, through a private operator. On some processors it is twice as fast as the default."""

    @staticmethod
    def forward(context, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(x, weight)
        return _times_transpose(x, weight, bias)

    @staticmethod
    def backward(context, dy: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, weight = context.saved_tensors
        return _times_transpose(dy, weight.T), _times_transpose(dy.T, x.T), dy.sum(0)


def _times_transpose(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(a, b, bias, "none", [], "")


class OneDnnLinear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return OneDnnProduct.apply(x, self.weight, self.bias)


def _layers(name: str, classes: int, onednn: bool, tuned: bool) -> list[nn.Module]:
    relu, pool, flatten = nn.ReLU(inplace=tuned), nn.MaxPool2d(2), nn.Flatten()
    halve = [pool, relu] if tuned else [relu, pool]
    conv, dense = nn.LazyConv2d, nn.LazyLinear

    def unit(channels: int, pooled: bool = False) -> list[nn.Module]:
        norm = nn.GroupNorm(math.gcd(32, channels), channels)
        return [conv(channels, 3, padding=1), norm, *(halve if pooled else [relu])]

    match name:
        case "linear":
            body = [flatten]
        case "dnn":
            hidden = OneDnnLinear if onednn else nn.Linear
            body = [dense(500), relu, hidden(500, 500), relu, hidden(500, 500), relu]
        case "cnn":
            body = [conv(32, 3), *halve, conv(64, 3), *halve, conv(64, 3), relu, flatten, dense(64), relu]
        case "lenet5":
            body = [layer for size in (6, 16) for layer in (conv(size, 5), nn.BatchNorm2d(size), *halve)]
            body += [flatten, dense(120), relu, dense(84), relu]
        case "small_cnn":
            body = [layer for size in (32, 64) for layer in (conv(size, 3, padding=1), *halve)]
            body += [flatten, dense(128), relu, nn.Dropout(0.2)]
        case "stock":
            body = [layer for size in (32, 64) for layer in (conv(size, 3, padding=1), relu, nn.AvgPool2d(2))]
            body += [flatten, dense(256), relu]
        case "resnet9":
            body = unit(RESNET_WIDTH)
            for factor in (2, 4, 8, 16):
                size = factor * RESNET_WIDTH
                body += unit(size, pooled=True) + ([Residual(*unit(size), *unit(size))] if factor != 4 else [])
            body += [pool, flatten]
    return [*body, dense(classes)]


def build(name: str, example: Tensor, classes: int, onednn: bool, tuned: bool = True) -> tuple[nn.Module, int]:
    """The model, and the multiply-adds of its forward pass on one row."""
    model = nn.Sequential(*_layers(name, classes, onednn, tuned)).eval()
    counts = []

    def count(layer: nn.Module, inputs: object, output: Tensor) -> None:
        counts.append(output[0].numel() * layer.weight[0].numel())

    weighted = [layer for layer in model.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
    hooks = [layer.register_forward_hook(count) for layer in weighted]
    model(example)  # gives the lazy layers their shapes
    for layer, hook in zip(weighted, hooks, strict=True):
        hook.remove()
        nn.init.xavier_uniform_(layer.weight)
        nn.init.zeros_(layer.bias)
    return model.to(memory_format=torch.channels_last) if tuned else model, sum(counts)
