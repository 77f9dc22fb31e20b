"""pfl as a contestant: one single-threaded PyTorch worker per core, joined over loopback.

usage: with_pfl.py WORKLOAD FILE. That process is worker 0, and starts the others with their rank as a third argument.
"""

import functools
import itertools
import os
import socket
import subprocess
import sys
from collections.abc import Callable
from importlib.metadata import version

import numpy as np
import stock_torch
import torch
from workloads import TEST_BATCH, cores, serve


def join(task: stock_torch.Task) -> Callable[[], float]:
    """Meets the other workers, and returns this one's share of a round."""
    # pfl looks for the other workers as it is imported, so the environment must be ready by now.
    from pfl.aggregate.simulate import SimulatedBackend
    from pfl.aggregate.weighting import WeightByDatapoints
    from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
    from pfl.callback.central_evaluation import CentralEvaluationCallback
    from pfl.data.dataset import Dataset
    from pfl.data.federated_dataset import FederatedDataset
    from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
    from pfl.metrics import Metrics, Weighted
    from pfl.model.pytorch import PyTorchModel

    if torch.distributed.get_world_size() != cores():
        sys.exit("pfl is not running on every core")
    torch.set_num_threads(1)
    workload, network = task.workload, task.model

    @torch.no_grad()
    def metrics(x: torch.Tensor, y: torch.Tensor) -> dict[str, Weighted]:
        return {"accuracy": Weighted(int((network(x).argmax(1) == y).sum()), len(y))}

    network.metrics, network.loss = metrics, lambda x, y: torch.nn.functional.cross_entropy(network(x), y)
    model = PyTorchModel(network, task.optimizer, central_optimizer=torch.optim.SGD(network.parameters(), lr=1.0))
    # pfl's own samplers draw with replacement, or in a fixed cycle. Every worker draws the same cohorts from this one.
    rng = np.random.default_rng(0)
    draws = (k for _ in itertools.count() for k in rng.permutation(workload.clients)[: workload.cohort].tolist())
    users = FederatedDataset(
        lambda client: Dataset(task.shuffled(client), user_id=client),
        functools.partial(next, draws),
        user_id_to_weight=dict(enumerate(task.sizes)),  # balances the workers
    )
    backend = SimulatedBackend(users, None, postprocessors=[WeightByDatapoints()])
    training = NNTrainHyperParams(
        local_num_epochs=1, local_learning_rate=workload.learning_rate, local_batch_size=workload.batch_size
    )
    scoring = NNEvalHyperParams(local_batch_size=TEST_BATCH)
    evaluation = CentralEvaluationCallback(Dataset(task.test), scoring, format_fn=str)
    algorithm, rounds = FederatedAveraging(), itertools.count(1)

    def play_round() -> float:
        # The algorithm remembers its round, so raising the limit by one plays one. Clients are scored on their own
        # rows only in the first, which is not timed.
        number = next(rounds)
        limits = NNAlgorithmParams(
            central_num_iterations=number,
            evaluation_frequency=sys.maxsize,
            train_cohort_size=workload.cohort,
            val_cohort_size=0,
        )
        algorithm.run(limits, backend, model, training, scoring, send_metrics_to_platform=False)
        _, scores = evaluation.after_central_iteration(Metrics(), model, central_iteration=number)
        return scores["accuracy"].overall_value

    return play_round


def lead(name: str, file: str) -> None:
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
    os.environ["PFL_WORKER_ADDRESSES"] = ",".join([address] * cores())
    os.environ["PFL_WORKER_RANK"] = "0"
    os.environ["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
    commands = [[sys.executable, __file__, name, file, str(rank)] for rank in range(1, cores())]
    followers = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=sys.stderr, bufsize=0) for command in commands]
    task = stock_torch.load(name, file)
    own_share = join(task)

    def play_round() -> float:
        for follower in followers:
            follower.stdin.write(b"\n")
        return own_share()

    serve(play_round, {"version": f"pfl {version('pfl')}", **task.facts})


def follow(name: str, file: str, rank: str) -> None:
    os.environ["PFL_WORKER_RANK"] = rank
    own_share = join(stock_torch.load(name, file))
    for _ in sys.stdin:  # left to itself, it would train the next round's clients before the clock starts
        own_share()


if __name__ == "__main__":
    (follow if len(sys.argv) > 3 else lead)(*sys.argv[1:])
