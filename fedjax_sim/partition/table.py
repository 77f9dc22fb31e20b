"""A federation as a table with a row per client."""

import numpy as np
import pandas as pd

from fedjax_sim.partition.clients import Clients
from fedjax_sim.partition.skew_measures import tally


def client_table(clients: Clients) -> pd.DataFrame:
    """`client`, `name`, and the rows that it trains on: `size` in all, and `class_<label>` of each class.

    Rows that are held out are counted in `validation_size`, `holdout_size` and `server_size`.
    """
    table = pd.DataFrame({"client": np.arange(len(clients)), "name": clients.names, "size": clients.sizes})
    for held in ("validation", "holdout", "server"):
        if (mask := getattr(clients, held)) is not None:
            table[f"{held}_size"] = np.bincount(clients.owner[mask], minlength=len(clients))
    data, rows = clients.data, clients.rows
    if data.task != "classification":
        return table
    counts = tally(clients.owner[rows], data.y_train[rows], len(clients), data.classes)
    return pd.concat([table, pd.DataFrame(counts, columns=[f"class_{name}" for name in data.class_names])], axis=1)
