"""The process that a run is in: the versions that its result depends on, and the settings of our own processes."""

import functools
import importlib.metadata
import platform

import fedjax_sim
from fedjax_sim.experiment._compiled_code import keep_compiled_code


@functools.cache
def versions() -> dict[str, str]:
    libraries = {
        name: importlib.metadata.version(name)
        for name in ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
    }
    return {"fedjax_sim": fedjax_sim.__version__, "python": platform.python_version(), **libraries}


def set_up_own_process() -> None:
    """Global settings for the command and its workers, before they import JAX. A library call changes none."""
    keep_compiled_code()
