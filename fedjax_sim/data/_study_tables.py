"""The built-in tables."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import Field

from fedjax_sim._errors import InputError
from fedjax_sim._options import Whole
from fedjax_sim.data._download import Download, fetch
from fedjax_sim.data.cuts import Share
from fedjax_sim.data.dataset import Dataset
from fedjax_sim.data.folder import File, damaged, files_checksum, read_files
from fedjax_sim.data.names import Names
from fedjax_sim.data.tables._fitting import assemble
from fedjax_sim.data.tables._merging import SPLIT_BY, Part, Table, repeated, stack
from fedjax_sim.data.tables._reading import read_tables
from fedjax_sim.data.tables.options import (
    Labelling,
    Lags,
    Options,
    OutlierColumns,
    OutlierFill,
    Outliers,
    Scale,
    TestTarget,
)
from fedjax_sim.data.tables.values import categories

Run = Literal["t100", "t300", "t500"]

_GITHUB = "https://raw.githubusercontent.com"
_TELEMETRY = f"{_GITHUB}/EricssonResearch/telemetry_sbrc_2026/f673cee9c68505b77f811480e979d9b1792c2ae8"
_FEDARTML = f"{_GITHUB}/Sapienza-University-Rome/FedArtML/763053e78dbd2cfd10f00ed83500437e1d8cb3c2"
DOWNLOADS = {
    "covtype": [
        Download(
            "https://ndownloader.figshare.com/files/5976039",
            "614360d0257557dd1792834a85a1cdebfadc3c4f30b011d56afee7ffb5b15771",
            "covtype.data.gz",
        )
    ],
    "mhealth": [
        Download(
            "https://archive.ics.uci.edu/static/public/319/mhealth+dataset.zip",
            "16ad0ce709f3f00df18f348610d15bce0884b79e2143f57f446493673f02b8e0",
        )
    ],
    "physionet": [Download(f"{_FEDARTML}/data/all_datasets_federated.csv", None)],
    **{run: [Download(f"{_TELEMETRY}/{run}_X_y.zip", None)] for run in ("t100", "t300", "t500")},
}

_AREA = "wilderness_area"
_AREAS = ["Rawah", "Neota", "Comanche Peak", "Cache la Poudre"]
_AREA_FLAGS = [f"Wilderness_Area{number}" for number in range(1, 5)]
_COVTYPE = [
    *("Elevation", "Aspect", "Slope", "Horizontal_Distance_To_Hydrology", "Vertical_Distance_To_Hydrology"),
    *("Horizontal_Distance_To_Roadways", "Hillshade_9am", "Hillshade_Noon", "Hillshade_3pm"),
    "Horizontal_Distance_To_Fire_Points",
    *_AREA_FLAGS,
    *(f"Soil_Type{number}" for number in range(1, 41)),
    "Cover_Type",
]
_MHEALTH = [
    *(f"chest_acc_{axis}" for axis in "xyz"),
    *("ecg_1", "ecg_2"),
    *(f"{limb}_{sensor}_{axis}" for limb in ("ankle", "arm") for sensor in ("acc", "gyro", "mag") for axis in "xyz"),
    "activity",
]
_GAPS = ("na", "nan", "null", "inf", "-inf", "+inf")  # computed features and metrics can be infinite
_LATENCY = {"cumulative": "95th_percentile", "drained": "d_95th_percentile", "windowed": "w_95th_percentile"}


def covtype(
    *, root: Path | None = None, test_fraction: Share = 0.1, split_seed: Whole = 0, split_by: Names = ()
) -> Dataset:
    """Covertype: 522,910 + 58,102 patches of forest, 54 features, 7 classes. Column: `wilderness_area`.

    With `wilderness_area` in `split_by`, the four inputs that encode it are left out.
    """
    (file,) = read_files("covtype", root, DOWNLOADS["covtype"], ["covtype.data"])
    options = _options("Cover_Type", test_fraction, split_seed, split="stratified", split_by=[*split_by, _AREA])
    rows = stack([_numbers(file, _COVTYPE, ",", pa.int16(), labels=range(1, 8))], options)
    if len(rows) != 581_012:
        rows.notes.append(f"{file.where} has {len(rows):,} rows, and the published file has 581,012")
    rows.origins[_AREA] = categories(np.argmax([rows[flag] for flag in _AREA_FLAGS], axis=0), _AREAS)
    if _AREA in [rows.find(name, SPLIT_BY) for name in split_by]:
        for flag in _AREA_FLAGS:
            rows.drop(flag, f"they encode {_AREA}, which the rows are split by")
    return assemble(rows, options, files_checksum([file]))


def mhealth(
    *,
    root: Path | None = None,
    null_class: bool = True,
    split: Literal["grouped", "chronological", "stratified"] = "grouped",
    test_fraction: Share = 0.3,
    split_seed: Whole = 0,
) -> Dataset:
    """MHEALTH: 23 body-sensor signals of 10 people, 12 activities and none (class 0). Column: `subject`."""
    names = [f"mHealth_subject{number}.log" for number in range(1, 11)]
    files = read_files("mhealth", root, DOWNLOADS["mhealth"], names, "MHEALTHDATASET")
    options = _options("activity", test_fraction, split_seed, split=split, group="subject")
    rows = stack([_numbers(file, _MHEALTH, "\t", pa.float32(), labels=range(13)) for file in files], options)
    rows.origins["subject"] = repeated([str(number) for number in range(1, 11)], rows.file_rows)
    if not null_class:
        rows.drop_rows(np.asarray(rows["activity"] == "0"), "no activity")
    return assemble(rows, options, files_checksum(files))


def physionet(*, root: Path | None = None, test_fraction: Share = 0.05, split_seed: Whole = 0) -> Dataset:
    """PhysioNet 2020: 120 features of about 42,000 ECGs, 27 diagnoses. Column: `db_name`, the source database."""
    files = read_files("physionet", root, DOWNLOADS["physionet"], ["all_datasets_federated.csv"])
    options = _options("label", test_fraction, split_seed, drop=["id"], split_by=["db_name"], missing=_GAPS)
    return assemble(read_tables(files, options), options, files_checksum(files))


def cassandra(
    *,
    root: Path | None = None,
    train_on: Annotated[Sequence[Run], Field(min_length=1)] = ("t100", "t300", "t500"),
    test_on: Sequence[Run] = (),
    whole_clients: bool = True,
    operation: Literal["write", "read"] = "write",
    labelling: Labelling = "windowed",
    split: Literal["chronological", "shuffled"] = "chronological",
    test_fraction: Share = 0.2,
    split_seed: Whole = 0,
    drop: Names = (),
    keep_time: bool = False,
    lags: Lags = 3,
    rolling_mean: Whole = 5,
    outliers: Outliers | None = 1.96,
    outliers_in: OutlierColumns = "all",
    outlier_fill: OutlierFill = "previous",
    test_target: TestTarget = "raw",
    collinearity: Share | None = None,
    log1p: bool = False,
    scale: Scale = "pooled",
) -> Dataset:
    """Cassandra telemetry: 95th-percentile latency from server metrics, a run per client. Column: `file`."""
    series = dict(locals())  # most of these options are a table's
    for own in ("root", "operation", "labelling", "drop", "test_on"):
        del series[own]
    runs, target = sorted({*train_on, *test_on}), _LATENCY[labelling]
    layout: dict[str, Any] = {"time": "timestamp", "series_by": ["file"], "missing": _GAPS, "unshared": "drop"}
    options = _options(target, task="regression", test_on=test_on or train_on, **series, **layout)
    root = root or fetch("cassandra", [DOWNLOADS[run][0] for run in runs])
    files = [_telemetry_files(root, run, operation) for run in runs]
    joined = [_telemetry(metrics, latencies, target, drop) for metrics, latencies in files]
    rows = stack(
        [Part(run, each.columns, each.place, len(each)) for run, each in zip(runs, joined, strict=True)], options
    )
    for each in joined:
        rows.dropped_columns |= each.dropped_columns
    rows.origins["file"] = repeated(runs, rows.file_rows)
    rows.drop_rows(np.isnan(rows[target]), "no latency at that time")
    return assemble(rows, options, files_checksum([metrics for metrics, _ in files]))


def _options(target: str, test_fraction: float, split_seed: int, **more: Any) -> Options:
    """Every number in these tables is a measurement, however like an id it looks."""
    return Options(
        path=Path(), target=target, test_fraction=test_fraction, split_seed=split_seed, **{"numeric": ["*"], **more}
    )


def _telemetry_files(root: Path, run: str, operation: str) -> list[File]:
    names = ["prometheus_metrics_wide.csv", f"{run}_{operation}.csv"]
    files = read_files("cassandra", root, DOWNLOADS[run], names, f"{run}_X_y", run)
    if PurePath(files[0].where).parent != PurePath(files[1].where).parent:
        raise InputError(f"{files[0].where} is not beside {files[1].where}; keep each run in a folder of its own")
    return files


def _telemetry(metrics_file: File, latency_file: File, target: str, drop: Sequence[str]) -> Table:
    """One run's metrics, with the latency of the same second (the last, if there are several)."""
    numbers = Options(path=Path(), target="timestamp", task="regression", decimal=".", missing=_GAPS)
    metrics = read_tables([metrics_file], replace(numbers, drop=drop))
    latencies = read_tables([latency_file], replace(numbers, target=target, time="timestamp", drop=["*"]))
    times, values = (latencies[latencies.find(name, latency_file.where)] for name in ("timestamp", target))
    by_time = pd.Series(values, times.astype(np.float64)).groupby(level=0).last()
    metrics.columns["timestamp"] = metrics.columns.pop(metrics.find("timestamp", metrics_file.where))
    metrics.columns[target] = by_time.reindex(metrics["timestamp"].astype(np.float64)).to_numpy(np.float64)
    if np.isnan(metrics[target]).all():
        raise InputError(f"{metrics_file.where} and {latency_file.where} have no timestamp in common")
    return metrics


def _numbers(file: File, names: list[str], separator: str, dtype: pa.DataType, labels: range) -> Part:
    """A file of numbers without a header, with the class last."""
    from pyarrow import csv

    try:
        table = csv.read_csv(
            pa.BufferReader(file.content),
            csv.ReadOptions(column_names=names),
            csv.ParseOptions(delimiter=separator),
            csv.ConvertOptions(column_types=dict.fromkeys(names, dtype), null_values=[]),
        )
    except pa.ArrowInvalid as error:
        raise damaged(file.where, f"{error!s:.120}") from None
    columns = {name: table[name].to_numpy() for name in names}
    if not len(table) or not np.isin(columns[names[-1]], labels).all():
        raise damaged(file.where, f"its last column should hold the classes {labels[0]} to {labels[-1]}")
    columns[names[-1]] = categories(columns[names[-1]].astype(np.int8) - labels[0], map(str, labels))
    return Part(file.where, columns, "row {}".format, len(table))
