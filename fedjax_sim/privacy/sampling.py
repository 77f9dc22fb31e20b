"""How a selector draws its cohorts, as far as a guarantee rests on that."""

import inspect
from typing import Any, Literal, NamedTuple

import numpy as np

from fedjax_sim._calling import unbound
from fedjax_sim.algorithms import cyclic, everyone, poisson, uniform


class Sampling(NamedTuple):
    """Attributes: the number of `clients`, and the `cohort` that is expected of a round."""

    name: Literal["poisson", "uniform", "cyclic", "all", "unknown"]
    clients: int
    cohort: float

    @classmethod
    def of(cls, selector: Any, clients: int, first_cohort: int) -> "Sampling":
        function = function_of(selector)
        if function is poisson:
            return cls("poisson", clients, inspect.signature(selector).parameters["fraction"].default * clients)
        if function is uniform and first_cohort < clients:
            return cls("uniform", clients, first_cohort)
        if function in (cyclic, function_of(cyclic())):
            return cls("cyclic", clients, first_cohort)
        return cls("all" if function in (everyone, uniform) else "unknown", clients, max(first_cohort, 1))

    @property
    def is_random(self) -> bool:
        """Whether every round is a fresh draw with a known chance, which amplifies privacy."""
        return self.name in ("poisson", "uniform")

    @property
    def rate(self) -> float:
        return min(self.cohort / self.clients, 1)

    @property
    def gap(self) -> int:
        """The fewest rounds from one of a client's turns to its next."""
        return self.clients // int(self.cohort) if self.name == "cyclic" else 1

    def most_turns(self, rounds: int) -> int:
        return -(-rounds // self.gap)

    def canaries_in(self, round: int, count: int, rng: np.random.Generator) -> np.ndarray:
        """Those of `count` further clients that take part, each as often as a real one."""
        if self.name == "cyclic":
            return np.arange((round - 1) % self.gap, count, self.gap)
        return np.flatnonzero(rng.random(count) < self.rate)

    def __str__(self) -> str:
        return {
            "poisson": f"each client with the chance {self.rate:.6g}",
            "uniform": f"{self.cohort:g} of {self.clients} clients, uniformly",
            "cyclic": f"turns at least {self.gap} rounds apart",
            "all": "every client in every round",
            "unknown": "unknown, so a client is taken to be in every round",
        }[self.name]


def function_of(selector: Any) -> Any:
    return unbound(selector if callable(selector) else selector[1])
