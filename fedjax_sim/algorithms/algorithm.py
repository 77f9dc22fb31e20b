"""An algorithm is a few parts, any of which can be replaced."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, TypedDict, Unpack

import optax

from fedjax_sim._errors import InputError, unknown
from fedjax_sim._options import check_value
from fedjax_sim.algorithms.aggregation import made
from fedjax_sim.algorithms.aggregators import Aggregator, mean, weighting_of
from fedjax_sim.algorithms.local_rule import LocalRule
from fedjax_sim.algorithms.protocols.interface import Protocol
from fedjax_sim.algorithms.protocols.synchronous import PLAIN
from fedjax_sim.algorithms.selectors import Selector, everyone
from fedjax_sim.algorithms.server_rule import ServerRule
from fedjax_sim.models.network import Layer

Weighting = Literal["size", "uniform"]
ChooseLayers = Callable[[Sequence[Layer]], Sequence[Layer]]


class Parts(TypedDict, total=False):
    """The parts that can be replaced. Each has this one name: in `Algorithm`, in every recipe, and in a config."""

    local: LocalRule
    protocol: Protocol
    selection: Selector
    preaggregator: Aggregator | Sequence[Aggregator]
    aggregator: Aggregator
    server: optax.GradientTransformation
    weighting: Weighting


class Algorithm(NamedTuple):
    """The parts of a round, and what they need. With no arguments it is FedAvg.

    Attributes:
        local: what a client does with a job.
        protocol: who trains from which model, which updates count, and when the server steps.
        selection: picks the cohort.
        preaggregator: `(updates, weights) -> updates`, applied before the aggregator; or a list of such steps.
        aggregator: turns the cohort's updates into one.
        server: takes −update as its gradient, and `participation` = m / K as an extra argument.
        weighting: the weights that the aggregator is handed.
        private: `(layers) -> layers`, those that never leave a client.
        baseline: "alone" or "pooled" for training that no server interrupts, on each client or on all their rows.
        fixed: the parts, or `keep_optimizer`, that cannot be changed, each with the reason.
        needs_one_start: why all the jobs of a step must start from the server's one model, if they must.
        check: `(optimizer, params) -> None`, raises `InputError` for a local optimiser that the method cannot use.
        frozen: `(layers) -> layers`, those that keep their initial values. They are neither sent nor stored.
        server_rule: what the server sends beside the model, and what it does after its step.
        asked_weighting: the weighting, if it replaced the recipe's own. User-level privacy overrules only a recipe's.
    """

    local: LocalRule = LocalRule()
    protocol: Protocol = PLAIN
    selection: Selector = everyone
    preaggregator: Aggregator | Sequence[Aggregator] | None = None
    aggregator: Aggregator = mean
    server: optax.GradientTransformation = optax.scale(-1.0)
    weighting: Weighting = "size"
    private: ChooseLayers | None = None
    baseline: Literal["alone", "pooled"] | None = None
    fixed: Mapping[str, str] = MappingProxyType({})
    needs_one_start: str | None = None
    check: Callable[[optax.GradientTransformation, Any], None] | None = None
    frozen: ChooseLayers | None = None
    server_rule: ServerRule | None = None
    asked_weighting: Weighting | None = None

    def replaces(self, part: str) -> bool:
        """Whether that part is other than FedAvg's."""
        return bool(getattr(self, part) != self._field_defaults[part])


def with_parts(algorithm: Algorithm, **parts: Unpack[Parts]) -> Algorithm:
    """`algorithm` with some parts replaced, or an error if that would leave it undefined."""
    changes = {}
    for part, value in dict(parts).items():
        if part not in Parts.__annotations__:
            raise unknown("argument", part, Parts.__annotations__)
        if value is None or value == getattr(algorithm, part) or value == []:
            continue
        if part in algorithm.fixed:
            raise InputError(f"{part} cannot be changed here: {algorithm.fixed[part]}")
        changes[part] = made(value) if part == "aggregator" else value
    algorithm = algorithm._replace(**changes)  # type: ignore[arg-type]
    asked = check_value(Weighting | None, parts.get("weighting"), "weighting")
    if asked or "aggregator" in changes:
        algorithm = algorithm._replace(weighting=weighting_of(algorithm.aggregator, asked) or algorithm.weighting)
    return algorithm._replace(asked_weighting=algorithm.weighting) if asked else algorithm
