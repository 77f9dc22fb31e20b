"""What the tables and figures need to know of the series themselves, saved as statistics and not as rows."""

import itertools
import json
from pathlib import Path
from typing import Any

import numpy as np
from ruamel.yaml import YAML

import fedjax_sim as fs

LABELLINGS = ("cumulative", "drained", "windowed")
WINDOWS = 12  # an hour each, in a run of twelve hours
_CONFIGS = Path(__file__).with_name("configs")
_AS_MEASURED = {"outliers": None, "outlier_fill": "previous", "test_target": "raw"}


def of_kth(results: Path, root: Path | None) -> None:
    config = _CONFIGS / "_kth.yaml"
    options = YAML(typ="safe").load(config)["data"]
    options |= {"path": config.parent / options["path"], "split_by": ["file"]}
    _save(results / "kth_diagnostics.json", options, {"latency": {}})


def of_cassandra(results: Path, root: Path | None) -> None:
    operations = {operation: {"operation": operation} for operation in ("read", "write")}
    options = YAML(typ="safe").load(_CONFIGS / "_cassandra.yaml")["data"]
    _save(results / "cassandra_diagnostics.json", options | {"root": root}, operations)


def _save(path: Path, options: dict[str, Any], operations: dict[str, dict[str, str]]) -> None:
    if path.exists():
        return
    persistence, series = [], []
    for (operation, more), labelling in itertools.product(operations.items(), LABELLINGS):
        cleaned, raw = (
            fs.data.load(**options | more | {"labelling": labelling} | step).report["persistence_nmae_by_client"]
            for step in ({}, _AS_MEASURED)
        )
        key = {"operation": operation, "labelling": labelling}
        persistence += [{"test": name, **key, "cleaned": cleaned[name], "raw": raw[name]} for name in cleaned]
    for operation, more in operations.items():
        data = fs.data.load(**options | more | _AS_MEASURED)  # the windowed target, as measured
        targets = np.concatenate([data.y_train, data.y_test])
        owners = np.concatenate([data.columns["file"], data.test_columns["file"]])
        series += [{"name": name, "operation": operation, **_of(targets[owners == name])} for name in np.unique(owners)]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"persistence": persistence, "series": series}) + "\n")


def _of(series: np.ndarray) -> dict[str, Any]:
    drift = fs.analysis.ks_windows(series, len(series) // WINDOWS)
    density, edges = np.histogram(np.log10(series[series > 0]), 30, density=True)
    found = {
        "durbin_watson": fs.analysis.durbin_watson(series),
        "ks_distance": drift["d"].median(),
        "ks_pvalue": drift["p"].max(),
        "acf": fs.analysis.acf(series, 100),
        "percentiles": np.percentile(series, range(101)),
        "by_window": [np.percentile(window, [5, 25, 50, 75, 95]) for window in np.array_split(series, WINDOWS)],
        "density": density,
        "edges": 10**edges,
    }
    return {name: np.vectorize(lambda value: float(f"{value:.4g}"))(values).tolist() for name, values in found.items()}
