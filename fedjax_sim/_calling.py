"""A part is a plain function, and gets the further arguments that it names."""

import difflib
import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, get_args

from fedjax_sim._errors import InputError, unknown

F = TypeVar("F", bound=Callable[..., Any])

Offered = Mapping[str, Callable[[], Any]]
"""What a part may ask for, by name. Each is computed only if the part does ask."""


def asks(*names: str) -> Callable[[F], F]:
    """Have a run pass these arguments although they have defaults, which then serve a call by hand."""

    def mark(function: F) -> F:
        function.asks = names  # type: ignore[attr-defined]
        return function

    return mark


PrivacyKind = Literal["central", "local", "example"]


def safe_for(*kinds: PrivacyKind) -> Callable[[F], F]:
    """Say that a part's function keeps the guarantee of these kinds of privacy. A run takes your word for it."""
    for kind in set(kinds) - set(get_args(PrivacyKind)):
        raise unknown("kind of privacy", kind, get_args(PrivacyKind))

    def mark(function: F) -> F:
        function.safe_for = kinds  # type: ignore[attr-defined]
        return function

    return mark


@dataclass(frozen=True)
class Offer:
    """The arguments that one kind of part may name. It asks for one by naming it without a default.

    Attributes:
        part: that kind, in words.
        asked_by_none: those of `names` that a default of None asks for too.
    """

    part: str
    names: tuple[str, ...]
    asked_by_none: tuple[str, ...] = ()

    def asked_by(self, function: Callable[..., Any], positional: int = 0) -> tuple[str, ...]:
        """What `function` asks for after its first `positional` arguments, which may have any names."""
        return tuple(p.name for p in _later_parameters(function, positional) if self._asks(function, p))

    def call(self, function: Callable[..., Any], offered: Offered, *arguments: Any) -> Any:
        asked = self.checked(function, len(arguments))
        return function(*arguments, **{name: offered[name]() for name in asked})

    def checked(self, function: Callable[..., Any], positional: int = 0) -> tuple[str, ...]:
        """As `asked_by`, but a required argument that nobody supplies is refused."""
        later = _later_parameters(function, positional)
        for parameter in later:
            if parameter.default is parameter.empty and parameter.name not in self.names:
                name = parameter.name
                raise InputError(f"unknown {self.part} argument {name!r}: give it a value, {self.listing(name)}")
        return tuple(p.name for p in later if self._asks(function, p))

    def listing(self, unknown: str) -> str:
        nearest = difflib.get_close_matches(unknown, self.names, n=1)
        guess = f"; did you mean {nearest[0]!r}?" if nearest else ""
        return f"or ask for one of those on offer: {', '.join(self.names)}{guess}"

    def _asks(self, function: Callable[..., Any], parameter: inspect.Parameter) -> bool:
        if parameter.name not in self.names or parameter.name in getattr(function, "keywords", ()):
            return False
        if parameter.default is None:
            return parameter.name in self.asked_by_none
        return parameter.default is parameter.empty or parameter.name in getattr(unbound(function), "asks", ())


_OF_SELECTION = (
    *("key", "rng", "round", "sizes", "probe", "available", "over_selection", "job_seconds"),
    *("last_round", "last_loss", "last_squared_loss"),
)
ABOUT_THE_COHORT = ("ids", "sizes", "steps", "reports")
_ABOUT_THE_ROUND = ("key", "round", "variables", "learning_rate")
_ON_THE_SERVER = ("model", "server_rows", "train_on_server", "optimizer", "batch_size", "log")

TO_SELECTORS = Offer("selector", _OF_SELECTION, _OF_SELECTION)
TO_AGGREGATORS = Offer(
    "aggregator", (*ABOUT_THE_COHORT, *_ABOUT_THE_ROUND, *_ON_THE_SERVER), (*ABOUT_THE_COHORT, *_ABOUT_THE_ROUND)
)
TO_ATTACKS = Offer(
    "attack",
    (
        *("message", "defence", "weights", *ABOUT_THE_COHORT),
        *("round", "variables", "model", "learning_rate", "server_learning_rate", "log"),
    ),
)
TO_POISON = Offer("poison", ("data", "rng", "rank", "attackers"))
TO_GOAL = Offer("goal", ("data",))
TO_INIT = Offer("init", ("model", "optimizer"))
TO_PERSONAL = Offer("personal", ("model", "total", "server_state", "client"))
TO_BROADCAST = Offer("broadcast", ("ids", "sizes", *_ABOUT_THE_ROUND, *_ON_THE_SERVER, "measure", "average"))
TO_FINISH = Offer("finish", (*TO_BROADCAST.names, "steps", "reports", "updates", "weights"))


def parameters_of(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    if inspect.isclass(function) and inspect.isfunction(function.__init__):  # NNX's metaclass hides the signature
        return dict(list(inspect.signature(function.__init__).parameters.items())[1:])
    return dict(inspect.signature(function).parameters)


def required(function: Callable[..., Any]) -> list[str]:
    """The positional parameters that have no default."""
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    parameters = parameters_of(function).values()
    return [p.name for p in parameters if p.kind in positional and p.default is p.empty]


def unbound(function: Any) -> Any:
    """`function` without the options that `functools.partial` gave it."""
    return function.func if isinstance(function, functools.partial) else function


def _later_parameters(function: Callable[..., Any], positional: int) -> list[inspect.Parameter]:
    try:
        parameters = list(parameters_of(function).values())
    except ValueError:  # one of Python's own, such as `dict`
        return []
    by_position = [p for p in parameters if p.kind < p.VAR_POSITIONAL]
    return by_position[positional:] + [p for p in parameters if p.kind is p.KEYWORD_ONLY]
