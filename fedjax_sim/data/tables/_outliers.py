"""Replacing the values of a series that lie too many sds from the mean of its training rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fedjax_sim.data.tables._series import by_client, mean_and_sd
from fedjax_sim.data.tables._timeline import Timeline
from fedjax_sim.data.tables.options import OutlierFill, Steps

Bounds = Mapping[str, Any]  # {"pooled": (mean, sd), "clients": {name: (mean, sd)}}


def bounds_of(values: np.ndarray, timeline: Timeline, known: np.ndarray) -> Bounds:
    return {"pooled": mean_and_sd(values[known]), "clients": by_client(values[known], timeline.clients[known])}


def cleaned(values: np.ndarray, bounds: Bounds, timeline: Timeline, known: np.ndarray, steps: Steps) -> np.ndarray:
    """A column without its outliers. A client that has no bounds of its own gets the pooled ones."""
    values, z = values.astype(np.float64), steps.outliers or np.inf
    for rows in timeline.runs:
        mean, sd = bounds["clients"].get(timeline.clients[rows[0]], bounds["pooled"])
        values[rows] = without_outliers(
            values[rows], timeline.times[rows], known[rows], mean, sd, z, steps.outlier_fill
        )
    return values


def without_outliers(
    values: np.ndarray, times: np.ndarray, known: np.ndarray, mean: float, sd: float, z: float, fill: OutlierFill
) -> np.ndarray:
    """One series with each value beyond `z` sds of `mean` replaced. A `known` row is filled from `known` rows alone."""
    distance = np.abs(values - mean)
    outlier, good = (distance > z * sd) & (sd > 0), distance <= z * sd
    replaced = values.copy()
    for gaps, anchors in ((outlier & known, good & known), (outlier & ~known, good)):
        if fill == "interpolate" and anchors.any():
            replaced[gaps] = np.interp(times[gaps], times[anchors], values[anchors])
        else:
            replaced[gaps] = np.append(mean, values[anchors])[np.cumsum(anchors)[gaps]]
    return replaced
