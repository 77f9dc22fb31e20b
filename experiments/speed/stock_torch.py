"""What Flower and pfl share: the rows as tensors, and the model as PyTorch's tutorials write it."""

import functools

import numpy as np
import torch
import torch_models
from torch import Tensor
from workloads import WORKLOADS


class Task:
    """Everything is in memory and scaled beforehand, which is faster than a DataLoader with transforms."""

    def __init__(self, name: str, file: str) -> None:
        self.workload = WORKLOADS[name]
        with np.load(file) as arrays:
            x, x_test = (self._inputs(arrays[key]) for key in ("x_train", "x_test"))
            y, y_test = (torch.from_numpy(arrays[key]).long() for key in ("y_train", "y_test"))
            self.sizes = arrays["sizes"].tolist()
        self.clients = list(zip(x.split(self.sizes), y.split(self.sizes), strict=True))
        self.test = x_test, y_test
        torch.manual_seed(0)
        self.model, multiply_adds = torch_models.build(self.workload.model, x[:2], int(y.max()) + 1, False, tuned=False)
        self.optimizer = {"adam": torch.optim.Adam, "sgd": torch.optim.SGD}[self.workload.optimizer]
        parameters = sum(parameter.numel() for parameter in self.model.parameters())
        self.facts = {"parameters": parameters, "multiply_adds": multiply_adds}

    def _inputs(self, array: np.ndarray) -> Tensor:
        x = torch.from_numpy(array / np.float32(255) if array.dtype == np.uint8 else array)
        if self.workload.model in ("linear", "dnn"):
            return x.flatten(1)
        return x.permute(0, 3, 1, 2).clone(memory_format=torch.contiguous_format)

    def shuffled(self, client: int) -> list[Tensor]:
        order = torch.randperm(self.sizes[client])
        return [tensor[order] for tensor in self.clients[client]]


@functools.cache
def load(name: str, file: str) -> Task:
    """One a process, so that a worker reads the file and builds the model only in the turn that is not timed."""
    return Task(name, file)
