"""Near-equal rows that are scattered through a table, as one patient's are once the id has been left out.

They show as a gap: a row has a few very close neighbours, and the next is much further off and no longer
shares its target. Tying every such set together would take time in the square of the rows, so a sample is looked at,
and the table is refused.
"""

from collections.abc import Mapping
from itertools import islice

import numpy as np
import pandas as pd

from fedjax_sim._errors import InputError
from fedjax_sim._random import generator
from fedjax_sim.data.tables._likeness import Pairs
from fedjax_sim.data.tables.values import Values, kind_of

_FEWEST_COLUMNS, _MOST_COLUMNS = 3, 20
_FEWEST_VALUES = 10  # of a measurement, and of sets of near-equal rows
_LARGEST_SET = 200
_FIRST_LOOK = 30  # rows, after which a table with hardly a gap is passed
_ROWS_TRIED, _ROWS_TRIED_IF_LARGE, _LARGE = 400, 100, 100_000
_GAP = 1.5  # how many times as far the next row is
_SHARE_OF_ROWS = 0.2  # that have such neighbours
_LIKENESS = 0.5


def refuse_near_copies(inputs: Mapping[str, Values], target: Values, groups: np.ndarray) -> None:
    """Rows that `groups` holds together already are not compared."""
    numbers = (values for values in inputs.values() if kind_of(values) == "number")
    measured = list(islice((each for each in numbers if len(pd.unique(each)) > _FEWEST_VALUES), _MOST_COLUMNS))
    classes = len(target.categories) if kind_of(target) == "text" else 0
    # A larger set may simply be a class.
    largest = min(_LARGEST_SET, len(groups) // max(_FEWEST_VALUES, 2 * classes))
    if len(measured) < _FEWEST_COLUMNS or largest < 2:
        return
    points, rng = np.stack([_on_a_common_scale(values) for values in measured]), generator(0, "near copies")
    found: list[tuple[int, int, int]] = []
    count = _ROWS_TRIED_IF_LARGE if len(groups) > _LARGE else min(len(groups), _ROWS_TRIED)
    for tried, row in enumerate(rng.choice(len(groups), count, replace=False), 1):
        if neighbours := _across_the_gap(points, row, groups, largest):
            found.append((row, *neighbours))
        if tried == _FIRST_LOOK and len(found) < _SHARE_OF_ROWS * tried / 2:
            return
    if len(found) < _SHARE_OF_ROWS * tried:
        return
    rows, nearest, beyond = np.transpose(found)
    anyone = rng.integers(0, len(groups), len(rows))
    pairs = Pairs(*(np.stack([rows, other]) for other in (nearest, anyone, beyond)))
    # The row beyond the gap is also held to the test of chance, since it is the one that the nearest must outdo.
    if pairs.likeness(target, abrupt=True) > _LIKENESS and pairs._replace(random=pairs.neighbouring).likeness(target):
        raise InputError(
            f"about {len(found) / tried:.0%} of the rows have near-copies with the same target, as one patient's rows "
            "do, so a random split would test on what it trains on. Set data.group to the column that says whose they "
            "are (and take it out of data.drop), or set data.split: stratified if they may be on both sides"
        )


def _on_a_common_scale(values: np.ndarray) -> np.ndarray:
    """Roughly each value's quantile, so that neither a unit nor a long tail decides what is near."""
    knots = np.unique(np.nanquantile(values[:: 1 + len(values) // 100_000], np.linspace(0, 1, 21)))
    return np.nan_to_num(np.interp(values, knots, np.linspace(0, 1, len(knots))), nan=0.5).astype(np.float32)


def _across_the_gap(points: np.ndarray, row: int, groups: np.ndarray, largest: int) -> tuple[int, int] | None:
    """The row's nearest neighbour, and the first beyond a gap, if there is one. `points` is (columns, rows)."""
    squares = np.zeros(len(groups), np.float32)
    for column in points:
        squares += (column - column[row]) ** 2
    others = np.flatnonzero((groups != groups[row]) & (squares > 0))
    if len(others) <= largest:
        return None
    near = others[np.argpartition(squares[others], largest)[: largest + 1]]
    near = near[np.argsort(squares[near])]
    ratios = squares[near[1:]] / squares[near[:-1]]
    return (near[0], near[ratios.argmax() + 1]) if ratios.max() > _GAP**2 else None
