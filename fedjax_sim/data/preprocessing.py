"""Turning a new table into a trained model's inputs, with what was saved in training."""

import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedjax_sim._errors import InputError
from fedjax_sim.data import _paths
from fedjax_sim.data.names import loosely, pair_up
from fedjax_sim.data.tables import _outliers, _series
from fedjax_sim.data.tables._merging import Table, repeated
from fedjax_sim.data.tables._timeline import Timeline, refuse_gaps, sort_by_time
from fedjax_sim.data.tables.encoding import encode
from fedjax_sim.data.tables.formats import read_cells
from fedjax_sim.data.tables.options import Reading, Steps
from fedjax_sim.data.tables.raw_cells import CellRequest
from fedjax_sim.data.tables.values import Kind, Notation, categories, parse_columns

_log = logging.getLogger("fedjax_sim")


def apply_preprocessing(recipe: Mapping[str, Any], table: str | os.PathLike[str] | pd.DataFrame) -> np.ndarray:
    """(rows, inputs) float32, a row for each row of `table`, in its order.

    Columns are matched by name, and others are not read. The target is needed only to make lags; where a row has no
    history yet, they get the training mean.
    """
    if recipe.get("format") not in (1, 2):
        raise InputError("this run's preprocessing was saved by a later version of fedjax_sim")
    steps, target, keys = Steps(**recipe["steps"]), recipe["target"], recipe["client_keys"]
    time = recipe["time"] if steps.has_steps else None
    rows = _read(recipe, table, time, steps)
    if time is not None:
        refuse_gaps(rows, time, "data.time")
    timeline = sort_by_time(rows, keys, time)
    fitted = [each["clients"] for each in (*recipe["inputs"], *recipe["outlier_bounds"].values()) if "clients" in each]
    if fitted and (new := [name for name in timeline.clients.categories if name not in fitted[0]]):
        cause = (
            f"No training client is called {new[0]!r}" if new[0] else f"The table has no column {' / '.join(keys)!r}"
        )
        _log.warning("%s, so the pooled means and sds are used.", cause)

    columns = dict(rows.columns)
    if steps.warm_up:
        columns[target] = _series.labelled(rows[target].astype(np.float64), timeline.times, timeline.runs, steps)
    for name in columns.keys() & recipe["outlier_bounds"].keys():
        none_known = np.zeros(len(rows), bool)
        columns[name] = _outliers.cleaned(columns[name], recipe["outlier_bounds"][name], timeline, none_known, steps)
    if steps.warm_up:
        lagged = Timeline.of(rows, keys, None) if recipe["format"] == 1 else timeline  # format 1 lags row by row
        columns |= _series.history(target, columns[target], lagged, steps.lags, steps.rolling_mean)
    for entry in (entry for entry in recipe["inputs"] if "categories" in entry):
        columns[entry["column"]] = _as_trained(entry["column"], rows[entry["column"]], entry["categories"])
    return encode(recipe["inputs"], columns, np.argsort(rows.numbers), recipe["scale"], timeline.clients)


def _read(recipe: Mapping[str, Any], table: Any, time: str | None, steps: Steps) -> Table:
    saved = dict(recipe["reading"])
    usual, reading = saved.pop("usual", {}), Reading(**saved)
    if recipe["format"] == 1:
        reading = replace(reading, last_year=2068)
    kinds: dict[str, Kind | None] = dict.fromkeys(recipe["client_keys"], "key")
    if time is not None:
        kinds[time] = recipe["time_kind"]
    if steps.warm_up:
        kinds[recipe["target"]] = "number"
    kinds |= recipe["columns"]

    source = table if isinstance(table, pd.DataFrame) else Path(table).expanduser()
    cells = read_cells(source, CellRequest(reading, kinds, lambda names: pair_up(kinds, names).values()))
    cells.columns = {name: cells.columns[there] for name, there in pair_up(kinds, cells.names).items()}
    origins = {"file": "", "folder": ""}
    if isinstance(source, Path):
        origins = {"file": _paths.file_names([source])[0], "folder": _paths.folder_names([source])[0]}
    origins["source_file"] = origins["file"]
    absent = [name for name in kinds if name not in cells.columns and (name not in origins or kinds[name] != "key")]
    if absent and cells.kind != "libsvm":
        raise InputError(
            f"{cells.where} lacks the column(s) {', '.join(map(repr, absent[:10]))}, which the model needs"
        )
    columns = parse_columns(cells, {name: kinds[name] for name in cells.columns}, Notation(reading, usual))
    columns |= dict.fromkeys(absent, np.zeros(cells.rows))
    from_path = {key: repeated([name], [cells.rows]) for key, name in origins.items()}
    return Table(columns, np.arange(cells.rows), cells.locate, origins=from_path)


def _as_trained(name: str, values: pd.Categorical, known: list[str]) -> pd.Categorical:
    """`values` with training's categories, found exactly or else in another spelling."""
    exact, loose = ({word: at for at, word in enumerate(words)} for words in (known, map(loosely, known)))
    codes = np.array([*(exact.get(word, loose.get(loosely(word), -1)) for word in values.categories), -1])
    if new := values.categories[codes[:-1] < 0].tolist():
        _log.warning("Column %r has values that training had not, which count as missing: %.200s", name, new[:5])
    return categories(codes[values.codes], known)
