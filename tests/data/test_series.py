import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedjax_sim as fs
from fedjax_sim.data.preprocessing import apply_preprocessing
from fedjax_sim.data.tables import _outliers, _series
from fedjax_sim.data.tables._selection import collinear_inputs
from fedjax_sim.data.tables.options import Steps

RAW = {"task": "regression", "scale": "none"}
EVERYTHING = {
    "task": "regression",
    "time": "t",
    "group": "host",
    "lags": 3,
    "rolling_mean": 5,
    "outliers": 1.96,
    "collinearity": 0.9,
    "log1p": True,
}


@pytest.fixture
def hosts():
    """Two interleaved series of 50 rows with heavy tails, and a spike on each side of the split."""
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"host": ["a", "b"] * 50, "t": np.arange(100) // 2, "cpu": rng.lognormal(size=100)})
    frame = frame.assign(twin=frame.cpu * 2, mem=rng.normal(size=100), y=rng.lognormal(size=100) + [0, 50] * 50)
    frame.loc[[78, 81], ["y", "mem"]] = 500
    return frame


def test_lags_and_the_rolling_mean_look_back_within_one_series(load_table):
    frame = pd.DataFrame({"host": ["a", "b"] * 10, "y": np.ravel([np.arange(10) ** 2, 1000 + np.arange(10)], "F")})
    data = load_table(frame, **RAW, lags=3, rolling_mean=5, split_by="host")
    # Host a is 0, 1, 4, 9, 16, 25, ...: its first whole row is 25, after 16, 9, 4 and a mean of 30 / 5.
    assert (data.y_train[:2].tolist(), data.x_train[:2].tolist()) == (
        [25, 1005],
        [[16, 9, 4, 6], [1004, 1003, 1002, 1002]],
    )
    assert data.y_test.tolist() == [64, 1008, 81, 1009]
    assert data.report["persistence_nmae"] == pytest.approx(100 * (15 + 1 + 17 + 1) / (64 + 1008 + 81 + 1009))


def test_a_row_without_a_target_keeps_its_place_in_time(load_table):
    data = load_table("a,y\n0,10\n0,20\n0,\n0,40\n0,50\n0,60\n0,70\n", **RAW, lags=1)
    # The row after the gap has no y[t-1], and gets the mean of the others, (10 + 40) / 2, rather than 20.
    assert (data.y_train.tolist(), data.x_train[:, 1].tolist()) == ([20, 40, 50], [10, 25, 40])


@pytest.mark.parametrize(
    ("fill", "expected"), [("interpolate", [2, 2, 3, 6, 6, 8, 9]), ("previous", [5, 2, 2, 6, 6, 6, 9])]
)
def test_outliers_worked_by_hand(fill, expected):
    # Mean 5 and sd 2 keep 1 to 9. Time 2 is a quarter of the way from 1 to 5. Row 4 ends training, so cannot use the 9.
    values, times = np.array([50.0, 2, 50, 6, 50, -50, 9]), np.array([0.0, 1, 2, 5, 6, 7, 8])
    assert _outliers.without_outliers(values, times, np.arange(7) < 5, 5, 2, 2, fill).tolist() == expected


@pytest.mark.parametrize("fill", ["interpolate", "previous"])
@pytest.mark.parametrize("more", [{}, {"scale": "per_client"}, {"labelling": "windowed", "window": 4}])
def test_no_test_row_reaches_a_training_input(load_table, hosts, fill, more):
    before = load_table(hosts, **EVERYTHING, outlier_fill=fill, **more)
    hosts.loc[80:, ["cpu", "twin", "mem", "y"]] = np.random.default_rng(2).uniform(0, 3, (20, 4))
    after = load_table(hosts, **EVERYTHING, outlier_fill=fill, **more)
    np.testing.assert_array_equal(before.x_train, after.x_train)
    np.testing.assert_array_equal(before.y_train, after.y_train)
    assert before.preprocessing == after.preprocessing
    assert not np.array_equal(before.x_test, after.x_test)


def test_test_targets_are_raw_unless_asked(load_table, hosts):
    raw, cleaned = (load_table(hosts, **EVERYTHING, test_target=kind, test_size=20) for kind in ("raw", "cleaned"))
    assert (raw.y_test[1], raw.raw_y_test, cleaned.y_test[1]) == (500, None, np.float32(hosts.y[79]))
    np.testing.assert_array_equal(cleaned.raw_y_test, raw.y_test)
    assert cleaned.report["persistence_nmae_raw"] == raw.report["persistence_nmae"] > cleaned.report["persistence_nmae"]


