"""PyTorch's side of compare.py: FedAvg with an ordinary client. Needs torch and NumPy, and no JAX.

Usage: with_torch.py FOLDER. Reads data.npz, plan.json and round_0.npz there, and writes round_1.npz and so on.
"""

import json
import sys
from collections import OrderedDict
from pathlib import Path

import numpy as np
import torch
from torch import nn

folder = Path(sys.argv[1])
plan = json.loads((folder / "plan.json").read_text())
data = {name: torch.from_numpy(array) for name, array in np.load(folder / "data.npz").items()}
weights = {name: torch.from_numpy(array) for name, array in np.load(folder / "round_0.npz").items()}
model = nn.Sequential(
    OrderedDict(
        conv1=nn.Conv2d(1, 32, 3),
        down1=nn.Sequential(nn.ReLU(), nn.MaxPool2d(2)),
        conv2=nn.Conv2d(32, 64, 3),
        down2=nn.Sequential(nn.ReLU(), nn.MaxPool2d(2)),
        conv3=nn.Conv2d(64, 64, 3),
        flatten=nn.Sequential(nn.ReLU(), nn.Flatten()),
        dense1=nn.Linear(576, 64),
        relu=nn.ReLU(),
        output=nn.Linear(64, 10),
    )
)


def train(batches):
    model.load_state_dict(weights)
    optimizer = torch.optim.SGD(model.parameters(), **plan["optimizer"])
    for rows in batches:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(data["x_train"][rows]), data["y_train"][rows]).backward()
        optimizer.step()
    return {name: value.clone() for name, value in model.state_dict().items()}


for number, batches_by_client in enumerate(plan["batches"], 1):
    replies = [(size, train(batches)) for size, batches in zip(plan["sizes"], batches_by_client, strict=True)]
    weights = {name: sum(size * reply[name] for size, reply in replies) / sum(plan["sizes"]) for name in weights}
    model.load_state_dict(weights)
    with torch.no_grad():
        accuracy = (model(data["x_test"]).argmax(1) == data["y_test"]).double().mean()
    np.savez(folder / f"round_{number}.npz", accuracy=accuracy, **weights)
