"""What each built-in local rule does to a guarantee. This is reasoning about their code, and no cited result."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

from fedjax_sim._calling import PrivacyKind, unbound
from fedjax_sim.algorithms import LocalRule
from fedjax_sim.algorithms.catalogue import ALGORITHMS


class Verdict(NamedTuple):
    """What the engine cannot see of a rule by tracing it.

    Attributes:
        voids: by kind of privacy, why the rule voids it.
        personal_calls: its calls of `client.train` whose results never shape anything that is sent.
        has_personal_memory: likewise, its memory.
    """

    voids: Mapping[PrivacyKind, str]
    personal_calls: tuple[int, ...] = ()
    has_personal_memory: bool = False


def _for_rows(reason: str) -> Verdict:
    return Verdict({"example": reason})


_SAFE = Verdict({})
_MIRRORED = "its server's state must mirror what the clients hold, and clipping breaks that"
_COUNTS = _for_rows("its loss depends on the client's class counts, so one row changes every other row's gradient")
_GRADIENTS = _for_rows("it takes further gradients in a step, and those get no noise")

_VERDICTS = {
    **dict.fromkeys(("fedavg", "fedprox", "moon", "fedntd", "fedrep", "client_momentum"), _SAFE),
    **dict.fromkeys(("scaffold", "fednova", "fedcm"), _SAFE),  # what else they send follows from the noised gradients
    "ditto": Verdict({}, personal_calls=(0,), has_personal_memory=True),
    "apfl": Verdict({}, has_personal_memory=True),  # its second gradient moves only the personal model
    "feddyn": Verdict({"central": _MIRRORED, "local": _MIRRORED}),
    **dict.fromkeys(("fedlc", "fedrs", "fedrod"), _COUNTS),
    **dict.fromkeys(("fedsam", "per_fedavg", "pfedme", "mime"), _GRADIENTS),
    "feddecorr": _for_rows("its penalty mixes the rows of a batch, so no row has a gradient of its own"),
    "fedala": _for_rows("its losses, which get no noise, decide how long it fits its blend"),
    "mimelite": _for_rows("it sends its full gradient without noise"),
    "fedproto": _for_rows("it sends its classes' counts and mean features without noise"),
    "qfedavg": _for_rows("it sends its loss without noise"),
}


def verdict_on(rule: LocalRule) -> tuple[str, Verdict] | None:
    """The name of the method that a rule comes from, and the verdict; None for any rule that is not listed here."""
    return _by_function().get(id(unbound(rule.run)))


def personal_calls_of(rule: LocalRule) -> tuple[int, ...]:
    known = verdict_on(rule)
    return known[1].personal_calls if known else ()


@functools.cache
def _by_function() -> dict[Any, tuple[str, Verdict]]:
    return {id(unbound(ALGORITHMS[name]().local.run)): (name, verdict) for name, verdict in _VERDICTS.items()}
