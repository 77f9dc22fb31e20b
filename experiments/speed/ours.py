"""fedjax_sim as a contestant, through its public interface. usage: ours.py WORKLOAD FILE KERNEL WIDTH"""

import sys

import flax.linen as nn
import jax
import numpy as np
import optax
from workloads import RESNET_WIDTH, TEXT_VOCABULARY, WORKLOADS, serve

import fedjax_sim as fs


class Stock(nn.Module):
    """A user's own network, written with no thought of speed."""

    classes: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for channels in (32, 64):
            x = nn.avg_pool(nn.relu(nn.Conv(channels, (3, 3))(x)), (2, 2), (2, 2))
        return nn.Dense(self.classes)(nn.relu(nn.Dense(256)(x.reshape(len(x), -1))))


MODELS = {
    "cnn": fs.models.CNN,
    "dnn": fs.models.DNN,
    "linear": fs.models.Linear,
    "lenet5": fs.models.LeNet5,
    "small_cnn": fs.models.SmallCNN,
    "stock": Stock,
    "resnet9": lambda classes: fs.models.ResNet9(classes=classes, width=RESNET_WIDTH),
    "mlp": lambda classes: fs.models.DNN(classes=classes, hidden=(200, 200)),
    "cnn5": fs.models.CNN5,
    "resnet20": fs.models.ResNet20,
    "resnet18": fs.models.ResNet18,
    "mobilenet": fs.models.MobileNet,
    "lstm": lambda classes: fs.models.LSTM(classes=classes, vocabulary=TEXT_VOCABULARY),
    "transformer": lambda classes: fs.models.Transformer(classes=classes, vocabulary=TEXT_VOCABULARY),
}


def main(name: str, file: str, kernel: str, width: str) -> None:
    workload = WORKLOADS[name]
    with np.load(file) as arrays:
        data = fs.data.from_arrays(*(arrays[key] for key in ("x_train", "y_train", "x_test", "y_test")))
        rows = np.split(np.arange(len(data.y_train)), np.cumsum(arrays["sizes"])[:-1])
    everyone = workload.cohort == workload.clients
    simulation = fs.Simulation(
        fs.partition.from_indices(data, rows),
        MODELS[workload.model](classes=data.classes),
        fs.algorithms.fedavg() if everyone else fs.algorithms.rand(fraction=workload.cohort / workload.clients),
        optimizer=getattr(optax, workload.optimizer)(workload.learning_rate),
        batch_size=workload.batch_size,
        kernel=kernel,
        width=width,
    )
    state = simulation.init()

    def play_round() -> float:
        nonlocal state
        state, _ = simulation.round(state)
        return float(simulation.evaluate(state)["accuracy"])

    with fs.kernels.using(kernel):
        version = f"fedjax_sim {fs.__version__} on JAX {jax.__version__}, {fs.kernels.active()}"
    parameters = sum(leaf.size for leaf in jax.tree.leaves(state.variables["params"]))
    serve(play_round, {"version": version, "parameters": parameters})


if __name__ == "__main__":
    main(*sys.argv[1:])
