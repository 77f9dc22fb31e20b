"""Convolutions, pools and products under `accelerate`, and how it finds them."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from hypothesis import example, given, settings
from hypothesis import strategies as st
from jax import lax

from fedjax_sim import kernels
from tests.kernels.comparing import (
    PATHS,
    assert_close,
    assert_same,
    integers,
    native_calls,
    normal,
    on,
    quick_jit,
    with_second_derivatives,
)

NHWC = ("NHWC", "HWIO", "NHWC")


def conv(x, w, strides=(1, 1), padding="VALID", dimension_numbers=NHWC, **options):
    return lax.conv_general_dilated(x, w, strides, padding, dimension_numbers=dimension_numbers, **options)


def pool(x):
    return nn.max_pool(x, (2, 2), (2, 2))


def block(x, w, b):
    return pool(nn.relu(conv(x, w, padding="SAME") + b))


def count(mask, x):
    return jnp.broadcast_to(mask, x.shape).sum((0, 1, 2)).astype(x.dtype)


TAILS = {
    "none": lambda y: y,
    "relu": nn.relu,
    "pool": pool,
    "relu, pool": lambda y: pool(nn.relu(y)),
    "pool, relu": lambda y: nn.relu(pool(y)),
}
pairs = lambda values: st.tuples(values, values)  # noqa: E731


@settings(max_examples=10)
@example(2, (11, 11), (3, 3), 32, 64, (1, 1), ((0, 0), (0, 0)), "relu, pool")
@example(3, (26, 26), (3, 3), 1, 32, (1, 1), ((0, 0), (0, 0)), "relu, pool")
@example(5, (3, 3), (3, 3), 64, 64, (1, 1), ((0, 0), (0, 0)), "relu")
@example(2, (5, 6), (3, 3), 35, 70, (1, 1), ((1, 1), (1, 1)), "none")
@given(
    batch=st.integers(1, 5),
    extra=pairs(st.integers(3, 9)),
    taps=st.just((3, 3)) | pairs(st.integers(1, 5)),
    inputs=st.sampled_from([1, 3, 6, 8, 16, 21, 40]),
    outputs=st.sampled_from([1, 6, 16, 27, 70]),
    strides=st.just((1, 1)) | pairs(st.integers(1, 2)),
    padding=pairs(pairs(st.integers(0, 2))),
    tail=st.sampled_from(sorted(TAILS)),
)
def test_layers_of_any_shape(batch, extra, taps, inputs, outputs, strides, padding, tail):
    size = np.add(extra, taps) - 1
    args = integers((batch, *size, inputs), (*taps, inputs, outputs), (outputs,))
    assert_same(lambda x, w, b: TAILS[tail](conv(x, w, strides, padding) + b), *args)


X, W = (2, 7, 8, 4), (3, 3, 4, 6)
OTHERS = {
    "dilated": (lambda x, w: conv(x, w, rhs_dilation=(2, 3)), X, W),
    "dilated, depthwise and padded": (
        lambda x, w: nn.relu(conv(x, w, padding="SAME", rhs_dilation=(3, 2), feature_group_count=4)),
        X,
        (3, 2, 1, 4),
    ),
    "dilated and strided": (lambda x, w: conv(x, w, (2, 1), rhs_dilation=(2, 2)), X, W),
    "grouped, and joined in pairs": (
        lambda x, w: pool(conv(x, w, feature_group_count=6)),
        (2, 6, 7, 48),
        (3, 3, 8, 18),
    ),
    "transposed": (lambda x, w: lax.conv_transpose(x, w, (2, 2), "SAME"), X, W),
    "grouped": (lambda x, w: conv(x, w, (2, 1), feature_group_count=2), X, (3, 2, 2, 6)),
    "depthwise": (lambda x, w: conv(x, w, padding="SAME", feature_group_count=4), X, (3, 3, 1, 8)),
    "depthwise, strided": (
        lambda x, w: conv(x, w, (2, 1), ((0, 2), (1, 1)), feature_group_count=21),
        (2, 7, 8, 21),
        (5, 3, 1, 21),
    ),
    "1x1": (lambda x, w: nn.relu(conv(x, w)), (2, 7, 8, 24), (1, 1, 24, 40)),
    "5x5 tiles": (lambda x, w: pool(nn.relu(conv(x, w))), (3, 12, 12, 32), (5, 5, 32, 40)),
    "4x4 tiles, which go into a norm": (lambda x, w: conv(x, w, padding="SAME") - 1, (3, 8, 11, 32), (3, 3, 32, 24)),
    "dense on a sequence": (jnp.dot, (5, 9, 40), (40, 24)),
    "attention's scores": (lambda q, k: jnp.einsum("bqhd,bkhd->bhqk", q, k), (2, 40, 3, 24), (2, 36, 3, 24)),
    "attention's values": (lambda p, v: jnp.einsum("bhqk,bkhd->bqhd", p, v), (2, 3, 40, 36), (2, 36, 3, 24)),
    "two axes summed in another order": (lambda a, b: jnp.einsum("ijk,kjl->il", a, b), (40, 6, 7), (7, 6, 30)),
    "channels first": (lambda x, w: pool(nn.relu(lax.conv(x, w, (1, 1), "SAME"))), (2, 4, 7, 8), (6, 4, 3, 2)),
    "1-D": (
        lambda x, w: nn.max_pool(nn.relu(conv(x, w, (2,), "SAME", ("NWC", "WIO", "NWC"))), (3,), (3,)),
        X[1:],
        W[1:],
    ),
    "3-D": (lambda x, w: conv(x, w, (1, 2, 1), "SAME", ("NDHWC", "DHWIO", "NDHWC")), (2, *X), (2, *W)),
    "average pool": (lambda x, w: nn.avg_pool(nn.relu(conv(x, w)), (2, 2), (2, 2)), X, W),
    "overlapping pool": (lambda x, w: nn.max_pool(nn.relu(conv(x, w)), (3, 3), (2, 2), "SAME"), X, W),
    "pool alone": (lambda x: pool(x), (2, 7, 8, 11)),
    "bias by position": (lambda x, w, b: pool(conv(x, w) + b), X, W, (1, 5, 6, 6)),
    "activation read twice": (lambda x, w: pool(y := nn.relu(conv(x, w))) + y[:, :2, :3], X, W),
    "maximum, whose gradient at 0 is 1/2": (lambda x, w: pool(jnp.maximum(conv(x, w), 0)), X, W),
    "batch norm's end": (lambda x, m, s, b: pool(nn.relu((x - m) * s + b)), (3, 7, 8, 6), *[(1, 1, 1, 6)] * 3),
    "group norm's end": (
        lambda x, m, s, b: b + s * (x - m),
        (3, 2, 5, 19),
        (3, 1, 1, 19),
        (3, 1, 1, 19),
        (1, 1, 1, 19),
    ),
    "masked sums": (lambda x: x.sum((0, 1, 2), where=(m := x[:, :1, :1, :1] >= 0)) * count(m, x), (9, 4, 5, 6)),
    "two layers, whose last pixels nothing reads": (
        lambda x, w, v: pool(conv(pool(nn.relu(conv(x, w))), v, (1, 2))),
        (2, 17, 22, 4),
        W,
        (2, 3, 6, 5),
    ),
    "a layer's output as the next one's weights": (lambda x, w: conv(x, conv(x, w)[..., :4, :]), X, W),
    "3x3 tiles, which need a bias": (
        lambda x, w: nn.relu(conv(x, w) + jnp.ones((1, 1, 1, 9))),
        (2, 5, 8, 17),
        (3, 3, 17, 9),
    ),
    "dense": (lambda x, w: nn.relu(nn.relu(x) @ w), (19, 131), (131, 101)),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_layers(name):
    fn, *shapes = OTHERS[name]
    assert_same(fn, *integers(*shapes))


@settings(max_examples=6)
@given(st.integers(1, 33), st.integers(128, 150), st.integers(1, 16), st.sampled_from([(0, 0), (None, 0), (0, None)]))
def test_a_layer_with_few_outputs_alone_and_stacked(batch, inputs, outputs, axes):
    shapes = [(batch, inputs), (inputs, outputs)]
    assert native_calls(on("native", jnp.dot), *integers(*shapes)) == ["product_forward"]
    assert_same(jnp.dot, *integers(*shapes))
    stacked = [shape if axis is None else (3, *shape) for shape, axis in zip(shapes, axes, strict=True)]
    assert_same(jnp.dot, *integers(*stacked), wrap=lambda fn: jax.vmap(fn, axes))


@pytest.mark.parametrize(
    ("fn", "shapes"),
    [
        (jnp.dot, [(3, 130), (130, 5)]),
        (block, [(1, 4, 4, 2), (2, 2, 2, 3), (3,)]),
        (lambda x, w: conv(x, w, feature_group_count=2), [(1, 3, 3, 2), (2, 2, 1, 2)]),
        (lambda x: nn.max_pool(x, (3, 3), (2, 2), "SAME"), [(1, 4, 5, 2)]),
    ],
    ids=["dense", "convolution", "depthwise", "pool"],
)
def test_second_derivatives_and_forward_mode(fn, shapes):
    assert_close(fn, *normal(*shapes), wrap=with_second_derivatives)


def test_a_gradient_for_each_example():
    def by_example(fn):
        return jax.vmap(jax.grad(lambda w, x, b: fn(x[None], w, b).sum(), (0, 2)), (None, 0, None))

    x, w, b = integers(X, W, (6,))
    jax.tree.map(
        np.testing.assert_array_equal, *(quick_jit(by_example(fn))(w, x, b) for fn in (block, on("native", block)))
    )


def test_pixels_that_nothing_reads_are_not_computed():
    fn, *shapes = OTHERS["two layers, whose last pixels nothing reads"]
    # Of the first layer's 7 × 10 outputs, the second reads 7 × 9.
    assert "f32[2,7,9,6] _:u8[2,7,9,6]" in re.sub(
        r"\w+:u8", "_:u8", str(jax.make_jaxpr(on("native", fn))(*integers(*shapes)))
    )


def test_negative_padding_crops():
    """Against a slice, because XLA's own convolution returns uninitialised values here (jaxlib 0.10.2)."""
    cropped = lambda x, w: conv(x[:, 1:, :-2], w, padding=((0, 1), (0, 0)))  # noqa: E731
    assert_same(lambda x, w: conv(x, w, padding=((-1, 1), (0, -2))), *integers(X, W), reference=cropped)


