"""Which score is a run's main one, and NMAE. The engine, the analysis and the data's report all use these."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd


def choose_main(*, regression: bool, has_nmae: bool) -> str:
    """`accuracy`; for regression `nmae` or, wherever that is undefined, `mae`."""
    if not regression:
        return "accuracy"
    return "nmae" if has_nmae else "mae"


def main_score(table: pd.DataFrame | Mapping[str, Any], prefix: str = "") -> str:
    """The column of a table, or the key of a row, that holds the main score."""
    accuracy, nmae, mae = (prefix + name for name in ("accuracy", "nmae", "mae"))
    regression = accuracy not in table and (nmae in table or mae in table)
    undefined = nmae not in table or (mae in table and np.any(pd.isna(table[nmae]) & pd.notna(table[mae])))
    return prefix + choose_main(regression=regression, has_nmae=not undefined)


def nmae(predicted: np.ndarray, actual: np.ndarray) -> float:
    """The mean absolute error as a percentage of the mean target (Stadler et al. 2017); NaN unless that is positive."""
    level = actual.mean(dtype=np.float64)
    return float(100 * np.abs(predicted - actual).mean() / level) if level > 0 else np.nan
