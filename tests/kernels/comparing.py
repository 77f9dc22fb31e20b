"""`accelerate(fn)` against `fn` itself, which runs on `jax.lax`. Small integers make every sum exact, ties included."""

import re

import jax
import jax.numpy as jnp
import numpy as np

from fedjax_sim import kernels

PATHS = ("native", "xla")


def quick_jit(fn):
    """Compiling is all that these tests cost."""
    return jax.jit(fn, compiler_options={"xla_backend_optimization_level": 0})


def integers(*shapes, dtype=np.float32):
    rng = np.random.default_rng(0)
    return [(rng.integers(-2, 3, shape) * (rng.random(shape) < 0.6)).astype(dtype) for shape in shapes]


def with_gradients(fn):
    def run(*args):
        y, pull = jax.vjp(fn, *args)
        return y, pull(jnp.asarray(integers(y.shape)[0], y.dtype))

    return run


def on(path, fn):
    def run(*args):
        with kernels.using(path):
            return kernels.accelerate(fn)(*args)

    return run


def assert_same(fn, *args, wrap=lambda fn: fn, reference=None):
    ways = {"lax": reference or fn} | {path: on(path, fn) for path in PATHS}
    results = quick_jit(lambda *args: {name: with_gradients(wrap(way))(*args) for name, way in ways.items()})(*args)
    for path in PATHS:
        for found, wanted in zip(jax.tree.leaves(results[path]), jax.tree.leaves(results["lax"]), strict=True):
            np.testing.assert_array_equal(found, wanted, err_msg=path, strict=True)


def assert_close(fn, *args, wrap=with_gradients, paths=PATHS, reference=None):
    ways = {"lax": reference or fn} | {path: on(path, fn) for path in paths}
    results = quick_jit(lambda *args: {name: wrap(way)(*args) for name, way in ways.items()})(*args)
    for path in paths:
        for a, b in zip(jax.tree.leaves(results[path]), jax.tree.leaves(results["lax"]), strict=True):
            assert np.linalg.norm(a - b) <= 1e-5 * np.linalg.norm(b), path  # about 170 roundings of 2⁻²⁴


def normal(*shapes, scale=1.0):
    rng = np.random.default_rng(0)
    return [rng.normal(0, scale, shape).astype(np.float32) for shape in shapes]


def with_second_derivatives(fn):
    """Forward mode, forward over reverse, and reverse over reverse."""

    def run(*args):
        gradient = jax.grad(lambda args: (fn(*args) ** 2).sum())
        again = jax.grad(lambda args: sum((part * part).sum() for part in jax.tree.leaves(gradient(args))))
        return jax.jvp(fn, args, args)[1], jax.jvp(gradient, (args,), (args,))[1], again(args)

    return run


def native_calls(fn, *args):
    return re.findall(r"target_name=fedjax_sim_(\w+)_\w+", str(jax.make_jaxpr(fn)(*args)))
