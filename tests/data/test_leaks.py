"""Nothing that is held out reaches training, and every row that is read is used or accounted for."""

import pickle

import numpy as np
import optax
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedjax_sim as fs
from fedjax_sim.partition import hold_out, iid, natural
from fedjax_sim.partition.partition_file import save_partition


def visits(patients=200, rows=10, seed=0):
    """Near-equal rows for each patient, who has one site and a coin toss for a label."""
    rng = np.random.default_rng(seed)
    patient = np.repeat(np.arange(patients), rows)
    x = rng.normal(size=(patients, 6))[patient] + 0.01 * rng.normal(size=(len(patient), 6))
    frame = pd.DataFrame(x.round(4), columns=list("abcdef"))
    return frame.assign(patient=patient, y=rng.integers(0, 2, patients)[patient])


def sides(clients, values):
    """The values of the rows that train, and of those that are tested, validated and held out."""
    origin = clients.data.origin
    held = [origin.train[mask] for mask in (clients.validation, clients.holdout) if mask is not None]
    return [set(np.asarray(values)[rows]) for rows in (origin.train[clients.rows], origin.test, *held)]


def assert_whole(data, groups):
    each = sides(hold_out(iid(data, 4), validation=0.2, test=0.1), groups)
    assert all(each) and sum(map(len, each)) == len(set(groups))


SERIES = {"task": "regression", "time": "t", "lags": 2, "rolling_mean": 3, "outliers": 1.5}
SETUPS = [
    {},
    {"group": "host", "normalise": True, "collinearity": 0.9},
    {"split_by": "host", "scale": "per_client", "train_size": 0.8, "log1p": True},
    SERIES | {"group": "host", "outlier_fill": "interpolate", "labelling": "windowed", "window": 3},
    SERIES | {"group": "host", "split": "grouped", "scale": "per_client"},
    SERIES | {"train_size": 0.8, "test_size": 5, "test_target": "cleaned"},
]


