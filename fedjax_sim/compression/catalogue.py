"""The compressors by their names in a config."""

from collections.abc import Callable
from typing import Any

from fedjax_sim._calling import required, unbound
from fedjax_sim._errors import InputError
from fedjax_sim.algorithms.catalogue import as_part
from fedjax_sim.compression import Compressor, eden, float16, low_rank, min_max, qsgd, rand_k, sign, top_k


def none() -> None:
    """Every value is sent as it is."""


COMPRESSORS: dict[str, Callable[..., Any]] = {
    make.__name__: make for make in (none, top_k, rand_k, low_rank, min_max, qsgd, sign, eden, float16)
}


def as_compressor(key: str, value: Any) -> Compressor | None:
    """From a compressor, a plain function, or the name and options that a config would give."""
    value = value() if unbound(value) in COMPRESSORS.values() else as_part(key, value, COMPRESSORS)
    if isinstance(value, Compressor | None):
        return value
    if not callable(value) or len(required(value)) != 2:
        raise InputError(f"{key} must be a compressor such as top_k(), or a function of (x, key); not {value!r:.80}")
    return Compressor(value)