def test_another_precision():
    assert_same(block, *integers(X, W, (6,), dtype=jnp.bfloat16))


def test_a_function_that_is_only_named_relu_keeps_its_own_gradient():
    @jax.custom_jvp
    def relu(x):
        return jnp.maximum(x, 0)

    relu.defjvps(lambda tangent, *_: tangent)
    assert_same(lambda x, w: pool(relu(conv(x, w))), *integers(X, W))


def rectifier(name, value, derivative):
    """A user's function of this name, with this rule for its derivative."""

    def function(x):
        return value(x)

    function.__name__ = function.__qualname__ = name
    function = jax.custom_jvp(function)
    function.defjvps(lambda dx, _, x: derivative(x, dx))
    return function


def positive_part(x):
    return jnp.maximum(x, 0)


def where_positive(x, dx):
    return lax.select(x > 0, dx, lax.full_like(dx, 0))


def no_derivative(x, dx):
    raise NotImplementedError


@pytest.mark.parametrize(
    ("function", "fused"),
    [
        (jax.nn.relu, True),
        (rectifier("ramp", positive_part, where_positive), True),
        (rectifier("relu", lambda x: jnp.maximum(x, 1), where_positive), False),
        (rectifier("relu", positive_part, lambda x, dx: lax.select(x >= 0, dx, lax.full_like(dx, 0))), False),
        (rectifier("relu", positive_part, no_derivative), False),
    ],
    ids=["jax", "another name", "another value", "another slope at 0", "a rule that fails"],
)
def test_a_relu_is_known_by_its_value_and_derivative_and_not_by_its_name(function, fused):
    program = jax.make_jaxpr(on("native", lambda x, w: function(conv(x, w))))(*integers(X, W))
    assert (" max " not in str(program)) == fused


