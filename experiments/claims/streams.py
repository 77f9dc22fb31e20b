"""A selector whose randomness also depends on an option, so that a method can meet a copy of itself."""

import numpy as np


def half(rng: np.random.Generator, sizes: np.ndarray, *, stream: int) -> np.ndarray:
    """Half of the clients, drawn uniformly."""
    own = np.random.default_rng([stream, int(rng.integers(2**62))])
    return np.sort(own.choice(len(sizes), len(sizes) // 2, replace=False))
