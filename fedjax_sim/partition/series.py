"""Ordered data may hold several series, one per file or subject. Time runs within each, not across them."""

import numpy as np
import pandas as pd

from fedjax_sim.data import Dataset
from fedjax_sim.partition._labels import names_of


def series_codes(data: Dataset) -> tuple[np.ndarray, tuple[str, ...]]:
    """(N,) each training row's series, and the names of the series."""
    if not (keys := list(data.series_by)):
        return np.zeros(len(data.y_train), np.int64), ("all rows",)
    grouped = pd.DataFrame({key: data.columns[key] for key in keys}).groupby(keys)
    labels = grouped.size().index.to_frame()
    parts = [names_of(labels[key].to_numpy()) for key in keys]
    return grouped.ngroup().to_numpy(), tuple(map("/".join, zip(*parts, strict=True)))
