"""An algorithm is a few parts, any of which can be replaced."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, TypedDict, Unpack

import optax

from fedjax_sim._errors import InputError, unknown
from fedjax_sim._options import check_value
from fedjax_sim.algorithms._aggregators import Aggregator, mean, weighting_of
from fedjax_sim.algorithms._local_rule import LocalRule
from fedjax_sim.algorithms._selectors import Selector, everyone

Weighting = Literal["size", "uniform"]


class Algorithm(NamedTuple):
    """The parts of a round: select, train locally, aggregate, step. With no arguments it is FedAvg.

    Attributes:
        local: what each selected client does.
        select: picks the cohort.
        aggregate: turns the cohort's updates into one.
        server: takes −update as its gradient, and `participation` = m / K as an extra argument.
        weighting: the weights that the aggregator is handed.
        private: `(layers) -> layers`, those that never leave a client.
        keep_optimizer: each client keeps its optimiser state between rounds.
        preaggregate: `(updates, weights) -> updates`, applied before the aggregator.
        pooled: train one model on all the data, with as much work a round as all the clients together.
        fixed: the parts that cannot be replaced, each with the reason.
        check: `(optimizer, params) -> None`, raises `InputError` for a local optimiser that the method cannot use.
    """

    local: LocalRule = LocalRule()
    select: Selector = everyone
    aggregate: Aggregator = mean
    server: optax.GradientTransformation = optax.scale(-1.0)
    weighting: Weighting = "size"
    private: Callable[[Sequence[Any]], Sequence[Any]] | None = None
    keep_optimizer: bool = False
    preaggregate: Callable[..., Any] | None = None
    pooled: bool = False
    fixed: Mapping[str, str] = MappingProxyType({})
    check: Callable[[optax.GradientTransformation, Any], None] | None = None


class Parts(TypedDict, total=False):
    """The keyword arguments that every recipe takes, to replace one of its parts."""

    local: LocalRule
    selection: Selector
    preaggregator: Callable[..., Any]
    aggregator: Aggregator
    server: optax.GradientTransformation
    weighting: Weighting
    keep_optimizer: bool


_FIELDS = {"selection": "select", "preaggregator": "preaggregate", "aggregator": "aggregate"}


def with_parts(algorithm: Algorithm, **parts: Unpack[Parts]) -> Algorithm:
    """`algorithm` with some parts replaced, or an error if that would leave it undefined."""
    changes = {}
    for part, value in dict(parts).items():
        if part not in Parts.__annotations__:
            raise unknown("argument", part, Parts.__annotations__)
        field = _FIELDS.get(part, part)
        if value is None or value == getattr(algorithm, field):
            continue
        if part in algorithm.fixed:
            raise InputError(f"{part} cannot be changed here: {algorithm.fixed[part]}")
        changes[field] = value
    algorithm = algorithm._replace(**changes)  # type: ignore[arg-type]
    asked = check_value(Weighting | None, parts.get("weighting"), "weighting")
    if asked or "aggregate" in changes:
        algorithm = algorithm._replace(weighting=weighting_of(algorithm.aggregate, asked) or algorithm.weighting)
    return algorithm
