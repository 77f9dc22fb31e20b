"""Users' names and long lists, cut down to what fits in a plot or a line of text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axis import Axis


def short(name: object, width: int = 22) -> str:
    """One printable line. It keeps both ends, as file names tend to differ at the last."""
    text = str(name)
    if len(text) > width:
        text = f"{text[: width // 2]}…{text[-((width - 1) // 2) :]}"
    return "".join(character if character.isprintable() else " " for character in text)


def evenly(total: int, most: int) -> np.ndarray:
    """At most `most` positions below `total`, evenly spread, with the first and the last among them."""
    return np.linspace(0, total - 1, min(total, most)).round().astype(int)


def name_ticks(axis: "Axis", names: Sequence[object], most: int = 30) -> None:
    """Label positions 0, 1, ... with every name, or with every n-th if there are more than `most`."""
    positions = range(0, len(names), -(-len(names) // most))
    labels = [short(names[position]) for position in positions]
    crowded = axis is axis.axes.xaxis and len(labels) * (max(map(len, labels)) + 1) > 90
    slanted: dict[str, Any] = {"rotation": 45, "rotation_mode": "anchor", "ha": "right"} if crowded else {}
    axis.set_ticks(positions, labels, fontsize=7, parse_math=False, **slanted)
