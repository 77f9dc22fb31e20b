"""Dense layers with few outputs, such as a classifier's last.

The kernel takes their weights transposed, so that its vectors run along the inputs and no lane is spare.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

_LEAST_INPUTS, _MOST_OUTPUTS = 128, 16


def suits(weights: tuple[int, ...]) -> bool:
    return len(weights) == 2 and weights[0] >= _LEAST_INPUTS and 0 < weights[1] <= _MOST_OUTPUTS


def turning(like: Any) -> Callable[[Any], Any]:
    """A function that transposes such weights in a tree, to the kernel's layout or back.

    Turn them before a loop and back within it, or XLA transposes them in every step.
    """
    turned = jax.tree.map(lambda leaf: suits(jnp.shape(leaf)), like)
    return lambda tree: jax.tree.map(lambda leaf, narrow: leaf.T if narrow else leaf, tree, turned)


def fori_loop(lower: Any, upper: Any, body: Callable[[Any, Any], Any], carry: Any) -> Any:
    """`jax.lax.fori_loop`, which carries such weights as the kernel reads them."""
    turn = turning(carry)
    return turn(jax.lax.fori_loop(lower, upper, lambda i, stored: turn(body(i, turn(stored))), turn(carry)))
