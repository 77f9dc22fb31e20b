"""The kinds of privacy by their names in a config."""

from collections.abc import Callable
from typing import Any

from fedjax_sim._errors import InputError
from fedjax_sim.algorithms.catalogue import as_part
from fedjax_sim.privacy.kinds import Privacy, central, example, local


def none() -> None:
    """Nothing is clipped or noised."""


KINDS: dict[str, Callable[..., Any]] = {make.__name__: make for make in (none, central, local, example)}


def as_privacy(value: Any) -> Privacy | None:
    """From what a kind returns, or from the name and options that a config would give."""
    if not isinstance(privacy := as_part("privacy", value, KINDS), Privacy | None):
        raise InputError(f"privacy must be one such as privacy.central(clip=1, epsilon=8), not {value!r:.80}")
    return privacy
