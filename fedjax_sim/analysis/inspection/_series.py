"""For a target in time order: its autocorrelation and drift, as numbers, words and a figure."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from fedjax_sim.analysis._diagnostics import acf, durbin_watson, ks_windows
from fedjax_sim.analysis.inspection._names import evenly, short
from fedjax_sim.partition import Clients
from fedjax_sim.partition.series import series_codes

_LAGS = 100
_SHOWN = 6
_SHORTEST = 20


@dataclass(frozen=True)
class Series:
    """One series' training targets, and how many of its rows make a KS window."""

    name: str
    values: np.ndarray
    window: int


def series_of(clients: Clients) -> list[Series]:
    """The data's series, which are never joined end to end. There are none unless a regression's rows are ordered."""
    data = clients.data
    if not data.ordered or data.task != "regression":
        return []
    codes, names = series_codes(data)
    times = next((values for values in data.columns.values() if values.dtype.kind == "M"), None)
    stretches = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
    return [
        Series(name, data.y_train[rows], _window(len(rows), None if times is None else times[rows]))
        for name, rows in zip(names, stretches, strict=True)
        if len(rows) >= _SHORTEST
    ]


def diagnose(series: Series) -> dict[str, Any]:
    halves = ks_windows(series.values).iloc[0]
    return {
        "name": series.name,
        "rows": len(series.values),
        "durbin_watson": durbin_watson(series.values),
        "acf": acf(series.values, min(_LAGS, len(series.values) // 4)),
        "ks_halves": {"d": halves["d"], "p": halves["p"]},
        "ks_windows": {"rows": series.window, **ks_windows(series.values, series.window).to_dict("list")},
    }


def series_lines(found: list[dict[str, Any]]) -> list[str]:
    lines = [f"The target over time{_sampled(len(found))}:"]
    for one in (found[i] for i in evenly(len(found), _SHOWN)):
        halves, windows = one["ks_halves"], one["ks_windows"]
        if np.isnan(one["durbin_watson"]):
            lines.append(f"  {short(one['name'], 40)}: constant")
            continue
        lines += [
            f"  {short(one['name'], 40)}: Durbin–Watson {one['durbin_watson']:.2f}, ACF at lag 1 {one['acf'][1]:.2f}",
            f"    KS between halves: D {halves['d']:.2f}, p {halves['p']:.2g}; "
            f"between windows of {windows['rows']:,} rows: D up to {max(windows['d']):.2f}",
        ]
    if strong := sum(one["durbin_watson"] < 1.5 for one in found):
        lines.append(
            f"  Durbin–Watson is below 1.5 in {strong} of {len(found)} series, which is strong autocorrelation. A "
            "shuffled test split would leak, and the KS p-values, which assume independent rows, are too small."
        )
    return lines


def series_figure(series: list[Series], found: list[dict[str, Any]]) -> Figure | None:
    if not series:
        return None
    figure = Figure(figsize=(7.2, 5))
    axes = figure.subplot_mosaic("tt;ak")
    shown, lines = evenly(len(series), _SHOWN), []
    for i in shown:
        values, windows = series[i].values, found[i]["ks_windows"]
        rows = evenly(len(values), 10_000)
        axes["t"].plot(rows, values[rows], linewidth=0.6, alpha=0.8)
        lines += axes["a"].plot(found[i]["acf"])
        axes["k"].plot(windows["boundary"], windows["d"], "o-", markersize=3, linewidth=1)
    band = 1.96 / min(len(series[i].values) for i in shown) ** 0.5
    axes["a"].axhspan(-band, band, color="0.88", zorder=0)
    axes["t"].set(xlabel="row", ylabel="target")
    pooled = np.concatenate([series[i].values for i in shown])
    if pooled.max() > 100 * (typical := np.median(np.abs(pooled))) > 0:  # spikes would flatten everything else
        linear_below = 10 ** np.floor(np.log10(typical))
        axes["t"].set_yscale("symlog", linthresh=linear_below)
        axes["t"].set_yticks([tick for tick in axes["t"].get_yticks() if not 0 < abs(tick) < linear_below / 2])
        axes["t"].set_ylabel("target (log scale)")
        axes["t"].yaxis.set_major_formatter("{x:g}")
        axes["t"].minorticks_off()
    axes["a"].set(xlabel="lag (grey: white noise)", ylabel="autocorrelation")
    axes["k"].set(xlabel="row", ylabel="KS distance between windows", ylim=(0, 1.03))
    axes["k"].locator_params(axis="x", nbins=4)
    if len(series) > 1:
        figure.legend(lines, [short(series[i].name) for i in shown], loc="outside right center", fontsize=7)
    figure.suptitle(f"The target over time{_sampled(len(series))}")
    return figure


def _sampled(total: int) -> str:
    return f" ({_SHOWN} of {total:,} series)" if total > _SHOWN else ""


def _window(rows: int, times: np.ndarray | None) -> int:
    """An hour's rows, where that makes 2 to 200 windows of a usable size; otherwise a tenth of the series."""
    if times is not None and (hours := (times.max() - times.min()) / np.timedelta64(1, "h")) > 0:
        hourly = round((rows - 1) / hours)
        if hourly >= _SHORTEST and 2 <= rows // hourly <= 200:
            return hourly
    return max(rows // 10, _SHORTEST // 2)
