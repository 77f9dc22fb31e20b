import functools
import logging
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from jax import lax

from fedjax_sim import InputError, kernels
from fedjax_sim.kernels import backend, library, native

VALID = ((0, 0), (0, 0))


@pytest.fixture(autouse=True)
def _fresh(monkeypatch):
    """As in a new process."""
    monkeypatch.delenv("FEDJAX_SIM_KERNEL", raising=False)
    for module, name in (library, "_best"), (backend, "_first_time"):
        monkeypatch.setattr(module, name, functools.cache(getattr(module, name).__wrapped__))


@pytest.fixture
def not_built(monkeypatch):
    monkeypatch.setattr(library, "find_spec", lambda name: None)


def trace_a_convolution():
    convolve = kernels.accelerate(lambda x: lax.conv(x, x, (1, 1), "SAME"))
    return str(jax.make_jaxpr(convolve)(np.ones((1, 1, 3, 3), np.float32)))


def test_the_widest_build_that_runs_here_is_loaded():
    """An install goes on silently if the compiler fails, so this is where that shows."""
    widest = next(build for build in library.LANES if library.runs_here(build))
    assert backend.describe() == kernels.active() == f"native ({widest})"


def test_the_setting_beats_the_environment(monkeypatch):
    monkeypatch.setenv("FEDJAX_SIM_KERNEL", "XLA")
    with kernels.using("auto"):
        assert backend.describe() == "xla (FEDJAX_SIM_KERNEL asks for it)"
        assert "ffi_call" not in trace_a_convolution()
    with kernels.using("native"):
        assert "ffi_call" in trace_a_convolution()
    assert kernels.active() == "xla"


def test_misspelt_choices_are_refused(monkeypatch):
    with pytest.raises(InputError, match="did you mean 'native'"), kernels.using("nativ"):
        pass
    monkeypatch.setenv("FEDJAX_SIM_KERNEL", "fast")
    with pytest.raises(InputError, match="FEDJAX_SIM_KERNEL value 'fast'"):
        kernels.active()


def test_without_the_library_xla_runs_and_says_so_once(not_built, caplog):
    with caplog.at_level(logging.WARNING, "fedjax_sim"):
        assert "ffi_call" not in trace_a_convolution() + trace_a_convolution()
    assert ["were not built" in message for message in caplog.messages] == [True]
    with kernels.using("native"), pytest.raises(InputError, match="were not built; install g"):
        kernels.active()


def test_a_build_that_gives_wrong_values_is_not_used(monkeypatch):
    right = native.conv_layer
    monkeypatch.setattr(native, "conv_layer", lambda layer, *arrays: right(layer, *arrays) + 1)
    assert "gives wrong values" in backend.describe()
    monkeypatch.setattr(native, "conv_layer", lambda layer, *a: right(layer, *a) + (layer.build != "portable"))
    library._best.cache_clear()
    assert kernels.active() == "native (portable)"


def test_on_another_device_the_function_is_left_alone(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert backend.describe() == "xla (JAX is running on a GPU)"
    assert "conv_general_dilated" in trace_a_convolution()


def layer_gradients(build):
    def loss(x, w, b):
        y = native.conv_layer(native.FusedConvolution(build, (1, 1), VALID, relu=True, pool=True), x, w, b)
        return (y * y).sum()

    return jax.jit(jax.grad(loss, (0, 1, 2)))


def layer_arguments(seed):
    rng = np.random.default_rng(seed)
    return [rng.integers(-1, 2, shape).astype(np.float32) for shape in [(8, 12, 12, 20), (3, 3, 20, 36), 36]]


def test_every_build_that_runs_here_gives_the_same_integers():
    results = []
    for build in filter(library.runs_here, library.LANES):
        library.register(build, library._open(build))
        results.append(layer_gradients(build)(*layer_arguments(0)))
    assert all(np.any(gradient) for gradient in results[0])
    for result in results[1:]:
        jax.tree.map(np.testing.assert_array_equal, result, results[0])


def test_threads_do_not_disturb_each_other():
    gradients, cases = layer_gradients(library.best().build), [layer_arguments(seed) for seed in range(8)]

    def run(arguments):
        return jax.device_get(gradients(*arguments))

    alone = list(map(run, cases))
    with ThreadPoolExecutor(4) as pool:
        jax.tree.map(np.testing.assert_array_equal, list(pool.map(run, cases * 8)), alone * 8)


def test_rows_are_taken_as_xla_takes_them():
    rng = np.random.default_rng(0)
    x, indices = rng.integers(0, 256, (9, 5, 7, 3), np.uint8), rng.integers(0, 11, (2, 3, 4), np.int32)
    found = jax.jit(jax.vmap(jax.vmap(lambda rows: native.take_rows(library.best().build, x, rows, 255))))(indices)
    np.testing.assert_allclose(found, x.take(indices, axis=0, mode="clip") / 255, rtol=2e-7)


def test_denormals_are_flushed_inside_a_kernel():
    """XLA sets this for its threads. Without it, gradients that have decayed slow some processors a hundredfold."""
    tiny = np.full((8, 8), 1e-20, np.float32)
    assert (tiny @ tiny).all()
    assert not np.asarray(native.dense(library.best().build, tiny, tiny)).view(np.int32).any()


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


OPTIONS = np.array([1, 1, 0, 0, 0, 0, 1, 0])
X, W, Y, ROUTES = ones(1, 4, 4, 2), ones(3, 3, 2, 5), ones(1, 2, 2, 5), ones(1, 2, 2, 5, dtype=np.uint8)
FLAGS, ROW = {"relu": True, "pool": True}, ones(1, 5)
MISFITS = {
    "channels": ("layer_forward", (Y, ROUTES), (X, ones(3, 3, 1, 5), ones(5)), {"options": OPTIONS}),
    "bias": ("layer_forward", (Y, ROUTES), (X, W, ones(4)), {"options": OPTIONS}),
    "stride 0": ("layer_forward", (Y, ROUTES), (X, W, ones(5)), {"options": 0 * OPTIONS}),
    "input size": ("layer_input_gradient", ones(1, 3, 4, 2), (W, Y, ROUTES), {"options": OPTIONS}),
    "routes": ("layer_weight_gradient", (W, ones(5)), (X, Y, ROUTES[:, :1]), {"options": OPTIONS}),
    "coefficients": ("rescale_forward", (Y, ROUTES), (ones(1, 4, 4, 5), ROW, ROW, ones(1, 4)), FLAGS),
    "gradient": ("rescale_gradient", (X, ROW, ROW), (ones(1, 4, 4, 5), ROW, ROW, Y, ROUTES), FLAGS),
    "depth": ("dense_forward", ones(2, 2), (ones(2, 3), ones(4, 2)), {}),
    "weights' gradient": ("dense_gradient", (ones(2, 3), ones(2, 2)), (ones(2, 3), ones(3, 2), ones(2, 2)), {}),
    "rows": ("take_rows", ones(2, 4), (ROUTES, ones(2, dtype=np.int32)), {"width": 5, "factor": np.float32(1)}),
}


@pytest.mark.parametrize("name", MISFITS)
def test_a_kernel_refuses_shapes_that_do_not_fit(name):
    kernel, results, arrays, attributes = MISFITS[name]
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match=r"do not agree|positive strides"):
        jax.block_until_ready(native.call(kernel, library.best().build, results, *arrays, **attributes))
