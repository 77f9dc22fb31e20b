"""The learning curve of one run."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fedjax_sim._scores import main_score
from fedjax_sim.analysis._style import PALETTE, save_figure, styled
from fedjax_sim.analysis.scores import score_in

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_learning_curve(history: pd.DataFrame, path: Path) -> None:
    """Save the score and the loss against the round."""
    with styled():
        save_figure(learning_curve(history), path)


def learning_curve(history: pd.DataFrame, metric: str | None = None) -> "Figure":
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    fig = Figure(figsize=(7.2, 3.0))
    first = main_score(history) if metric in (None, "loss") else str(metric)
    for ax, name in zip(fig.subplots(1, 2), (first, "loss"), strict=True):
        score = score_in(history, name)
        parts = (("test", name, "-"), ("validation", f"val_{name}", "--"), ("training", f"train_{name}", ":"))
        for (part, column, dashes), colour in zip(parts, PALETTE, strict=False):
            if column in history and (known := np.isfinite(history[column].to_numpy(float))).any():
                rounds, values = history["round"][known], history[column][known] * score.scale
                ax.plot(rounds, values, dashes, color=colour, marker="." if len(rounds) < 30 else "", label=part)
        ax.set(xlabel="Round", ylabel=score.label)
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
        ax.grid()
        if ax.lines:
            ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0, columnspacing=1.2)
    return fig
