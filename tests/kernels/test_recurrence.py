"""Recurrent layers under `accelerate`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax

from fedjax_sim.kernels.equations import bodies
from tests.kernels.comparing import assert_close, native_calls, normal, on, with_second_derivatives


def layer(module, shape, **options):
    """The module as a function of its input and its weights, and values for them."""
    leaves, structure = jax.tree.flatten(jax.eval_shape(module.init, jax.random.key(0), np.zeros(shape, np.float32)))

    def apply(x, *weights):
        results = module.apply(jax.tree.unflatten(structure, weights), x, **options)
        return jnp.concatenate([part.ravel() for part in jax.tree.leaves(results)])

    return apply, *normal(shape, *(leaf.shape for leaf in leaves), scale=0.5)


@settings(max_examples=3)
@given(st.integers(1, 11), st.integers(2, 5), st.integers(1, 9), st.sampled_from([3, 16, 21]))
def test_an_lstm_of_any_shape_is_one_kernel(batch, steps, inputs, width):
    apply, *args = layer(nn.RNN(nn.OptimizedLSTMCell(width), return_carry=True), (batch, steps, inputs))
    assert "lstm_forward" in native_calls(on("native", apply), *args)
    assert_close(apply, *args)


@pytest.mark.parametrize(
    ("module", "options", "is_lstm"),
    [
        (nn.RNN(nn.LSTMCell(5), return_carry=True, reverse=True), {"seq_lengths": np.array([2, 4, 1])}, True),
        (nn.RNN(nn.OptimizedLSTMCell(5, activation_fn=nn.softplus)), {}, False),
        (nn.RNN(nn.GRUCell(5), return_carry=True), {}, False),
    ],
    ids=["separate gates, padded and reversed", "another activation", "gru"],
)
def test_other_cells(module, options, is_lstm):
    apply, *args = layer(module, (3, 4, 2), **options)
    assert ("lstm_forward" in native_calls(on("native", apply), *args)) == is_lstm
    assert_close(apply, *args)


def lstm_by_hand(xs, w, u):
    def step(state, x):
        h, c = state
        o, g, f, i = jnp.split(x @ u + h @ w, 4, axis=1)
        c = jnp.tanh(g) * nn.sigmoid(i) + c * nn.sigmoid(f)
        h = jnp.tanh(c) * nn.sigmoid(o)
        return (h, c), h

    (_, c), hs = lax.scan(step, (xs[0], xs[1]), xs, reverse=True)
    return hs + c[None]


def elman(xs, w, u):
    """It also counts its steps, and reads its weights outside their product."""
    step = lambda state, x: ((state[0] + 1, h := jnp.tanh(state[1] @ w + x @ u + w[:1])), h * state[0])  # noqa: E731
    return lax.scan(step, (1, xs[0]), xs)[1]


@pytest.mark.parametrize(("fn", "columns"), [(lstm_by_hand, 12), (elman, 3)])
def test_loops_written_by_hand_have_second_derivatives(fn, columns):
    args = normal((4, 2, 3), (3, columns), (3, columns), scale=0.5)
    assert ("lstm_forward" in native_calls(on("native", fn), *args)) == (fn is lstm_by_hand)
    assert_close(fn, *args, wrap=with_second_derivatives, paths=["native"])


@pytest.mark.parametrize(("fn", "columns"), [(lstm_by_hand, 12), (elman, 3)])
def test_stacked_clients_with_frozen_weights(fn, columns):
    def by_inputs(fn):
        return jax.grad(lambda xs, w, u: jnp.square(jax.vmap(fn, (0, 0, None))(xs, w, u)).sum())

    assert_close(fn, *normal((2, 4, 2, 3), (2, 3, columns), (3, columns), scale=0.5), wrap=by_inputs)


def test_nnx_layers_are_found_too():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)  # Flax's own NNX can lag behind the newest JAX

    def model():
        rngs = nnx.Rngs(0)
        return nnx.Sequential(
            nnx.RNN(nnx.OptimizedLSTMCell(3, 6, rngs=rngs)), nnx.LayerNorm(6, rngs=rngs), nnx.BatchNorm(6, rngs=rngs)
        )

    graph, weights, rest = nnx.split(model(), nnx.Param, ...)

    def apply(weights, x):
        return nnx.merge(graph, *jax.tree.map(lambda leaf: leaf, (weights, rest)))(x)  # copies, made within this trace

    (x,) = normal((2, 4, 3))
    assert native_calls(on("native", apply), weights, x) == ["lstm_forward", "norm_forward", "norm_forward"]
    assert_close(apply, weights, x, wrap=lambda fn: fn)


def test_no_step_adds_to_the_gradient_of_the_weights():
    def products_in_loops(fn):
        """The shapes of their results."""
        program = jax.make_jaxpr(jax.grad(lambda w: fn(xs, w, u).sum()))(w)
        steps = [eqn for loop in program.eqns if loop.primitive.name == "scan" for eqn in bodies(loop)[0].eqns]
        return {tuple(sorted(eqn.outvars[0].aval.shape)) for eqn in steps if eqn.primitive.name == "dot_general"}

    xs, w, u = normal((5, 2, 3), (3, 12), (3, 12))
    assert (3, 12) in products_in_loops(lstm_by_hand)
    assert products_in_loops(on("xla", lstm_by_hand)) == {(2, 12), (2, 3)}
