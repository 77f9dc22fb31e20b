"""FedArtML's optional class completion. It is not built in, because clients then share rows."""

import dataclasses

import numpy as np

import fedjax_sim as fs


def label_dirichlet(data: fs.data.Dataset, *, clients: int, alpha: float, seed: int) -> fs.partition.Clients:
    """The usual split, after which each client gets a copy of the first row of every class that it lacks."""
    owner = fs.partition.label_dirichlet(data, clients, alpha=alpha, seed=seed).owner
    lacks = np.ones((clients, data.classes), bool)
    lacks[owner, data.y_train] = False
    takers, classes = np.nonzero(lacks)
    first_rows = np.unique(data.y_train, return_index=True)[1]
    rows = np.concatenate([np.arange(len(owner)), first_rows[classes]])
    columns = {name: values[rows] for name, values in data.columns.items()}
    longer = dataclasses.replace(data, x_train=data.x_train[rows], y_train=data.y_train[rows], columns=columns)
    return fs.partition.from_indices(longer, np.concatenate([owner, takers]))
