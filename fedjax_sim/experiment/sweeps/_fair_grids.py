"""Tuning on equal terms: rivals get the same values for the options that they share, and a grid grows past a winner."""

import collections
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from fedjax_sim._part_names import METHOD_KEYS
from fedjax_sim.experiment._written import Written
from fedjax_sim.experiment.sweeps.grid import Point, Search, canonical

MOST_WIDENINGS = 3

Option = tuple[str, tuple[int, ...]]
"""A tuned key, and the searches that share it."""


class FairGrids:
    """The grids of a sweep with claims.

    Args:
        rivals: for each setting, the positions of the searches that its claims are about.
        for_all: the keys that `tune` gives to all methods, which they share whatever else they differ in.
    """

    def __init__(self, searches: Sequence[Search], rivals: Sequence[Sequence[int]], for_all: Sequence[str]) -> None:
        self.searches = [search._replace(grid=dict(search.grid)) for search in searches]
        self._options: list[Option] = []
        self._widened: collections.Counter[Option] = collections.Counter()
        for positions in rivals:
            for key in dict.fromkeys(key for at in positions for key in searches[at].grid):
                for sharing in _sharing(key, {at: searches[at] for at in positions}, key in for_all):
                    points = (point for at in sharing for point in searches[at].grid.get(key, ()))
                    self._options.append((key, sharing))
                    self._set(key, sharing, list({canonical(point.label): point for point in points}.values()))

    def widen(self, winners: Mapping[int, Mapping[str, Any]], allows: Callable[[list[Search]], bool]) -> bool:
        """Add a value beyond each winner that is at an edge, and return whether any grid has grown.

        Args:
            winners: by search, the label of the winning point for each key.
            allows: whether these searches, with a new value in them, can be run.
        """
        before = self._widened.total()
        for key, sharing in self._options:
            points = self.searches[sharing[0]].grid[key]
            values = _numbers(key, points)
            if len(values) < 2 or self._widened[key, sharing] == MOST_WIDENINGS:
                continue
            won, added = [winners[at][key] for at in sharing if at in winners], []
            for outwards in (values[::-1], values):
                for value in beyond(outwards) if outwards[-1] in won else ():
                    point = Point(value, {key: value})
                    if allows(
                        [self.searches[at]._replace(grid=self.searches[at].grid | {key: [point]}) for at in sharing]
                    ):
                        added.append(point)
                        break
            if added:
                self._widened[key, sharing] += 1
                self._set(key, sharing, points + added)  # last, so that a tie goes to the winner so far
        return self._widened.total() > before

    def most_points(self) -> int:
        """In all, if every grid grows as far as it may. Two rivals can push a shared one outwards at both ends."""
        sizes = [{key: len(points) for key, points in search.grid.items()} for search in self.searches]
        for key, sharing in self._options:
            if len(_numbers(key, self.searches[sharing[0]].grid[key])) > 1:
                for at in sharing:
                    sizes[at][key] += MOST_WIDENINGS * min(len(sharing), 2)
        return sum(math.prod(size.values()) for size in sizes)

    def _set(self, key: str, sharing: Sequence[int], points: list[Point]) -> None:
        for at in sharing:
            self.searches[at].grid[key] = points


def beyond(values: Sequence[float]) -> Iterator[float]:
    """What may follow the last of some ordered values: it continues their even spacing, or else the last two's ratio.

    After whole numbers, the nearest whole number follows that, for an option that takes no other.
    """
    before, last = values[-2:]
    steps = [later - earlier for earlier, later in itertools.pairwise(values)]
    is_even = len(values) > 2 and all(math.isclose(step, steps[0], rel_tol=1e-5) for step in steps)
    exact = last + steps[-1] if is_even or before * last <= 0 else last * last / before
    if abs(exact) < 1e-9 * abs(steps[-1]):  # 0.1 − (0.2 − 0.1) is not quite 0
        exact = 0
    if exact < 0 <= min(values):
        return
    whole = all(isinstance(value, int) for value in values)
    candidates = [round(exact)] if whole and exact == round(exact) else [float(f"{exact:.7g}"), *[round(exact)] * whole]
    yield from (value for value in candidates if value not in values)


def _numbers(key: str, points: list[Point]) -> list[float]:
    """In order, the values that are plain numbers. A bundle's label is a name, even if it is a number."""
    return sorted(
        point.label for point in points if point.overrides == {key: point.label} and type(point.label) in (int, float)
    )


def _sharing(key: str, rivals: Mapping[int, Search], is_for_all: bool) -> list[tuple[int, ...]]:
    """The sets of rivals that are to try the same values for `key`."""
    tuning = {at: search for at, search in rivals.items() if key in search.grid}
    keys = sorted({name for search in tuning.values() for point in search.grid[key] for name in point.overrides})
    if is_for_all:
        return [tuple(tuning)]
    if any(name.removesuffix(".name") in METHOD_KEYS for name in keys):  # it says what the method is
        return [(at,) for at in tuning]
    # An option belongs to the part that it is in, so FedProx's μ is not MOON's.
    seen = {at: [_along(search.written, name) for name in keys] for at, search in rivals.items()}
    groups: dict[str, list[int]] = {}
    for at in rivals:
        # A method whose own bundle fixes the option keeps that value.
        if at in tuning or any(seen[at] == seen[other] for other in tuning):
            groups.setdefault(repr([names for names, _ in seen[at]]), []).append(at)
    return [tuple(group) for group in groups.values()]


def _along(written: Written, key: str) -> tuple[list[Any], Any]:
    """The names of the parts that a dotted key leads through, and the value that it leads to."""
    names: list[Any] = []
    value: Any = written
    for step in key.split("."):
        section = {"name": value} if isinstance(value, str) else value
        if isinstance(section, list):
            section = dict(zip(map(str, itertools.count()), section, strict=False))
        section = section if isinstance(section, dict) else {}
        names.append(section.get("name"))
        value = section.get(step)
    return names, value
