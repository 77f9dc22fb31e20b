"""Karimireddy, He and Jaggi (2021). Learning from history for Byzantine robust optimization."""

from typing import Annotated

import jax
import numpy as np
from pydantic import Field

from fedjax_sim._options import Positive, checked
from fedjax_sim.algorithms.aggregators import StatefulAggregator
from fedjax_sim.algorithms.defences._cohort import Cohort, average, clipped, weighs_equally
from fedjax_sim.algorithms.local_rule import Tree


@checked
def centred_clipping(
    *, radius: Positive = 1.0, iterations: Annotated[int, Field(ge=1, le=10_000)] = 1
) -> StatefulAggregator:
    """Moves last round's result by the mean of the clipped differences from it (Karimireddy et al. 2021)."""

    def init(variables: Tree, clients: int) -> np.ndarray:
        return np.zeros(sum(leaf.size for leaf in jax.tree.leaves(variables)))

    @weighs_equally("by default")
    def update(updates: Tree, weights: jax.Array, centre: np.ndarray) -> tuple[Tree, np.ndarray, dict]:
        cohort = Cohort.of(updates, weights)
        for _ in range(iterations):
            centre = centre + average(clipped(cohort.rows - centre, radius), cohort.shares)
        return cohort.unflatten(centre), centre, {}

    return StatefulAggregator(init, update)
