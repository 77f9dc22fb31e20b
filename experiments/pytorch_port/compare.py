"""Train a CNN by FedAvg here and in PyTorch, from the same split, weights and batch order. Exits 1 if they differ.

    python experiments/pytorch_port/compare.py --torch-python PYTHON_WITH_TORCH [--root FASHION_MNIST_FOLDER]

`--mistake` gets one setting wrong on our side, to show what the check catches.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import optax

import fedjax_sim as fs

ROUNDS, RATE, MOMENTUM = 3, 0.01, 0.9
# Rounding now and then flips a ReLU or a pool's winner, and training amplifies that. So the run is kept short.
WEIGHT_TOLERANCE, ACCURACY_TOLERANCE = 1e-3, 0.01
MISTAKES = {
    "batch-order": {"seed": 1},  # the initial weights are given and every client trains, so only the order changes
    "weighting": {"algorithm": fs.algorithms.fedavg(weighting="uniform")},
    "kept-optimizer": {"keep_optimizer": True},
    "nesterov": {"optimizer": optax.sgd(RATE, MOMENTUM, nesterov=True)},
}


def state_dict(variables):
    """The CNN's weights, under PyTorch's names and in its layout."""
    converted = {}
    for name, layer in variables["params"].items():
        kernel = np.asarray(layer["kernel"])
        if name == "dense1":  # Flax flattens (height, width, channel), and PyTorch (channel, height, width)
            kernel = kernel.reshape(3, 3, 64, -1).transpose(2, 0, 1, 3).reshape(kernel.shape)
        converted[f"{name}.weight"] = kernel.transpose(3, 2, 0, 1) if kernel.ndim == 4 else kernel.T
        converted[f"{name}.bias"] = np.asarray(layer["bias"])
    return converted


def train_in_pytorch(python, clients, simulation, folder):
    """Each round's weights and accuracy."""
    data = clients.data
    images = {key: data.scaling(getattr(data, key)).transpose(0, 3, 1, 2) for key in ("x_train", "x_test")}
    np.savez(folder / "data.npz", **images, y_train=data.y_train.astype(np.int64), y_test=data.y_test)
    np.savez(folder / "round_0.npz", **state_dict(simulation.init().variables))
    rounds, ids = range(1, ROUNDS + 1), range(len(clients.sizes))
    plan = {
        "optimizer": {"lr": RATE, "momentum": MOMENTUM},
        "sizes": clients.sizes,
        "batches": [[simulation.batches(number, client) for client in ids] for number in rounds],
    }
    (folder / "plan.json").write_text(json.dumps(plan, default=np.ndarray.tolist))
    if subprocess.run([python, Path(__file__).with_name("with_torch.py"), folder]).returncode:
        sys.exit(f"the PyTorch side failed under {python}; name another Python with --torch-python")
    return [dict(np.load(folder / f"round_{number}.npz")) for number in rounds]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--torch-python", default=sys.executable, help="a Python that has torch and NumPy")
    parser.add_argument("--root", help="a folder with the Fashion-MNIST files; they are downloaded otherwise")
    parser.add_argument("--mistake", choices=MISTAKES)
    options = parser.parse_args()

    data = fs.data.load("fashion_mnist", root=options.root, train_size=600, test_size=500, normalise=True)
    clients = fs.partition.label_dirichlet(data, clients=4, alpha=1.0, balance=False, seed=0)
    model, settings = fs.models.CNN(classes=10), {"optimizer": optax.sgd(RATE, MOMENTUM), "batch_size": 32}
    simulation = fs.Simulation(clients, model, **settings)
    with tempfile.TemporaryDirectory() as folder:
        expected = train_in_pytorch(options.torch_python, clients, simulation, Path(folder))
    if options.mistake:
        settings |= MISTAKES[options.mistake]
        simulation = fs.Simulation(clients, model, initial_variables=simulation.init().variables, **settings)

    print("| Round | Largest difference in a weight | Our accuracy | PyTorch's | Difference |\n" + "|--:" * 5 + "|")
    state, agree = simulation.init(), True
    for theirs in expected:
        state, _ = simulation.round(state)
        apart = np.max([np.abs(ours - theirs[name]).max() for name, ours in state_dict(state.variables).items()])
        accuracy = simulation.evaluate(state)["accuracy"]
        gap = abs(accuracy - theirs["accuracy"])
        print(f"| {state.round} | {apart:.1e} | {accuracy:.3f} | {theirs['accuracy']:.3f} | {gap:.3f} |")
        agree &= apart <= WEIGHT_TOLERANCE and gap <= ACCURACY_TOLERANCE
    verdict = "Within" if agree else "Outside"
    print(f"\n{verdict} the tolerance of {WEIGHT_TOLERANCE} in a weight and {ACCURACY_TOLERANCE} in accuracy.")
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