def measurements(seed, regression):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"host": np.tile(list("abcdefgh"), 20), "t": np.arange(160) // 8})
    frame["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 5 + seed, 160), "D")
    frame = frame.assign(u=rng.lognormal(size=160), v=rng.normal(size=160), kind=rng.choice(["p", f"q{seed}"], 160))
    frame.loc[rng.integers(0, 160, 9), "v"] = np.nan
    return frame.assign(y=rng.lognormal(size=160) if regression else np.arange(160) % 3)


def with_other_held_rows(folder, options, seed, per_client=False):
    """Two federations from tables that differ in every measured value of every row that does not train."""

    def federation(frame):
        frame.to_csv(folder / "table.csv", index=False)
        data = fs.data.load("table", path=folder / "table.csv", target="y", **options)
        clients = fs.partition.noise(iid(data, 2, seed=seed), client=0, variance=0.1)
        return hold_out(clients, validation=0.15, test=0.15, per_client=per_client, seed=seed)

    frame, other = (measurements(each, "task" in options) for each in (0, seed + 1))
    before = federation(frame)
    held = np.concatenate([before.data.origin.test, before.data.origin.train[before.validation | before.holdout]])
    frame.loc[held] = other.loc[held]
    return before, federation(frame)


@pytest.mark.parametrize("options", SETUPS)
@given(seed=st.integers(0, 3), per_client=st.booleans())
def test_no_held_out_row_changes_a_training_input(tmp_path_factory, options, seed, per_client):
    # A subsample of a regression is stratified by its targets, so only the fit is compared there.
    options = {key: value for key, value in options.items() if key != "train_size" or "task" not in options}
    before, after = with_other_held_rows(tmp_path_factory.getbasetemp(), options, seed, per_client)
    np.testing.assert_array_equal(before.rows, after.rows)
    for part in ("x_train", "y_train"):
        np.testing.assert_array_equal(*(getattr(each.data, part)[each.rows] for each in (before, after)))
    for part in ("scaling", "target_scaling", "preprocessing"):
        assert getattr(before.data, part) == getattr(after.data, part)
    assert before.data.checksum != after.data.checksum


def test_no_held_out_row_changes_a_weight(tmp_path, flat):
    before, after = (
        fs.simulate(clients, fs.models.Linear(1), rounds=2, optimizer=optax.sgd(0.05))
        for clients in with_other_held_rows(tmp_path, SETUPS[3], seed=0)
    )
    np.testing.assert_array_equal(flat(before.variables), flat(after.variables))


@pytest.mark.parametrize("options", [{}, {"train_size": 50}, {"scale": "none", "normalise": True}])
def test_the_rows_that_train_are_standardised(load_table, options, tmp_path):
    data = load_table(visits(100, 1).drop(columns="patient"), **options)
    clients = hold_out(iid(pickle.loads(pickle.dumps(data)), 3), validation=0.4)
    save_partition(clients, tmp_path / "partition.npz")
    for each in (iid(data, 3), clients, fs.partition.file(data, path=tmp_path / "partition.npz")):
        x = each.data.scaling(each.data.x_train[each.rows])
        np.testing.assert_allclose([x.mean(0), x.std(0)], [[0] * 6, [1] * 6], atol=1e-5)


def test_a_named_group_stays_whole_in_every_cut(load_table):
    frame = visits().assign(site=lambda frame: frame.patient % 4)
    data = load_table(frame, group="patient", split_by="site")
    assert_whole(data, frame.patient)
    by_site = hold_out(natural(data, column="site"), test=0.25)
    assert np.abs(np.bincount(by_site.owner[by_site.holdout]) - np.bincount(by_site.owner) / 4).max() <= 5
    with pytest.raises(fs.InputError, match=r"needs its last group.*data\.split"):
        hold_out(natural(data, column="patient"), test=0.2)


def test_arrays_can_have_groups(tmp_path):
    frame = visits(40)
    x, y, patient = frame[["a", "b"]].to_numpy(), frame.y.to_numpy(), frame.patient.to_numpy()
    np.savez(tmp_path / "a.npz", x_train=x[:300], y_train=y[:300], x_test=x[300:], y_test=y[300:], who=patient[:300])
    assert_whole(fs.data.load("npz", path=tmp_path / "a.npz", group="who"), patient)


@pytest.mark.parametrize("spelt", ["P-{}".format, int])
@pytest.mark.parametrize("more", [{}, {"time": "visit"}, {"time": "visit", "task": "regression"}])
def test_a_repeated_id_is_a_group_whatever_it_is_called(load_table, spelt, more):
    frame = visits().assign(visit=np.arange(2000) % 10)
    data = load_table(frame.assign(patient=frame.patient.map(spelt)).rename(columns={"patient": "q"}), **more)
    assert_whole(data, frame.patient)
    assert "an id" in data.report["dropped_columns"]["q"]


@pytest.mark.parametrize(
    ("patients", "change", "options"),
    [
        (200, lambda f: f.sample(frac=1, random_state=0), {}),
        (200, lambda f: f.assign(patient=f.patient * 7919 % 10007, y=f.patient**2 % 97), {"task": "regression"}),
        (200, lambda f: f.assign(y=f.patient < 100).sample(frac=1, random_state=0), {}),
        (200, lambda f: f.assign(patient=np.sin(f.patient)).sample(frac=1, random_state=0), {}),
        (40, lambda f: f.assign(patient=f.patient.map("P-{}".format)), {}),
        (12, lambda f: f.assign(patient=f.patient.map("P-{}".format)), {}),
        (30, lambda f: f, {"split_by": "patient"}),
    ],
)
def test_a_column_that_may_be_an_id_is_asked_about(load_table, patients, change, options):
    frame = change(visits(patients))
    with pytest.raises(fs.InputError, match=r"Set data\.group to 'patient'"):
        load_table(frame, **options)
    assert load_table(frame, **options, group="patient").report["split"] == "grouped"
    assert load_table(frame, **options, split="stratified").report["split"] == "stratified"


@given(st.integers(0, 1000), st.sampled_from([60, 300, 3000]), st.booleans())
def test_measurements_that_decide_the_target_are_no_ids(tmp_path_factory, seed, rows, regression):
    rng, path = np.random.default_rng(seed), tmp_path_factory.getbasetemp() / "honest.csv"
    frame = pd.DataFrame({"age": rng.integers(20, 80, rows), "ward": rng.integers(0, 15, rows), "u": rng.random(rows)})
    frame = frame.assign(months=12 * frame.age, ward=frame.ward.map("w{}".format))
    frame.assign(y=3 * frame.age if regression else frame.age > 50).to_csv(path, index=False)
    data = fs.data.load("table", path=path, target="y", task="regression" if regression else "classification")
    assert (data.report["split"], data.report["dropped_columns"]) == ("stratified", {})


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_patients_with_one_label_are_not_cut_in_time(load_table, task):
    frame = visits().assign(visit=np.arange(2000) % 10)
    assert_whole(load_table(frame, group="patient", time="visit", task=task), frame.patient)
    changing = frame.assign(y=np.random.default_rng(0).integers(0, 2, 2000))
    assert load_table(changing, group="patient", time="visit", task=task).report["split"] == "chronological"


@pytest.mark.parametrize("coarse", [False, True])
def test_copies_of_a_row_stay_together(load_table, coarse):
    rows = visits(rows=1).drop(columns="patient")
    frame = pd.concat([rows > 0 if coarse else rows] * 5).sample(frac=1, random_state=0)
    data = load_table(frame.assign(note=[f"n{n}" for n in range(1000)]))
    assert_whole(data, frame.index)
    assert abs(data.y_test.mean() - data.y_train.mean()) < (0.1 if coarse else 0.02)


def test_rows_that_are_nearly_equal_to_the_next_stay_together(load_table):
    frame = visits()
    assert_whole(load_table(frame, drop="patient"), frame.patient)
    drifting = frame.assign(y=frame.y + frame.a / 10)
    for other, task in ((frame.sort_values("y", kind="stable"), "classification"), (drifting, "regression")):
        with pytest.raises(fs.InputError, match=r"nearly equal to the next.*data\.group.*data\.split"):
            load_table(other, drop="patient", task=task)


@pytest.mark.parametrize(("patients", "rows", "task"), [(200, 10, None), (500, 2, None), (30, 40, "regression")])
def test_scattered_near_copies_are_asked_about_when_their_id_is_dropped(load_table, patients, rows, task):
    frame, options = visits(patients, rows).sample(frac=1, random_state=0), {"task": task} if task else {}
    frame = frame.assign(a=np.exp(3 * frame.a), b=frame.b.mask(frame.patient % 9 == 0))
    with pytest.raises(fs.InputError, match=r"near-copies.*data\.group.*data\.split"):
        load_table(frame, drop="patient", **options)
    assert_whole(load_table(frame, group="patient", **options), frame.patient)


@pytest.mark.parametrize("classes", [3, 40])
def test_tight_classes_are_no_near_copies(load_table, classes):
    frame = visits(classes, 30).sample(frac=1, random_state=0)
    assert load_table(frame.drop(columns="y").rename(columns={"patient": "y"})).report["split"] == "stratified"


def test_a_table_that_is_merely_sorted_is_split_as_usual(load_table):
    frame = visits(500, 1).drop(columns="patient")
    frame = frame.assign(b=frame.a * 2, c=frame.a**3, d=frame.a + frame.d / 3, y=frame.a + frame.e / 9)
    for by in "ay":
        assert load_table(frame.sort_values(by), task="regression").report["split"] == "stratified"


def test_few_distinct_values_repeat_honestly(load_table):
    data = load_table(pd.DataFrame(np.random.default_rng(0).integers(0, 3, (1000, 4)), columns=list("abcy")))
    assert (data.report["split"], len(data.y_test)) == ("stratified", 200)


def test_a_test_file_loses_the_rows_that_training_knows(load_table, tmp_path):
    frame = visits(40)
    frame[295:].to_csv(tmp_path / "test.csv", index=False)
    data = load_table(frame[:295], group="patient", test_path=tmp_path / "test.csv")
    assert (len(data.y_test), list(data.report["dropped_rows"].values())) == (100, [5])
    with pytest.raises(fs.InputError, match="test rows repeat a training row"):
        load_table(frame, test_path=tmp_path / "test.csv", drop="patient")


COUNTERS = {
    "plain": lambda f: f.assign(q=np.arange(300)),
    "falling with gaps": lambda f: f.assign(q=-np.cumsum(np.random.default_rng(0).integers(1, 900, 300))),
    "in halves": lambda f: f.assign(q=np.arange(300) / 2),
    "a stamp": lambda f: f.assign(q=pd.date_range("2024-01-01", periods=300, freq="7h")),
    "shuffled since": lambda f: f.assign(q=np.arange(300)).sample(frac=1, random_state=0),
    "starting again at each site": lambda f: f.assign(q=np.arange(300) % 100, y=np.arange(300) % 100 < 50),
}


@pytest.mark.parametrize("way", COUNTERS)
def test_a_row_counter_is_no_input(load_table, way):
    frame = COUNTERS[way](visits(300, 1).drop(columns="patient").sort_values("y"))
    assert list(load_table(frame).report["dropped_columns"]) == ["q"]
    assert load_table(frame, **{"dates" if way == "a stamp" else "numeric": "q"}).x_train.shape[1] > 6


def save_months(folder, starts):
    for number, start in enumerate(starts):
        t = np.arange(start, start + 50)
        pd.DataFrame({"t": t, "a": np.sin(t + number / 8), "y": t}).to_csv(
            folder / f"part{9 - number}.csv", index=False
        )
    return {"path": folder, "target": "y", "task": "regression", "time": "t"}


@pytest.mark.parametrize("more", [{}, {"lags": 1}])
def test_consecutive_files_are_one_series(tmp_path, more):
    data = fs.data.load("table", **save_months(tmp_path, [0, 49, 100]), **more)
    clients = hold_out(iid(data, 3), validation=0.1, test=0.1, per_client=True)
    y = clients.data.y_train
    assert y[clients.rows].max() < y[clients.validation].min() <= y[clients.validation].max() < y[clients.holdout].min()
    assert y.max() < data.y_test.min() == 120


def test_files_that_may_be_one_series_are_asked_about(tmp_path):
    options = save_months(tmp_path, [0, 5, 50])
    for doubt in ({}, {"time": None, "lags": 1}):
        with pytest.raises(fs.InputError, match=r"data\.series_by to \[file\]"):
            fs.data.load("table", **options | doubt)
    assert set(fs.data.load("table", **options, series_by="file").test_columns["file"]) == {"part7", "part8", "part9"}
    assert fs.data.load("table", **options, series_by=[]).y_test.min() == 70
    assert fs.data.load("table", **save_months(tmp_path, [0, 5, 10])).y_test.min() == 40


def test_held_out_rows_keep_their_raw_targets(load_table):
    y = np.where(np.arange(100) % 10 == 5, 500, np.arange(100) % 2)
    data = load_table(pd.DataFrame({"y": y}), task="regression", lags=1, outliers=2)
    clients = hold_out(iid(data, 2), validation=0.2, test=0.2)
    held, targets = clients.validation | clients.holdout, clients.data.y_train
    assert targets[held].tolist() == y[data.origin.train[held]].tolist() and targets[~held].max() == 1


def test_lags_come_from_earlier_moments(load_table):
    frame = pd.DataFrame({"t": np.arange(20) // 2, "y": np.arange(20)})  # moment t has 2t and 2t + 1
    data = load_table(frame, task="regression", scale="none", time="t", lags=1, rolling_mean=2)
    assert (data.y_train[:3].tolist(), data.x_train[:3].tolist()) == ([4, 5, 6], [[2.5, 1.5], [2.5, 1.5], [4.5, 3.5]])


@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        ({"train_on": list("ABC"), "test_on": "D"}, (180, 60)),
        ({"train_on": list("ABC"), "test_on": "D", "group": "patient"}, (180, 60)),
        ({"train_on": "A", "test_on": "D", "train_size": 50, "test_size": 40}, (50, 40)),
        ({"train_on": list("ABC"), "test_on": "D", "whole_clients": False, "split": "chronological"}, (144, 12)),
    ],
)
def test_an_unseen_site_is_tested_whole_and_every_row_is_accounted_for(load_table, options, sizes):
    frame = visits(240, 1).assign(site=np.repeat(list("ABCD"), 60))
    data = load_table(frame, split_by="site", **options)
    assert (len(data.y_train), len(data.y_test), set(frame.site[data.origin.test])) == (*sizes, {"D"})
    assert sum(sizes) + sum(data.report["dropped_rows"].values()) == data.report["rows_read"] == 240


def test_origin_names_the_sources_rows_whatever_is_done_to_them(load_table):
    frame = pd.DataFrame({"t": np.arange(50)[::-1], "a": np.arange(50) % 3, "y": np.arange(50.0)})
    frame.loc[7, "y"] = np.nan
    plain = load_table(frame, task="regression")
    data = load_table(frame, task="regression", time="t", lags=2, drop="a", train_size=20, test_size=5, split_seed=1)
    data = hold_out(fs.partition.gaussian_noise(data, 2, sigma=1), test=0.2).data
    assert (data.origin.train.tolist(), data.origin.test.tolist()) == (data.y_train.tolist(), data.y_test.tolist())
    assert plain.origin.checksum == data.origin.checksum != load_table(frame[1:], task="regression").origin.checksum
    one, other = fs.data.load("digits"), fs.data.load("digits", split_seed=1, train_size=100)
    shared, here, there = np.intersect1d(one.origin.test, other.origin.train, return_indices=True)
    np.testing.assert_array_equal(one.x_test[here], other.x_train[there])
    assert len(shared) and one.origin.checksum == other.origin.checksum