def test_jaxs_relu_under_another_derivative_keeps_that_derivative():
    straight_through = jax.custom_jvp(jax.nn.relu.fun)
    straight_through.defjvps(lambda tangent, *_: tangent)
    assert_same(lambda x, w: pool(straight_through(conv(x, w))), *integers(X, W))


CONTAINERS = {
    "jit": jax.jit(block),
    "remat": jax.checkpoint(block),
    "remat, without a bias": jax.checkpoint(lambda x, w, b: conv(x, w)),
    "cond": lambda *args: lax.cond(args[2][0] < 9, block, lambda *args: -block(*args), *args),
    "scan": lambda x, w, b: lax.map(lambda row: block(row[None], w, b), x),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_layers_inside_control_flow(name):
    args = integers(X, W, (6,))
    assert "layer_forward" in native_calls(on("native", CONTAINERS[name]), *args)
    assert_same(CONTAINERS[name], *args)


def test_clients_stacked_with_their_own_weights():
    assert_same(block, *integers((3, *X), (3, *W), (3, 6)), wrap=jax.vmap)


def test_arguments_stay_as_they_are_and_jit_can_be_off():
    def model(x, weights, *, mode):
        return {"y": block(x, *weights) if mode == "train" else x, "none": None}

    x, *weights = integers(X, W, (6,))
    for off in (False, True):
        with jax.disable_jit(off):
            found = kernels.accelerate(model)(x, weights, mode="train")
        np.testing.assert_array_equal(found["y"], block(x, *weights))


class Linen(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = pool(nn.relu(nn.Conv(16, (3, 3))(x)))
        x = pool(nn.relu(nn.Conv(24, (3, 3))(x))).reshape(len(x), -1)
        return nn.Dense(3)(nn.relu(nn.Dense(64)(x)))


def nnx_model():
    """Its forward function and the shapes of its state."""
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)  # Flax's own NNX can lag behind the newest JAX

    class Nnx(nnx.Module):
        def __init__(self, rngs):
            self.first, self.second = nnx.Conv(1, 16, (3, 3), rngs=rngs), nnx.Conv(16, 24, (3, 3), rngs=rngs)

        def __call__(self, x):
            return nnx.max_pool(nnx.relu(self.second(pool(nnx.relu(self.first(x))))), (2, 2), (2, 2))

    graph, shapes = nnx.split(nnx.eval_shape(lambda: Nnx(nnx.Rngs(0))))
    return lambda state, x: nnx.merge(graph, state)(x), shapes


def stock_model(kind):
    x = np.random.default_rng(0).normal(size=(16, 14, 14, 1)).astype(np.float32)
    x[:, :7] = 0  # a blank background, where a rounding error must not switch a ReLU on
    if kind == "linen":
        apply, shapes = Linen().apply, jax.eval_shape(Linen().init, jax.random.key(0), x)
    else:
        apply, shapes = nnx_model()
    rng = np.random.default_rng(1)
    return apply, jax.tree.map(lambda s: rng.normal(0, 0.2 * (s.ndim > 1), s.shape).astype(np.float32), shapes), x


@pytest.mark.parametrize("kind", ["linen", "nnx"])
def test_a_stock_model_is_fused_and_agrees_on_floats(kind):
    apply, params, x = stock_model(kind)
    forward = str(jax.make_jaxpr(on("native", apply))(params, x))
    assert forward.count("fedjax_sim_layer_forward") == 2
    assert "reduce_window" not in forward
    assert_close(apply, params, x)


@pytest.mark.parametrize("path", PATHS)
def test_nan_is_passed_on_and_goes_no_further(path):
    def strict_pool(y):  # XLA's own max-pool drops NaN
        return jnp.maximum(
            *jnp.maximum(y[:, ::2], y[:, 1::2]).reshape(16, -1, y.shape[2] // 2, 2, 16).transpose(3, 0, 1, 2, 4)
        )

    def layers(x, w, dense, pool=pool):
        normalised = (x - w[:1, :1, :1]) * w[:1, :1, :1] + w[:1, :1, :1]
        convolved = [end(nn.relu(conv(x[..., :k], w[:, :, :k]))) for k in (2, 16) for end in (pool, jnp.negative)]
        return *convolved, pool(nn.relu(normalised)), nn.relu(x.reshape(16, -1)[:, -64:]) @ dense

    x, w, dense = integers((16, 8, 8, 16), (3, 3, 16, 16), (64, 64))
    for image in range(16):  # in each place of a pool window and of a Winograd tile
        x[image, image // 4, image % 4, 0] = np.nan
    x[:, -1, -1, -1], dense[-1, 5] = 0, np.nan  # 0 · NaN is NaN, though the kernel skips zeros
    for found, wanted in zip(
        quick_jit(on(path, layers))(x, w, dense), quick_jit(lambda: layers(x, w, dense, strict_pool))(), strict=True
    ):
        assert 0 < np.isnan(wanted).mean() < 1
        np.testing.assert_array_equal(found, wanted)


def compiled_training_loop(apply, params, x):
    def client(params):
        step = lambda _, p: jax.tree.map(jnp.subtract, p, jax.grad(lambda p: apply(p, x).sum())(p))  # noqa: E731
        return lax.fori_loop(0, 3, step, params)

    return quick_jit(jax.vmap(client)).lower(jax.tree.map(lambda p: np.stack([p, p]), params)).compile().as_text()


def test_no_slow_operation_is_left_in_a_training_loop():
    apply, params, x = stock_model("linen")
    slow = re.compile(r" (convolution|select-and-scatter|scatter)\(")
    assert slow.search(compiled_training_loop(apply, params, x))
    programs = {path: compiled_training_loop(on(path, apply), params, x) for path in PATHS}
    assert not any(map(slow.search, programs.values()))
    gradients = re.findall(r'= \(f32\[([\d,]+)\].*target="fedjax_sim_layer_gradient', programs["native"])
    assert sorted(gradients) == ["2,0", "2,16,7,7,16"]  # none for the images
    assert "fedjax_sim_layer" not in programs["xla"]
