import functools
import logging
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from jax import lax

from fedjax_sim import InputError, kernels
from fedjax_sim.kernels import _derivatives, _products, backend, library, native
from fedjax_sim.kernels._convolution import Convolution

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
    right, wrong_builds = native.call, set(library.LANES)

    def call(kernel, build, *arguments):
        return [result + (build in wrong_builds) for result in right(kernel, build, *arguments)]

    monkeypatch.setattr(native, "call", call)
    assert "gives wrong values" in backend.describe()
    wrong_builds.remove("portable")
    library._best.cache_clear()
    assert kernels.active() == "native (portable)"


def test_on_another_device_the_function_is_left_alone(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert backend.describe() == "xla (JAX is running on a GPU)"
    assert "conv_general_dilated" in trace_a_convolution()


def layer_gradients(build):
    def loss(x, w, b):
        (y,) = _derivatives.run(Convolution(build, (1, 1), VALID, relu=True, pool=True), x, w, b)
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
    assert not np.asarray(_products.Product(library.best().build).forward(tiny, tiny)[0]).view(np.int32).any()


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


LAYER, RESCALE = (1, 4, 4, 2, 2, 2, 5, 3, 3, 1, 1, 0, 0, 1, 0, 0), (1, 4, 4, 2, 0, 0, 0)
X, W, Y, ROUTES, NONE = ones(1, 4, 4, 2), ones(3, 3, 2, 5), ones(1, 2, 2, 5), ones(1, 2, 2, 5, dtype=np.uint8), ones(0)
TWO, FOUR, EIGHT = ones(2), ones(4), ones(8)
CALLS = {  # options, results, arguments
    "layer_forward": (LAYER, [Y, ROUTES], [X, W, ones(5)]),
    "layer_gradient": (LAYER, [X, W, ones(5)], [X, W, Y, ROUTES]),
    "depthwise_forward": ((*LAYER[:6], 2, *LAYER[7:]), [EIGHT], [X, ones(18)]),
    "pool_forward": ((*LAYER[:6], 2, *LAYER[7:]), [EIGHT, ones(8, dtype=np.uint8)], [X]),
    "rescale_forward": (RESCALE, [X, NONE], [X, X, TWO, TWO, TWO]),
    "norm_forward": ((*RESCALE, 2, 1), [X, NONE, TWO, TWO], [NONE, X, X, TWO, TWO]),
    "product_gradient": ((2, 2, 4, 0, 0, 1, 0), [EIGHT, EIGHT], [EIGHT, EIGHT, FOUR]),
    "lstm_forward": ((1, 1, 2), [TWO, TWO, EIGHT], [EIGHT, ones(16), EIGHT, TWO, TWO]),
    "take_rows": ((4, 5), [ones(2, 5)], [ROUTES, ones(2, dtype=np.int32)]),
}


@pytest.mark.parametrize("kernel", CALLS)
def test_a_kernel_refuses_sizes_that_do_not_fit(kernel):
    def call(options, results, arrays):
        return jax.block_until_ready(native.call(kernel, library.best().build, options, results, *arrays))

    def longer(arrays, which):
        return [ones(x.size + 3, dtype=x.dtype) if at == which else x for at, x in enumerate(arrays)]

    options, results, arrays = CALLS[kernel]
    call(options, results, arrays)
    misfits = [(options, results, longer(arrays, at)) for at in range(len(arrays))]
    misfits += [(options, longer(results, at), arrays) for at in range(len(results))]
    for misfit in [*misfits, ((0, *options[1:]), results, arrays), (options[:-1], results, arrays)]:
        with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="do not agree"):
            call(*misfit)
