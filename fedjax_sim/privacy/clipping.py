"""Clipping a tree to a norm, and moving that norm from round to round (Andrew et al. 2021)."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

from fedjax_sim._errors import InputError
from fedjax_sim.algorithms.local_rule import Tree


def clipped(tree: Tree, clip: jax.Array) -> tuple[Tree, jax.Array]:
    """`tree` with a norm of at most `clip`, and the norm that it had. If that is not finite, the result is zero."""
    norm = optax.tree.norm(tree)
    factor = clip / jnp.maximum(norm, clip)
    return jax.tree.map(lambda leaf: jnp.where(jnp.isfinite(norm), factor * leaf, 0), tree), norm


def noised(tree: Tree, deviation: jax.Array, key: jax.Array) -> Tree:
    """With Gaussian noise of its own on every value."""
    vector, unravel = ravel_pytree(tree)
    return unravel(vector + deviation * jax.random.normal(key, vector.shape, vector.dtype))


class Adaptation(NamedTuple):
    """The options of adaptive clipping."""

    quantile: float = 0.5
    rate: float = 0.2
    count_noise: float | None = None

    def split(self, noise: float, cohort: float) -> tuple[float, float]:
        """The multiplier for the update and the noise on the count, which together are one release at `noise`."""
        if not noise:
            return 0.0, self.count_noise or 0.0
        count_noise = max(cohort / 20, noise) if self.count_noise is None else self.count_noise
        if 2 * count_noise <= noise:
            raise InputError(
                f"privacy.count_noise is {count_noise:g}, so the count alone would spend all that a noise multiplier "
                f"of {noise:.4g} allows: it must be over half of that"
            )
        return (noise**-2 - (2 * count_noise) ** -2) ** -0.5, count_noise

    def next_clip(self, clip: float, norms: np.ndarray, noise: float, cohort: float) -> float:
        """`noise` is the draw that is added to the count. An update that is not finite counts as zero."""
        unclipped = ~np.isfinite(norms) | (norms <= clip)
        share = 0.5 + (np.sum(unclipped - 0.5) + noise) / cohort  # centred, so that one client moves the count by ½
        return clip * math.exp(-self.rate * (min(max(share, 0), 1) - self.quantile))