@given(
    st.lists(st.tuples(st.integers(0, 4), st.integers(0, 100)), min_size=2, max_size=30),
    st.sampled_from(["cumulative", "drained", "windowed"]),
    st.integers(1, 9),
)
def test_percentile_labels_agree_with_a_plain_loop(rows, kind, window):
    steps, values = np.array(rows, float).T
    times = 1_700_000_001 + np.cumsum(steps)
    runs = [np.arange(0, len(rows), 2), np.arange(1, len(rows), 2)]
    labels = _series.labelled(values, times, runs, Steps(labelling=kind, window=window))
    for run in runs:
        for at, row in enumerate(run):
            past, start = run[: at + 1], times[run[0]]
            if kind == "windowed":
                past = past[times[past] > times[row] - window]
            if kind == "drained":
                past = past[(times[past] - start) // window == (times[row] - start) // window]
            assert labels[row] == pytest.approx(np.percentile(values[past], 95))


def test_a_window_over_dates_is_in_seconds(load_table):
    frame = pd.DataFrame({"t": pd.date_range("2024-01-01", periods=10, freq="min"), "a": 0, "y": np.arange(10.0)})
    data = load_table(frame, **RAW, time="t", labelling="windowed", percentile=0)
    assert [*data.y_train, *data.y_test] == [0, 0, 0, 0, 0, 1, 2, 3, 4, 5]  # the least of the last five minutes


def test_the_collinearity_filter_agrees_with_numpy():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 3)) @ rng.normal(size=(3, 15)) + 0.1 * rng.normal(size=(200, 15)) + 1e6
    r, kept = np.abs(np.corrcoef(x[:150].T)), []
    for column in range(15):
        kept += [column] * bool((r[column, kept] <= 0.8).all())
    dropped = collinear_inputs(dict(enumerate([*x.T, np.full(200, 0.1)])), np.arange(200) < 150, 0.8)
    assert 1 < len(kept) < 15
    assert set(dropped) == set(range(16)) - set(kept)


def test_per_client_scaling(load_table, hosts):
    hosts["cpu"] += [0, 1000] * 50
    data = load_table(hosts, task="regression", split_by="host", scale="per_client")
    for host in "ab":
        own = data.x_train[data.columns["host"] == host]
        np.testing.assert_allclose([own.mean(0), own.std(0)], [[0] * 4, [1] * 4], atol=1e-5)


@pytest.mark.parametrize("more", [{}, {"scale": "per_client"}, {"labelling": "drained", "window": 7}])
def test_a_new_series_in_any_order_becomes_the_same_inputs(load_table, hosts, more):
    data = load_table(hosts, **EVERYTHING, **more)
    saved = json.loads(json.dumps(data.preprocessing, allow_nan=False))
    x = apply_preprocessing(saved, hosts[::-1])[::-1]
    np.testing.assert_allclose(x[10:], np.concatenate([data.x_train, data.x_test]), atol=1e-6)
    with pytest.raises(fs.InputError, match=r"lacks the column.*'y'"):
        apply_preprocessing(saved, hosts.drop(columns="y"))


def test_lags_do_not_cross_into_a_test_file(load_table, tmp_path):
    (tmp_path / "later.csv").write_text("y\n70\n80\n90\n")
    data = load_table("y\n1\n2\n3\n", **RAW, lags=1, test_path=tmp_path / "later.csv")
    assert (data.x_train[:, 0].tolist(), data.x_test[:, 0].tolist()) == ([1, 2], [70, 80])


def test_real_latency_traces(real_data, tmp_path):
    with zipfile.ZipFile(real_data("kth_microservices") / "Online_boutique_application.zip") as archive:
        archive.extractall(tmp_path)
    options = {"target": "d", "drop": "d_*", "unshared": "drop", "series_by": "file", "lags": 3, "rolling_mean": 5}
    data = fs.data.load("table", path=tmp_path / "traces", task="regression", **options)
    assert pd.unique(data.columns["file"]).tolist() == [f"trace{n}" for n in range(1, 13)]
    d = pd.read_csv(tmp_path / "traces/trace1.csv").d
    np.testing.assert_allclose(data.y_test[:600], d[2400:], rtol=1e-6)
    expected = 100 * d.diff().abs()[2400:].mean() / d[2400:].mean()
    assert data.report["persistence_nmae_by_client"]["trace1"] == pytest.approx(expected)


def test_persistence_stays_within_a_series_without_lags_too(load_table, tmp_path):
    # Each host rises by 1 a step, and its last two values are the test rows: 8, 9, 1008 and 1009.
    frame = pd.DataFrame({"host": ["a", "b"] * 10, "t": np.arange(20) // 2, "x": np.arange(20)})
    data = load_table(frame.assign(y=frame.t + [0, 1000] * 10), **RAW, time="t", split_by="host")
    assert data.report["persistence_nmae"] == pytest.approx(100 / 508.5)
    # Where the test rows do not name their host, no value is known to be the previous one.
    (tmp_path / "test.csv").write_text("t,x,y\n10,0,10\n10,0,1010\n")
    options = {"time": "t", "split_by": "host", "test_path": tmp_path / "test.csv"}
    assert "persistence_nmae" not in load_table(frame.assign(y=frame.t), **RAW, **options).report


def test_a_series_saved_newest_first_needs_its_time_named(load_table):
    frame = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=20), "y": np.arange(20)})[::-1]
    with pytest.raises(fs.InputError, match=r"from the newest 'day' to the oldest. Set data.time"):
        load_table(frame, **RAW, lags=1)
    assert load_table(frame, **RAW, lags=1, time="day").y_test.tolist() == [16, 17, 18, 19]


def test_a_new_series_may_come_in_any_order(load_table, hosts):
    saved = load_table(hosts, **EVERYTHING).preprocessing
    np.testing.assert_array_equal(apply_preprocessing(saved, hosts[::-1])[::-1], apply_preprocessing(saved, hosts))
