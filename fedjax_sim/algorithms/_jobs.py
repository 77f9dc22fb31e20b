"""Work that has been sent to clients."""

from typing import NamedTuple

import numpy as np

from fedjax_sim.algorithms._local_rule import Variables


class Jobs(NamedTuple):
    """Some jobs, with a row for each in every field: who does it, and the model that it starts from."""

    client: np.ndarray
    model: tuple[Variables, ...]
