"""What is timed, and how the benchmark talks to a contestant. Every contestant imports this: no JAX, no torch."""

import json
import os
import resource
import sys
import time
from collections.abc import Callable
from typing import NamedTuple, TextIO


class Workload(NamedTuple):
    """FedAvg with one local epoch a round and a fresh optimiser, then the accuracy on the test set."""

    data: str
    model: str
    train_size: int | None = None
    test_size: int | None = None
    clients: int = 30
    cohort: int = 30
    alpha: float | None = 0.28  # of the label Dirichlet; None is an equal, IID split
    optimizer: str = "adam"
    learning_rate: float = 1e-3
    batch_size: int = 64
    rounds_per_turn: int = 1


RESNET_WIDTH = 32
TEST_BATCH = 256
TEXT_LENGTH, TEXT_VOCABULARY = 80, 96  # characters in a row, and different ones
WORKLOADS = {
    "cnn": Workload("fashion_mnist", "cnn"),
    "cifar": Workload("cifar10", "cnn"),
    "dnn": Workload("covtype", "dnn", 120_000, 20_000),
    "many": Workload("mnist", "linear", None, None, 1000, 100, None, "sgd", 0.03, 10, rounds_per_turn=30),
    "lenet5": Workload("fashion_mnist", "lenet5", 30_000, 5_000, 10, 10),
    "small_cnn": Workload("fashion_mnist", "small_cnn", 15_000, 2_500, 10, 10),
    "stock": Workload("fashion_mnist", "stock", 12_000, 2_000, 10, 10),
    "resnet9": Workload("cifar10", "resnet9", 1_024, 500, 2, 2, None, learning_rate=5e-5),
}


def _usual(
    data: str, model: str, rows: tuple[int, int], clients: int, batch_size: int, learning_rate: float
) -> Workload:
    """Plain SGD on equal clients. Every batch is whole, so that torch.compile meets one shape."""
    return Workload(data, model, *rows, clients, clients, None, "sgd", learning_rate, batch_size)


USUAL = {
    "mlp": _usual("mnist", "mlp", (60_000, 9_728), 10, 10, 0.03),
    "cnn5": _usual("mnist", "cnn5", (12_000, 2_048), 10, 10, 0.03),
    "resnet20": _usual("cifar10", "resnet20", (4_096, 1_024), 2, 64, 0.03),
    "resnet18": _usual("cifar10", "resnet18", (800, 512), 2, 20, 0.0002),
    "mobilenet": _usual("cifar10", "mobilenet", (2_048, 512), 2, 32, 0.03),
    "lstm": _usual("text", "lstm", (2_400, 512), 2, 10, 0.3),
    "transformer": _usual("text", "transformer", (2_048, 512), 2, 32, 0.01),
}
WORKLOADS |= USUAL


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()


def serve(play_round: Callable[[], float], facts: dict[str, object], answers: TextIO = sys.stdout) -> None:
    """Answer each line of input, a number of rounds, with a line of JSON. `play_round` returns the accuracy."""
    for line in sys.stdin:
        started = time.perf_counter()
        accuracies = [play_round() for _ in range(int(line))]
        seconds = (time.perf_counter() - started) / len(accuracies)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        answer = {"seconds": seconds, "accuracy": accuracies[-1], "peak_bytes": peak, **facts}
        print(json.dumps(answer), file=answers, flush=True)
