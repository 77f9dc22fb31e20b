import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from fedjax_sim import partition
from fedjax_sim._files import read_csv
from fedjax_sim.analysis.inspection import write_inspection
from fedjax_sim.analysis.inspection._published import findings
from fedjax_sim.analysis.inspection._series import series_of
from fedjax_sim.analysis.inspection._shares import plot_class_shares
from fedjax_sim.data import Dataset, load
from fedjax_sim.partition.table import client_table

HOSTILE = ("$\\frac{$", "=cmd()", "_hidden", "北京\x1b[31m" + "x" * 300)


def plots(folder):
    return {path.stem for path in folder.glob("*.png")}


@pytest.fixture(scope="module")
def traces():
    """Two series of three hours at a row a minute: a ramp, then values that alternate."""
    y = np.r_[np.arange(180.0), np.arange(180) % 2]
    columns = {"file": np.repeat(["ramp", "zigzag"], 180), "time": (np.arange(360) % 180).astype("M8[m]")}
    return Dataset(
        y[:, None], y, y[:1, None], y[:1], task="regression", columns=columns, ordered=True, series_by=("file",)
    )


@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
def test_images_with_hostile_names_then_bare_labels_in_the_same_folder(tmp_path):
    rng = np.random.default_rng(0)
    x, y = rng.random((400, 4, 4, 3), np.float32), np.arange(400) % 4
    data = Dataset(x, y, x[:4], y[:4], class_names=HOSTILE, columns={"$^$": rng.choice(HOSTILE, 400)}, report={"a": 1})
    clients = dataclasses.replace(partition.st_dirichlet(data, 4, column="$^$", hd=0.5), names=HOSTILE)
    clients = partition.noise(clients, client=3, variance=0.1)
    text = write_inspection(clients, tmp_path)
    assert plots(tmp_path) == {"class_shares", "sizes", "group_shares", "labels_by_group", "features", "samples"}
    assert "\x1b" not in text and "not a forecast" in text and f"{clients.skew['sthd']:.3f}" in text
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary == {"format": 1, "status": "done", "clients": 4, "skew": clients.skew, "data": {"a": 1}}
    assert ",'=cmd()" in (tmp_path / "clients.csv").read_text()
    pd.testing.assert_frame_equal(read_csv(tmp_path / "clients.csv"), client_table(clients))
    assert np.array_equal(partition.file(data, path=tmp_path / "partition.npz").owner, clients.owner)

    assert "one client has none" in write_inspection(partition.iid(y, 1), tmp_path)
    assert plots(tmp_path) == {"class_shares", "sizes"}


def test_each_series_is_diagnosed_by_itself(traces, tmp_path):
    text = write_inspection(partition.iid(traces, 3), tmp_path)
    ramp, zigzag = json.loads((tmp_path / "summary.json").read_text())["series"]
    # A ramp's n − 1 unit steps stand over squares that sum to n(n² − 1)/12; a zigzag's, over n/4.
    assert (ramp["durbin_watson"], zigzag["durbin_watson"]) == pytest.approx((12 / (180 * 181), 4 * 179 / 180))
    assert (ramp["ks_windows"]["rows"], ramp["ks_windows"]["d"], zigzag["ks_halves"]["d"]) == (60, [1, 1], 0)
    assert "below 1.5 in 1 of 2" in text and plots(tmp_path) == {"sizes", "labels_by_group", "features", "series"}


@pytest.mark.parametrize(
    "options", [{"split_by": "Host", "lags": 1}, {"split_by": ["host", "HOST"]}, {"group": "host"}]
)
def test_a_table_gives_its_interleaved_series_and_their_hours(tmp_path, options):
    minutes = np.arange(600) // 2
    frame = pd.DataFrame({"host": ["a", "b"] * 300, "t": minutes.astype("M8[m]"), "x": minutes, "y": minutes})
    frame.to_csv(tmp_path / "a.csv", index=False)
    data = load("table", path=tmp_path / "a.csv", target="y", task="regression", time="t", **options)
    found = series_of(partition.iid(data, 3))
    assert [(one.name, one.window, set(np.diff(one.values))) for one in found] == [("a", 60, {1}), ("b", 60, {1})]


def test_unordered_rows_are_no_series(traces):
    assert series_of(partition.iid(dataclasses.replace(traces, ordered=False), 3)) == []


def test_findings_are_those_of_the_nearest_level():
    labels = np.arange(30_000) % 10
    # Table 5.1 of Hassanzadeh (2025): Fashion-MNIST 90.68 at HD 0 and 88.15 at 0.75. Table 7.1: Covtype 94.97, 90.65.
    assert "Fashion-MNIST -2.5" in findings(partition.label_dirichlet(labels, 30, hd=0.72))[0]
    assert "Covtype -4.3" in findings(partition.quantity_dirichlet(labels, 100, hd=0.092))[1]
    assert findings(partition.iid(labels, 30)) == ["Label skew: nearest to their baseline without skew, HD 0."]


def test_bands_are_the_class_shares():
    ax = Figure().subplots()
    plot_class_shares(ax, pd.DataFrame({"name": ["a", "b"], "size": [4, 2], "class__x": [1, 2], "class_$": [3, 0]}))
    assert [band.get_data().values.tolist() for band in ax.patches] == [[0.25, 1], [1, 1]]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["$", "_x"]


def test_a_thousand_clients_and_a_hundred_classes_get_few_labels():
    ax = Figure().subplots()
    plot_class_shares(ax, client_table(partition.shards(np.arange(10_000) % 100, 1000)))
    assert ax.get_legend() is None and len(ax.get_yticks()) <= 20 and "250 of 1,000" in ax.get_xlabel()
    assert ax.images[0].get_array().sum(axis=0).tolist() == pytest.approx([1] * 250)
