"""Statistics over trials, on a table with a row per run. A run that did not end well is counted, never dropped."""

import math
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field

from fedjax_sim._errors import InputError, unknown
from fedjax_sim._options import checked
from fedjax_sim.analysis._metrics import column
from fedjax_sim.analysis._scores import main_score, score_named

COUNTS = ("trials", "diverged", "failed", "unfinished", "missing")

Keys = str | Sequence[str]


def summarise(results: pd.DataFrame, by: Keys = (), metric: str | None = None) -> pd.DataFrame:
    """The `mean` and sample `sd` of a column over the trials of each combination of the keys in `by`.

    `trials` counts the values averaged. The other runs are counted as `diverged`, `failed`, `unfinished`, or
    `missing` (done, but with no value: a target that was not reached, say).
    """
    keys = _as_list(by)
    values, outcomes = _outcomes(results, metric)
    rows = []
    for labels, runs in trials_by(results, keys).items():
        counts = [int((outcomes[runs] == outcome).sum()) for outcome in COUNTS]
        rows.append([*labels, *mean_and_sd(values[runs]), *counts])
    return pd.DataFrame(rows, columns=[*keys, "mean", "sd", *COUNTS])


def times_best(
    results: pd.DataFrame, by: Keys = (), metric: str | None = None, *, method: str = "algorithm"
) -> pd.Series:
    """For each method, the number of settings (combinations of `by`) in which its mean is the best.

    An exact tie goes to the method listed first. The centralised baseline does not compete, a method with a diverged
    or failed trial cannot win that setting, and a setting with unfinished runs is not counted yet.
    """
    keys, rivals = _as_list(by), without_baseline(results, method)
    sign = score_named(metric or main_score(results.columns)).sign
    summary = summarise(rivals, [*keys, method], metric)
    points = dict.fromkeys(summary[method], 0)
    for rows in positions_by(summary, keys).values():
        setting = summary.iloc[rows]
        if not setting["unfinished"].any() and (best := leaders(setting, sign)):
            points[setting[method].iloc[best[0]]] += 1
    return pd.Series(points, name="times_best", dtype=int).rename_axis(method)


@checked
def paired_differences(
    results: pd.DataFrame,
    by: Keys = (),
    metric: str | None = None,
    *,
    method: str = "algorithm",
    reference: Any = "fedavg",
    confidence: Annotated[float, Field(gt=0, lt=1)] = 0.95,
) -> pd.DataFrame:
    """Each method's mean `difference` from the reference over runs that share a seed, in each setting of `by`.

    `low` and `high` are Student's t interval, widened by Bonferroni's rule so that all rows hold together with the
    given confidence. `verdict` is `better` or `worse` where the interval excludes zero and `tie` where it does not;
    `no interval` with a single pair, or differences that are all the same but not zero; and `diverged`, `failed` or
    `unfinished` where a run on either side is. The centralised baseline takes part only as the reference.
    """
    keys = _as_list(by)
    _require(results, [*keys, method])
    is_reference = results[method] == reference
    if not is_reference.any():
        raise unknown(f"reference for {method}", reference, results[method].unique())
    results = results[is_reference | ~is_baseline(results, method)]
    values, outcomes = _outcomes(results, metric)
    seeds = results["seed"].to_numpy() if "seed" in results else np.zeros(len(results))
    cells = trials_by(results, [*keys, method])
    rows, sizes = [], []
    for (*setting, name), runs in cells.items():
        if name != reference:
            others = cells.get((*setting, reference), [])
            by_seed = dict(zip(seeds[others], values[others], strict=True))
            differences = values[runs] - [by_seed.get(seed, math.nan) for seed in seeds[runs]]
            counts = [int((outcomes[[*runs, *others]] == outcome).sum()) for outcome in COUNTS[1:4]]
            rows.append([*setting, name, *mean_and_sd(differences), int(np.isfinite(differences).sum()), *counts])
            sizes.append(np.abs(values[runs][np.isfinite(differences)]).max(initial=0))
    table = pd.DataFrame(rows, columns=[*keys, method, "difference", "sd", "pairs", *COUNTS[1:4]])
    comparisons = max(1, int((table["pairs"] > 1).sum()))
    margin = half_width(table["sd"], table["pairs"], 1 - (1 - confidence) / comparisons)
    # Equal differences are what a small test set gives by chance. They say nothing of the spread.
    rounding = 1e-5 * np.array(sizes)  # a record's histories keep six digits
    margin[((table["sd"] <= rounding) & (table["difference"] != 0)).to_numpy()] = math.nan
    table["low"], table["high"] = table["difference"] - margin, table["difference"] + margin
    sign = score_named(metric or main_score(results.columns)).sign
    table["verdict"] = [_verdict(row, sign) for row in table.to_dict("records")]
    return table[[*keys, method, "difference", "low", "high", "verdict", "pairs", *COUNTS[1:4]]]


