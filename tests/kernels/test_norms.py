"""Flax's normalisation layers under `accelerate`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax

from tests.kernels.comparing import assert_close, native_calls, normal, on, quick_jit, with_second_derivatives

NORMS = {
    "batch": lambda groups: nn.BatchNorm(use_running_average=False, momentum=0.5),
    "group": lambda groups: nn.GroupNorm(groups),
    "instance": lambda groups: nn.InstanceNorm(),
    "layer": lambda groups: nn.LayerNorm(),
    "layer, in two passes": lambda groups: nn.LayerNorm(use_fast_variance=False),
}
ENDINGS = {
    "none": lambda y, x: y,
    "relu6": lambda y, x: nn.relu6(y),
    "residual": lambda y, x: nn.relu(y + x),
    "pool": lambda y, x: nn.max_pool(nn.relu(y), (2, 2), (2, 2)),
}


def normalised(norm, ending):
    """The layer's result and its running statistics, as one vector. A batch norm leaves out the first row."""

    def apply(x, scale, bias):
        mask = {"mask": (np.arange(len(x)) > 0).reshape(-1, *[1] * (x.ndim - 1))} if type(norm) is nn.BatchNorm else {}
        running = {"mean": bias, "var": scale} if mask else {}
        variables = {"params": {"scale": scale, "bias": bias}, "batch_stats": running}
        y, state = norm.apply(variables, x, **mask, mutable="batch_stats")
        return jnp.concatenate([part.ravel() for part in (ending(y, x), *jax.tree.leaves(state))])

    return apply


@pytest.mark.parametrize("name", NORMS)
@settings(max_examples=3)
@given(
    st.lists(st.integers(3, 6), min_size=2, max_size=3), st.integers(1, 3), st.sampled_from([3, 8, 19]), st.randoms()
)
def test_a_norm_of_any_shape_is_one_kernel(name, leading, groups, width, random):
    ending = random.choice(list(ENDINGS)[: len(leading) + 1])
    channels = groups * width
    x, scale, bias = normal((*leading, channels), channels, channels, scale=3)
    apply = normalised(NORMS[name](groups), ENDINGS[ending])
    assert native_calls(on("native", apply), x, scale, bias)[0] == "norm_forward"
    # Flax's usual variance, E[x²] − E[x]², loses more digits on a few values than the kernel does.
    in_two_passes = normalised(NORMS[name](groups).clone(use_fast_variance=False), ENDINGS[ending])
    assert_close(apply, x, scale, bias, paths=["native"], reference=in_two_passes)


@pytest.mark.parametrize("ending", ENDINGS)
def test_what_follows_a_norm_is_in_its_kernel(ending):
    apply, args = normalised(NORMS["batch"](1), ENDINGS[ending]), normal((4, 6, 7, 6), 6, 6, scale=3)
    program = str(jax.make_jaxpr(on("native", apply))(*args))
    assert not any(
        operation in program for operation in ("reduce_sum", "rsqrt", " max ", "7,6] = add", "reduce_window")
    )
    assert_close(apply, *args)


def test_second_derivatives():
    apply = normalised(NORMS["batch"](1), ENDINGS["residual"])
    assert_close(apply, *normal((4, 2, 3, 5), 5, 5), wrap=with_second_derivatives, paths=["native"])


def test_two_norms_that_are_added_are_both_kernels():
    def block(x, y):
        norm = nn.GroupNorm(2, use_scale=False, use_bias=False)
        return nn.relu(norm.apply({}, x) + norm.apply({}, y))

    args = normal((2, 3, 3, 4), (2, 3, 3, 4))
    assert native_calls(on("native", block), *args) == ["norm_forward"] * 2
    assert_close(block, *args, paths=["native"])


def test_a_large_mean_does_not_swallow_the_variance():
    (x,) = normal((8, 4, 4, 3))
    found = quick_jit(on("native", normalised(nn.GroupNorm(1), ENDINGS["none"])))(
        x + 1000, np.ones(3, "f"), np.zeros(3, "f")
    )
    np.testing.assert_allclose(found.reshape(8, -1).std(axis=1), 1, rtol=1e-3)


def standardised(x, mean, variance):
    return (x - mean) * lax.rsqrt(variance + 0.01)


def moments(x, axes):
    mean = x.mean(axes)
    return mean, jnp.maximum(0.0, jnp.square(x).mean(axes) - jnp.square(mean))


@pytest.mark.parametrize(
    ("fn", "fused"),
    [
        (lambda x: standardised(x, *(m[:, None] for m in moments(x, 1))), True),
        (lambda x: standardised(x, *(m[None] for m in moments(x, 1))), False),
        (lambda x: standardised(x, moments(x, 0)[0][None], moments(x, 1)[1][None]), False),
        (lambda x: standardised(x, *(m[None] for m in moments(2 * x, 0))), False),
    ],
    ids=["by hand", "rows' statistics on columns", "another axis for the variance", "those of other values"],
)
def test_a_look_alike_keeps_its_own_meaning(fn, fused):
    args = normal((6, 6))
    assert ("norm_forward" in native_calls(on("native", fn), *args)) == fused
    assert_close(fn, *args, paths=["native"])
