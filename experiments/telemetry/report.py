"""The study's four tables and its figures of the series. Published values stand only beside runs on its own data."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.reproduction import records
from experiments.reproduction.page import Page, colour

STAGES = ("alone", "transfer", "federated")
SETTINGS = {
    "kth": "KTH's microservice traces, standing in",
    "cassandra": "The Cassandra runs, with our choices",
    "authors": "The Cassandra runs, with the authors' settings",
}


def report(folder: Path) -> None:
    page = Page(folder, "Latency regression on telemetry: results", "telemetry")
    everything = pd.read_csv(Path(__file__).with_name("published.csv"))
    for setting, heading in SETTINGS.items():
        if not any(folder.glob(f"{setting}_*")):
            continue
        page.text(f"## {heading}")
        page.text(
            "*Cleaned* test targets have been through the study's outlier step, and *raw* ones are as measured. "
            "Persistence predicts each value by the one before it."
        )
        published = everything.iloc[:0] if setting == "kth" else everything
        persistence = None
        if (path := folder / f"{setting}_diagnostics.json").is_file():
            diagnostics = json.loads(path.read_text())
            persistence = pd.DataFrame(diagnostics["persistence"])
            _series(page, setting, pd.DataFrame(diagnostics["series"]), published[published["table"] == 1])
        for stage, (title, keys, number) in _TABLES.items():
            if runs := records.read(folder, [f"{setting}_{stage}"]):
                table = _errors(runs, keys, persistence, published[published["table"] == number])
                page.table(title, f"NMAE in percent: mean ± sd over {runs.results['seed'].nunique()} seeds.", table)
    page.save()


_TABLES = {
    "alone": ("Stage 1: each series alone (the study's Table 2)", ["test", "operation", "labelling"], 2),
    "transfer": ("Stage 2: one series' model on another (its Table 3)", ["train", "test"], 3),
    "federated": ("Stage 3: federations, scored on each member (its Table 4)", ["train", "test", "scale"], 4),
    "collinearity": ("Stage 1 without collinear inputs", ["test", "operation", "labelling"], 0),
}


def _errors(
    runs: records.Runs, keys: list[str], persistence: pd.DataFrame | None, published: pd.DataFrame
) -> pd.DataFrame:
    results = runs.results if "test" in runs.results else runs.results.assign(test=runs.results["train"])
    federated = "scale" in keys
    if federated:
        members = runs.clients[["run", "name", "nmae"]].rename(columns={"name": "test"})
        results = results.drop(columns=["test", "nmae"]).merge(members, on="run")
    keys = [key for key in keys if key in results]
    results = results.sort_values(keys)
    table = records.spread(results, keys, "nmae").rename("ours, cleaned").to_frame()
    if "raw_nmae" in results and not federated:
        table["ours, raw"] = records.spread(results, keys, "raw_nmae")
    table = table.reset_index()
    if persistence is not None:
        usual = (
            persistence if "labelling" in keys else persistence.query("labelling == 'windowed' and operation != 'read'")
        )
        for column in "cleaned", "raw":
            table = _beside(
                table, usual.assign(text=usual[column].map("{:.2f}".format)), "text", f"persistence, {column}"
            )
    if len(published):
        table = _beside(table, published, "mean", "published")
    return table.set_index(keys)


def _beside(table: pd.DataFrame, other: pd.DataFrame, value: str, name: str) -> pd.DataFrame:
    shared = list(table.columns.intersection(other.columns))
    return table.merge(other[[*shared, value]].rename(columns={value: name}), "left", shared)


def _series(page: Page, setting: str, both: pd.DataFrame, published: pd.DataFrame) -> None:
    series = both[both["operation"] != "read"].set_index("name")
    table = series[["durbin_watson", "ks_distance", "ks_pvalue"]].join(
        published.pivot(index="test", columns="metric", values="mean").add_prefix("published ")
    )
    for percentile in 5, 50, 95:
        table[f"percentile {percentile}"] = series["percentiles"].str[percentile]
    page.table(
        "The windowed target (the study's Table 1)",
        "Kolmogorov–Smirnov tests compare each twelfth of a series with the next: the median distance and the largest "
        "p. That p assumes independent rows, so it is too small here.",
        table,
    )
    with page.figure(f"{setting}_windows", "Its Fig. 3. Whiskers end at percentiles 5 and 95.", series.index) as panels:
        for name, axes in panels.items():
            parts = ("whislo", "q1", "med", "q3", "whishi")
            axes.bxp([dict(zip(parts, box, strict=True)) for box in series["by_window"][name]], showfliers=False)
            axes.set(xlabel="twelfth of the series", ylabel="latency")
    with page.figure(f"{setting}_series", "Its Figs 2, 5 and 6.", ["autocorrelation", "CDF", "density"]) as panels:
        for row in both.itertuples():
            main, shade = row.operation != "read", colour(row.name, series.index.get_loc(row.name))
            label = row.name if main else f"{row.name}, reads"
            panels["CDF"].plot(row.percentiles, np.linspace(0, 1, 101), "-" if main else "--", color=shade, label=label)
            if main:
                panels["autocorrelation"].plot(row.acf, color=shade)
                panels["density"].stairs(row.density, row.edges, color=shade)
        panels["autocorrelation"].set(xlabel="lag")
        panels["CDF"].set(xlabel="latency", xscale="log")
        panels["density"].set(xlabel="latency", xscale="log", ylabel="per decade")
