"""The tables and the figure of the experiment on compression."""

from pathlib import Path

import pandas as pd

import fedjax_sim as fs
from experiments.reproduction import records
from experiments.reproduction.page import Page, lines

TARGET = 80  # percent
ORDER = ["none", "top_k", "low_rank", "sign", "eden", "rand_k"]


def report(folder: Path) -> None:
    page, panels = Page(folder, "Compression: results", "compression"), {}
    if uplink := records.read(folder, ["uplink"]):
        uplink = records.Runs(*(table.rename(columns={"compression": "compressor"}) for table in uplink))
        panels["Uplink alone"] = uplink, "mb_up", "MB uploaded"
    if uplink and (both := records.read(folder, ["both_ways"])):
        pairs = zip(uplink.where("compressor == 'none'"), both, strict=True)
        both = records.Runs(*(pd.concat(pair, ignore_index=True) for pair in pairs))
        panels["Both directions"] = both, "mb", "MB in both directions"
    for title, (runs, cost, unit) in panels.items():
        _table(page, title, runs, cost, unit)
    with page.figure(
        "accuracy", "Lines are means over seeds, and bands their range.", list(panels), share_y=True
    ) as axes:
        for title, (runs, cost, unit) in panels.items():
            scored = runs.histories.query("round > 0").dropna(subset="accuracy").set_index("compressor").loc[ORDER]
            lines(axes[title], scored.reset_index(), cost, "accuracy", along="round", by="compressor")
            axes[title].set(xscale="log", xlabel=unit, ylim=(60, None))
    page.save()


def _table(page: Page, title: str, runs: records.Runs, cost: str, unit: str) -> None:
    to_target = runs.measure(lambda history: fs.analysis.cost_to_reach(history, TARGET, cost=cost))
    results = runs.results.assign(to_target=to_target)
    columns = {
        "accuracy (%)": records.spread(results, ["compressor"]),
        unit: results.groupby("compressor")[cost].mean().round(2),
        f"of those, to reach {TARGET} %": records.spread(results, ["compressor"], "to_target"),
    }
    page.table(title, f"{records.over_seeds(results)}, after 50 rounds.", pd.DataFrame(columns).loc[ORDER])
