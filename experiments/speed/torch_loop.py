"""Hand-tuned FedAvg in PyTorch, the contestant to beat. usage: torch_loop.py WORKLOAD FILE default|onednn|compile

One single-threaded process per core, clients dealt out longest first, sums in shared memory, no DataLoader and no
optimiser object. Denormals are flushed, freed memory stays in the heap, and a linear model's clients are stacked.
"""

import ctypes
import itertools
import multiprocessing
import os
import sys

import numpy as np
import torch
import torch_models
from torch import Tensor
from torch.nn import functional
from workloads import WORKLOADS, serve

ADAM = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0.0, "amsgrad": False, "maximize": False}
TEST_BATCH = 256
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # glibc's malloc.h


class Federation:
    def __init__(self, name: str, file: str, variant: str, workers: int) -> None:
        self.workload, self.workers = WORKLOADS[name], workers
        with np.load(file) as arrays:
            self.x, self.x_test = (self._inputs(arrays[key]) for key in ("x_train", "x_test"))
            self.y, self.y_test = (torch.from_numpy(arrays[key]).long() for key in ("y_train", "y_test"))
            self.sizes = arrays["sizes"].tolist()
        self.starts = [0, *itertools.accumulate(self.sizes)]
        self.classes = int(self.y.max()) + 1
        self.model, self.multiply_adds = torch_models.build(
            self.workload.model, self.x[:2], self.classes, variant == "onednn"
        )
        self.forward = torch.compile(self.model) if variant == "compile" else self.model
        self.parameters = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        self.weights = [parameter.data for parameter in self.parameters]
        self.values = self.weights + [buffer for buffer in self.model.buffers() if buffer.is_floating_point()]
        self.sums = [torch.zeros(workers, *value.shape).share_memory_() for value in self.values]
        self.correct = torch.zeros(workers).share_memory_()
        self.barrier = multiprocessing.get_context("fork").Barrier(workers)
        self.round = 0

    def _inputs(self, array: np.ndarray) -> Tensor:
        x = torch.from_numpy(array / np.float32(255) if array.dtype == np.uint8 else array)  # NumPy asks for huge pages
        if self.workload.data == "text":
            return x.long()
        return x.flatten(1) if self.workload.model in ("linear", "dnn", "mlp") else x.permute(0, 3, 1, 2)

    def play_round(self, rank: int) -> float:
        """Every worker runs this, and ends with the same model."""
        self.barrier.wait()
        self.round += 1
        cohort = np.random.default_rng(self.round).choice(len(self.sizes), self.workload.cohort, replace=False)
        hands, loads = [[] for _ in range(self.workers)], [0] * self.workers
        for client in sorted(cohort.tolist(), key=self.sizes.__getitem__, reverse=True):
            lightest = loads.index(min(loads))
            hands[lightest].append(client)
            loads[lightest] += self.sizes[client]

        partial = [total[rank].zero_() for total in self.sums]
        if self.workload.model == "linear" and hands[rank]:
            torch._foreach_add_(partial, self._train_stack(hands[rank]), alpha=1 / len(cohort))
        else:
            self.model.train()
            start = [value.clone() for value in self.values]
            for client in hands[rank]:
                torch._foreach_copy_(self.values, start)
                self._train(client)
                torch._foreach_add_(partial, self.values, alpha=self.sizes[client] / sum(loads))
        self.barrier.wait()
        torch._foreach_copy_(self.values, [total.sum(0) for total in self.sums])

        self.model.eval()
        with torch.inference_mode():
            x, y = (tensor.tensor_split(self.workers)[rank] for tensor in (self.x_test, self.y_test))
            guesses = torch.cat([self.forward(batch).argmax(1) for batch in x.split(TEST_BATCH)])
            self.correct[rank] = (guesses == y).sum()
        self.barrier.wait()
        return float(self.correct.sum()) / len(self.y_test)

    def _train(self, client: int) -> None:
        """One epoch of Adam or of SGD, in place."""
        weights, size = self.weights, self.workload.batch_size
        rows = self.starts[client] + torch.randperm(self.sizes[client])
        adam = self.workload.optimizer == "adam"
        first, second = ([torch.zeros_like(w) for w in weights if adam] for _ in range(2))
        steps = [torch.zeros(())] * len(weights)
        for x, y in zip(self.x[rows].split(size), self.y[rows].split(size), strict=True):
            gradients = torch.autograd.grad(functional.cross_entropy(self.forward(x), y), self.parameters)
            if not adam:
                torch._foreach_add_(weights, gradients, alpha=-self.workload.learning_rate)
                continue
            # The fused update walks memory in order, whatever the strides say.
            gradients = [
                g if g.stride() == w.stride() else torch.empty_like(w).copy_(g)
                for g, w in zip(gradients, weights, strict=True)
            ]
            steps[0] += 1
            torch._fused_adam_(weights, gradients, first, second, [], steps, lr=self.workload.learning_rate, **ADAM)

    def _train_stack(self, clients: list[int]) -> list[Tensor]:
        """One epoch of SGD on every client at once, with the gradient by hand. Returns the sum of their models."""
        size, rate = self.workload.batch_size, self.workload.learning_rate
        starts = torch.tensor([self.starts[client] for client in clients])
        order = starts[:, None] + torch.rand(len(clients), self.sizes[0]).argsort(1)
        weight, bias = (w.repeat(len(clients), *[1] * w.ndim) for w in self.weights)
        for rows in order.split(size, dim=1):
            x = functional.embedding(rows, self.x)
            error = torch.baddbmm(bias[:, None], x, weight.mT).softmax(2) - functional.one_hot(
                self.y[rows], self.classes
            )
            weight.baddbmm_(error.mT, x, alpha=-rate / size)
            bias.sub_(error.sum(1), alpha=rate / size)
        return [weight.sum(0), bias.sum(0)]

    def follow(self, rank: int) -> None:
        torch.manual_seed(rank)
        while True:
            self.play_round(rank)


def main(name: str, file: str, variant: str) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 32 << 20)
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 1 << 30)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # a forked worker cannot start compilers of its own
    workers = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    federation = Federation(name, file, variant, workers)
    for rank in range(1, workers):
        multiprocessing.get_context("fork").Process(target=federation.follow, args=(rank,), daemon=True).start()
    facts = {
        "version": f"PyTorch {torch.__version__}",
        "parameters": sum(weight.numel() for weight in federation.weights),
        "multiply_adds": federation.multiply_adds,
    }
    serve(lambda: federation.play_round(0), facts)


if __name__ == "__main__":
    main(*sys.argv[1:])
