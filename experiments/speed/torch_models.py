"""The workloads' models in PyTorch: tuned (channels last, pooling before an in-place ReLU), or as tutorials have it."""

import math

import torch
from torch import Tensor, nn
from torch_usual_models import BODIES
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
        dx = _times_transpose(dy, weight.T) if context.needs_input_grad[0] else None
        return dx, _times_transpose(dy.T, x.T), dy.sum(0)


def _times_transpose(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(a, b, bias, "none", [], "")


class OneDnnLinear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return OneDnnProduct.apply(x.flatten(0, -2), self.weight, self.bias).unflatten(0, x.shape[:-1])


def _layers(name: str, classes: int, tuned: bool) -> list[nn.Module]:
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
            body = [dense(500), relu, dense(500), relu, dense(500), relu]
        case "mlp":
            body = [dense(200), relu, dense(200), relu]
        case "cnn5":
            body = [conv(32, 5), *halve, conv(64, 5), *halve, flatten, dense(512), relu]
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
        case _:
            body = BODIES[name]()
    return [*body, dense(classes)]


def build(name: str, example: Tensor, classes: int, onednn: bool, tuned: bool = True) -> tuple[nn.Module, int]:
    """The model, and the multiply-adds of its forward pass on one row."""
    model = nn.Sequential(*_layers(name, classes, tuned)).eval()
    counts = []

    def count(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if isinstance(layer, nn.LSTM | nn.MultiheadAttention):
            _, steps, width = inputs[0].shape
            attending = 2 * steps * width if isinstance(layer, nn.MultiheadAttention) else 0
            counts.append(
                steps * (attending + sum(weight.numel() for weight in layer.parameters() if weight.ndim == 2))
            )
        else:
            counts.append(output[0].numel() * layer.weight[0].numel())

    weighted = [layer for layer in model.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
    whole = [layer for layer in model.modules() if isinstance(layer, nn.LSTM | nn.MultiheadAttention)]
    hooks = [layer.register_forward_hook(count) for layer in weighted + whole]
    model(example)  # gives the lazy layers their shapes
    for hook in hooks:
        hook.remove()
    for layer in weighted:
        nn.init.xavier_uniform_(layer.weight)
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
        if onednn and type(layer) is nn.Linear and min(layer.weight.shape) >= 128:
            layer.__class__ = OneDnnLinear
    return model.to(memory_format=torch.channels_last) if tuned else model, sum(counts)
