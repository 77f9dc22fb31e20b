"""Is a series autocorrelated, and does its distribution drift? Both decide how it may be split."""

import math
from typing import Any

import numpy as np
import pandas as pd

from fedjax_sim._errors import InputError
from fedjax_sim._options import Count, Whole, check_value


def durbin_watson(series: Any, *, centre: bool = True) -> float:
    """From 0 to 4: near 2 for white noise, below 1.5 for strong positive autocorrelation. NaN for a constant series.

    Args:
        series: values in time order.
        centre: subtract the mean. Turn it off for residuals.
    """
    errors = _errors(series, centre)
    return float((np.diff(errors) ** 2).sum() / (errors**2).sum())


def acf(series: Any, lags: int = 40, *, centre: bool = True) -> np.ndarray:
    """The autocorrelation at lags 0 to `lags`, or as far as the series goes. White noise stays within ±1.96/√n."""
    errors = _errors(series, centre)
    # Padding to twice the length keeps the FFT's circular products from wrapping round.
    size = 1 << (2 * len(errors) - 1).bit_length()
    products = np.fft.irfft(np.abs(np.fft.rfft(errors, size)) ** 2, size)[: len(errors)]
    return products[: check_value(Whole, lags, "lags") + 1] / products[0]


def ks_windows(series: Any, window: int | None = None) -> pd.DataFrame:
    """Two-sample Kolmogorov–Smirnov tests between each window of a series and the next.

    Args:
        window: rows in a window; a shorter rest is left out. By default, the first half against the second.

    Returns:
        A row per pair: `boundary` (the later window's first row), the distance `d`, and the asymptotic `p`.
        `p` assumes independent rows and is too small for an autocorrelated series, so read `d` with it.
    """
    from scipy.special import kolmogorov
    from scipy.stats import ks_2samp

    values = _values(series)
    if window is None:
        windows = np.split(values, [len(values) // 2])
    else:
        window = check_value(Count, window, "window")
        if 2 * window > len(values):
            raise InputError(f"two windows of {window:,} rows do not fit in a series of {len(values):,}")
        windows = list(values[: len(values) // window * window].reshape(-1, window))
    sizes = np.array([len(part) for part in windows])
    distances = ks_2samp(windows[:-1], windows[1:], method="asymp", axis=1).statistic
    effective = sizes[:-1] * sizes[1:] / (sizes[:-1] + sizes[1:])
    return pd.DataFrame({"boundary": sizes.cumsum()[:-1], "d": distances, "p": kolmogorov(distances * effective**0.5)})


def _errors(series: Any, centre: bool) -> np.ndarray:
    values = _values(series)
    # The mean of a constant series can round to another number, so constancy is tested before centring.
    if not (np.ptp(values) if centre else values.any()):
        return np.full(len(values), math.nan)
    errors = values - values.mean() if centre else values
    return errors / np.abs(errors).max()


def _values(series: Any) -> np.ndarray:
    try:
        values = np.asarray(series, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"a series should hold numbers ({error})") from None
    if values.ndim != 1 or len(values) < 2:
        raise InputError(f"a series should be a flat sequence of at least 2 values (got shape {values.shape})")
    if (bad := np.flatnonzero(~np.isfinite(values))).size:
        raise InputError(f"the series has {bad.size} missing or infinite values, first at row {bad[0]}")
    return values
