"""Calling a selector, and checking the cohort that it returns."""

import inspect
from typing import Any

import jax
import numpy as np

from fedjax_sim import _random
from fedjax_sim._calling import TO_SELECTORS, Offered, unbound
from fedjax_sim._errors import InputError
from fedjax_sim._options import annotations_of
from fedjax_sim.algorithms import aggregation
from fedjax_sim.algorithms.local_rule import Tree
from fedjax_sim.algorithms.selectors import Selector, StatefulSelector


def random_key(seed: int, purpose: str, *position: int) -> jax.Array:
    return jax.random.wrap_key_data(jax.device_put(_random.key_words(seed, purpose, *position)), impl="threefry2x32")


class CheckedSelector:
    """Attributes: `asks`, the arguments that it names; `trial`, its first cohort when everyone is on."""

    def __init__(self, selector: Selector, sizes: np.ndarray, seed: int) -> None:
        # One with state may be given as the others are: as its function, with or without options.
        if (
            inspect.isfunction(unbound(selector))
            and annotations_of(unbound(selector)).get("return") is StatefulSelector
        ):
            selector = selector()  # type: ignore[operator]
        self._has_state = isinstance(selector, tuple) and len(selector) == 2 and all(map(callable, selector))
        if not (callable(selector) or self._has_state):
            raise InputError(
                f"a selector is a function that returns client ids, or a pair of them; not {selector!r:.80}"
            )
        pair: Any = selector if self._has_state else (lambda clients: None, selector)
        self._init, self._select = pair
        self._sizes, self._seed = sizes, seed
        self.asks = TO_SELECTORS.checked(self._select, int(self._has_state))
        # A trial shows the cohort's size, and any fault, before a model exists.
        unseen, never = np.full(len(sizes), np.inf, np.float32), np.zeros(len(sizes), int)
        made_up = {"available": never == 0, "over_selection": 1, "job_seconds": never + 1.0, "last_round": never}
        made_up |= {"last_loss": unseen, "last_squared_loss": unseen, "probe": lambda ids, _: np.ones(len(ids))}
        self.trial = self._call(1, self.init(), {name: lambda value=value: value for name, value in made_up.items()})[0]

    def init(self) -> Tree:
        return aggregation.storable(self._init(len(self._sizes)), "the selector")

    def __call__(self, round: int, state: Tree, offered: Offered) -> tuple[np.ndarray, Tree]:
        """The cohort, in ascending order, and the next state."""
        # A selector that counts its own calls must not be called twice for round 1.
        if (
            round == 1
            and not self._has_state
            and not {"probe", "available", "over_selection", "job_seconds"} & {*self.asks}
        ):
            return self.trial, state
        return self._call(round, state, offered)

    def _call(self, round: int, state: Tree, offered: Offered) -> tuple[np.ndarray, Tree]:
        def probe(ids: Any, one_batch: bool = False) -> np.ndarray:
            ids = self._ids(ids, "was asked to probe")
            return offered["probe"]()(ids, one_batch) if len(ids) else np.zeros(0)

        everything = {
            **offered,
            "key": lambda: random_key(self._seed, "selection", round),
            "rng": lambda: _random.generator(self._seed, "selection", round),
            "round": lambda: round,
            "sizes": lambda: self._sizes,
            "probe": lambda: probe,
        }
        arguments = {name: _read_only(everything[name]()) for name in self.asks}
        if self._has_state:
            result = self._select(aggregation.copied(state), **arguments)
            if not (isinstance(result, tuple) and len(result) == 2):
                raise InputError("a selector with state must return (ids, state)")
            chosen, state = result[0], aggregation.next_state(state, result[1], "the selector")
        else:
            chosen = self._select(**arguments)
        cohort = np.sort(self._ids(chosen, "returned"))
        if len(twice := cohort[1:][cohort[1:] == cohort[:-1]]):
            raise InputError(f"the selector returned client {twice[0]} more than once in round {round}")
        return cohort, state

    def _ids(self, value: Any, verb: str) -> np.ndarray:
        ids, count = np.asarray(value), len(self._sizes)
        if ids.ndim != 1 or (len(ids) and (ids.dtype.kind not in "iu" or ids.min() < 0 or ids.max() >= count)):
            raise InputError(f"the selector {verb} {value!r:.80}, not a list of client ids from 0 to {count - 1}")
        return ids.astype(int)


def _read_only(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    view = value.view()
    view.flags.writeable = False
    return view
