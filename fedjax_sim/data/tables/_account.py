"""A table's part of the report."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fedjax_sim._scores import nmae
from fedjax_sim.data.cuts import rows_by_group
from fedjax_sim.data.tables import _series
from fedjax_sim.data.tables._merging import Table
from fedjax_sim.data.tables._rows import Rows
from fedjax_sim.data.tables._sides import Sides
from fedjax_sim.data.tables._timeline import Timeline
from fedjax_sim.data.tables.encoding import category_numbers
from fedjax_sim.data.tables.options import Options
from fedjax_sim.data.tables.values import Values, kind_of


def account(
    table: Table,
    options: Options,
    rows: Rows,
    sides: Sides,
    columns: Mapping[str, Values],
    inputs: Sequence[Mapping[str, Any]],
    dropped: Mapping[str, str],
) -> dict[str, Any]:
    """What was read, the columns by type, and what was dropped, filled in or looks wrong."""
    notes, train, test = list(table.notes), sides.train, sides.test
    for entry in (entry for entry in inputs if "categories" in entry):
        values = columns[entry["column"]][test]
        if new := int(((category_numbers(entry["categories"], values)[values.codes] < 0) & (values.codes >= 0)).sum()):
            notes.append(f"{entry['column']}: {new:,} test row(s) have a category that training has not")
    counts = np.bincount(rows.y[train], minlength=len(rows.class_names)) if rows.class_names else np.array([])
    if rare := [repr(rows.class_names[at]) for at in np.flatnonzero(counts < 2).tolist()]:
        notes.append(f"{len(rare)} class(es) have fewer than two training rows; misspelt? {', '.join(rare[:5])}")
    if options.warm_up and sides.split in ("stratified", "shuffled"):
        notes.append("the split is not chronological, so test targets reach the training inputs through the lags")
    if options.group is not None and not options.has_steps:
        groups = pd.factorize(table[options.group])[0]
        if shared := len(np.intersect1d(groups[train], groups[test])):
            advice = "; data.split: grouped keeps each on one side" * (options.test_path is None)
            notes.append(f"{options.group}: {shared:,} value(s) have both training and test rows{advice}")
    types = {"numbers": "number", "categories": "text", "dates": "date"}
    by_type = {label: [name for name in columns if kind_of(columns[name]) == kind] for label, kind in types.items()}
    aside = dict.fromkeys([*rows.aside.values(), options.time])
    gaps = {name: int((pd.isna(values) & (train | test)).sum()) for name, values in columns.items()}
    return {
        "rows_read": sum(table.file_rows) + table.dropped_rows["totals"],
        "files": len(table.file_rows),
        "split": sides.split,
        "target": options.target,
        "columns": by_type | {"kept aside": [name for name in aside if name and name not in columns]},
        "missing_cells": {name: count for name, count in gaps.items() if count},
        "dropped_columns": {**table.dropped_columns, **dropped},
        "dropped_rows": +table.dropped_rows,
        "notes": notes,
    }


def persistence(table: Table, options: Options, rows: Rows, y: np.ndarray, test: np.ndarray) -> dict[str, Any]:
    """The error of predicting each test value by the one before it, if the test rows say whose they are."""
    if any(pd.isna(table[key][test]).any() for key in rows.series_keys):
        return {}
    timeline, tested = Timeline.of(table, rows.series_keys, options.time), np.flatnonzero(test)
    previous, raw_previous = (_series.history("y", each, timeline, lags=1)["y[t-1]"] for each in (y, rows.y))
    scores: dict[str, Any] = {"persistence_nmae": _nmae(y[tested], previous[tested])}
    if y is not rows.y:
        scores["persistence_nmae_raw"] = _nmae(rows.y[tested], raw_previous[tested])
    if len((clients := timeline.clients).categories) > 1:
        each = (tested[some] for some in rows_by_group(clients.codes[tested]))
        scores["persistence_nmae_by_client"] = {clients[own[0]]: _nmae(y[own], previous[own]) for own in each}
    return scores


def _nmae(y: np.ndarray, predicted: np.ndarray) -> float | None:
    both = np.isfinite(y) & np.isfinite(predicted)
    score = nmae(predicted[both], y[both]) if both.any() else np.nan
    return None if np.isnan(score) else score