def half_width(sd: Any, trials: Any, confidence: float) -> np.ndarray:
    """Half the width of Student's t interval for a mean; NaN for fewer than two trials."""
    from scipy.special import stdtrit

    n = np.asarray(trials, float)
    n = np.where(n > 1, n, math.nan)
    return stdtrit(n - 1, (1 + confidence) / 2) * np.asarray(sd, float) / np.sqrt(n)


def mean_and_sd(values: np.ndarray) -> tuple[float, float]:
    values = values[np.isfinite(values)]
    return float(values.mean()) if len(values) else math.nan, float(values.std(ddof=1)) if len(values) > 1 else math.nan


def leaders(summary: pd.DataFrame, sign: int) -> list[int]:
    """The positions of the best mean in a `summarise` table, among the rows whose every trial gave a value."""
    whole = sum(summary[count].to_numpy() for count in COUNTS[1:]) == 0
    means = np.where(whole, sign * summary["mean"].to_numpy(float), -math.inf)
    return np.flatnonzero(whole & np.isclose(means, means.max(initial=-math.inf), rtol=1e-12, atol=0)).tolist()


def is_baseline(results: pd.DataFrame, method: str) -> pd.Series:
    return results["centralised"].astype(bool) if "centralised" in results else results[method] == "centralised"


def without_baseline(results: pd.DataFrame, method: str) -> pd.DataFrame:
    _require(results, [method])
    return results[~is_baseline(results, method)]


def positions_by(table: pd.DataFrame, keys: Sequence[str]) -> dict[tuple[Any, ...], list[int]]:
    """The row positions of each combination of `keys`, in order of appearance. An empty label is None."""
    _require(table, keys)
    columns = [[None if pd.isna(label) else label for label in table[key].tolist()] for key in keys]
    groups: dict[tuple[Any, ...], list[int]] = {}
    for position in range(len(table)):
        groups.setdefault(tuple(labels[position] for labels in columns), []).append(position)
    return groups


def trials_by(results: pd.DataFrame, keys: Sequence[str]) -> dict[tuple[Any, ...], list[int]]:
    """`positions_by`, refusing to treat runs as trials of one thing when more than their seed differs."""
    if len(set(keys)) < len(keys):
        raise InputError(f"a key is named twice among: {', '.join(keys)}")
    groups = positions_by(results, keys)
    seeds = results["seed"].to_numpy() if "seed" in results else None
    for labels, runs in groups.items():
        if len(runs) > (1 if seeds is None else len(set(seeds[runs]))):
            where = ", ".join(f"{key} = {label}" for key, label in zip(keys, labels, strict=True)) or "the table"
            raise InputError(
                f"several runs share a seed in {where}: name every swept key but seed in `by`, "
                "and after tuning keep only the rows that are `chosen`"
            )
    return groups


def _outcomes(results: pd.DataFrame, metric: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Each run's value, NaN unless it is done, and which of `COUNTS` it falls under."""
    values = column(results, metric or main_score(results.columns))
    status = results["status"].to_numpy(object) if "status" in results else np.full(len(results), "done")
    done = status == "done"
    outcomes = np.select(
        [done & np.isfinite(values), status == "diverged", status == "failed", done],
        ["trials", "diverged", "failed", "missing"],
        "unfinished",
    )
    return np.where(done, values, math.nan), outcomes


def _verdict(row: dict[Any, Any], sign: int) -> str:
    for outcome in COUNTS[1:4]:
        if row[outcome]:
            return outcome
    if math.isnan(row["low"]):
        return "no interval"
    if row["low"] <= 0 <= row["high"]:
        return "tie"
    return "better" if sign * row["difference"] > 0 else "worse"


def _as_list(by: Keys) -> list[str]:
    return [by] if isinstance(by, str) else list(by)


def _require(table: pd.DataFrame, names: Iterable[str]) -> None:
    for name in names:
        if name not in table.columns:
            raise unknown("column", name, table.columns)
