"""How far an optimiser moves under a constant gradient, which reveals its rate and how it weighs its steps."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from fedjax_sim._errors import InputError
from fedjax_sim.algorithms.local_rule import Tree
from fedjax_sim.algorithms.optimizers import CLIENT, client_update, initial_state


def displacement(
    optimizer: optax.GradientTransformation,
    params: Tree,
    steps: int | jax.Array = 1,
    gradient: float = 1.0,
    mu: float = 0.0,
) -> jax.Array:
    """The distance covered in `steps` under `gradient` and a proximal pull μ, by one number in each leaf's place."""

    def step(_: int, carry: tuple[Tree, optax.OptState]) -> tuple[Tree, optax.OptState]:
        v, state = carry
        g = jax.tree.map(lambda leaf: gradient + mu * leaf, v)
        updates, state = client_update(optimizer, g, state, v, jnp.ones(()), optax.tree.sum, lambda _: g)
        return optax.apply_updates(v, updates), state

    start = jax.tree.map(lambda _: jnp.zeros(()), params)
    carry = start, initial_state(CLIENT, optimizer, start)
    end, _ = step(0, carry) if isinstance(steps, int) and steps == 1 else jax.lax.fori_loop(0, steps, step, carry)
    return -jnp.stack(jax.tree.leaves(end)).min()  # the farthest, as an optimiser may freeze some leaves


def require_measurable_rate(optimizer: optax.GradientTransformation, params: Tree) -> None:
    """For a method that takes an optimiser's first step for its learning rate."""
    first = displacement(optimizer, params)
    if first < 0 or (first == 0 and displacement(optimizer, params, steps=1000) != 0):
        raise InputError(
            "this algorithm takes the learning rate from the local optimiser's first step, and this optimiser's first "
            "step does not go downhill. Use SGD at a rate that is constant within a round; client.schedule changes it "
            "between rounds"
        )


def require_plain_sgd(optimizer: optax.GradientTransformation, params: Tree) -> None:
    """For a method whose equations take each step to be the rate times the gradient."""
    zeros = jax.tree.map(lambda _: jnp.zeros(()), params)

    def stepped(state: optax.OptState, gradient: float) -> tuple[Tree, optax.OptState]:
        g = optax.tree.full_like(zeros, gradient)
        return client_update(optimizer, g, state, zeros, jnp.ones(()), optax.tree.sum, lambda _: g)

    def second_step_per_gradient(first: float, second: float) -> float:
        step, _ = stepped(stepped(initial_state(CLIENT, optimizer, zeros), first)[1], second)
        return min(map(float, jax.tree.leaves(step))) / second

    small = 2.0**-20  # so that no clipping acts on the second step
    rates = [second_step_per_gradient(*pair) for pair in ((small, small), (1.0, small), (small, 4 * small))]
    if not np.allclose(rates, rates[0], rtol=1e-4, atol=0):
        raise InputError(
            "this algorithm is defined for plain SGD only, without momentum or adaptive steps: set client.optimizer "
            "to {name: sgd, learning_rate: 0.1}, or in Python optimizer=optax.sgd(0.1)"
        )
