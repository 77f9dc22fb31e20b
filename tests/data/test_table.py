"""From a table's columns to a dataset, and from a new table to the same inputs."""

import itertools
import json
import tarfile

import numpy as np
import pandas as pd
import pytest

import fedjax_sim as fs
from fedjax_sim.data import limits
from fedjax_sim.data.preprocessing import apply_preprocessing
from fedjax_sim.data.report import describe


def test_inputs_worked_by_hand(load_table, tmp_path):
    # Training a = 1, 3, gap: mean 2, sd 1. The test rows' 100 and their new colour must change nothing.
    (tmp_path / "test.csv").write_text("Y,colour,A,same\nNone,green,100,8\nb,red,,7\n")
    text = "a,colour,same,y\n1,red,7,b\n3,blue,7,None\n,,7,b\n9,red,7,\n"
    data = load_table(text, test_path=tmp_path / "test.csv")
    assert data.x_train.tolist() == [[-1, 0, 1, 0], [1, 1, 0, 0], [0, 0, 0, 0]]
    assert data.x_test.tolist() == [[98, 0, 0, 0], [0, 0, 1, 0]]
    assert (data.class_names, data.y_train.tolist(), data.y_test.tolist()) == (("None", "b"), [1, 0, 1], [0, 1])
    report = json.loads(json.dumps(data.report, allow_nan=False))
    assert (report["rows_read"], report["dropped_rows"]) == (6, {"no target": 1})
    assert report["missing_cells"] == {"a": 2, "colour": 1}
    for line in ("numbers (2): a, same", "categories (1): colour", "None (1), b (2)", "dropped 1 row(s): no target"):
        assert line in describe(report)


def test_dates_give_their_time_and_the_cycles_that_training_covers(load_table):
    days = pd.DataFrame({"day": pd.date_range("2024-01-04", periods=20), "y": [0, 1] * 10})  # from a Thursday
    data, t = load_table(days, split="chronological"), np.arange(16)
    week = 2 * np.pi * t / 7  # 1 January 1970 was a Thursday too
    expected = np.column_stack([(t - t.mean()) / t.std(), np.sin(week), np.cos(week)])
    np.testing.assert_allclose(data.x_train, expected, atol=1e-6)


def test_ids_are_dropped_with_the_reason_unless_insisted_on(load_table, monkeypatch):
    n = np.arange(600)
    frame = pd.DataFrame({"code": [f"p{i}" for i in n], "PatientID": n, "grid_id": n % 7, "blank": "", "y": n % 2})
    data = load_table(frame)
    assert (data.x_train.shape[1], list(data.report["dropped_columns"])) == (1, ["code", "PatientID", "blank"])
    assert "480 different texts" in data.report["dropped_columns"]["code"]
    assert load_table(frame, categorical="code", numeric="patientid").x_train.shape[1] == 482
    monkeypatch.setattr(limits, "COLUMNS", 400)
    with pytest.raises(fs.InputError, match="481 inputs after one-hot"):
        load_table(frame, categorical="code")


def test_columns_to_drop_and_to_split_by(load_table, patients):
    data = load_table(patients.assign(junk=["1", "x"] * 20), drop=["JUNK", "c*"], split_by=["Site", "visit_date"])
    assert data.report["columns"] == {
        "numbers": ["weight", "age"],
        "categories": ["smoker"],
        "dates": [],
        "kept aside": ["site", "visit_date"],
    }
    rows = pd.concat([pd.DataFrame(data.columns), pd.DataFrame(data.test_columns)])
    assert sorted(zip(rows.Site, rows.visit_date, strict=True)) == sorted(
        zip(patients.site, patients.visit_date, strict=True)
    )
    assert (np.bincount(data.y_test).tolist(), data.ordered) == ([6, 2], False)


def test_a_patient_stays_on_one_side(load_table):
    ids = 10**17 + np.arange(100) % 20  # as floats, these would merge into two or three
    data = load_table(
        pd.DataFrame({"patient": ids, "a": np.sin(np.arange(100) ** 2), "y": np.arange(100) // 50}), group="patient"
    )
    train, test = set(data.columns["patient"].tolist()), set(data.test_columns["patient"].tolist())
    assert (len(train), len(test), train | test, data.x_train.shape[1]) == (16, 4, set(ids.tolist()), 1)


def test_a_chronological_split_sorts_by_time_and_keeps_a_moment_on_one_side(load_table):
    times = np.array([9, 7, 7, 7, 5, 4, 3, 2, 1, 0])
    data = load_table(pd.DataFrame({"t": times, "a": 1.5, "y": times * 10}), time="t", task="regression")
    assert (data.y_train.tolist(), data.y_test.tolist()) == ([0, 10, 20, 30, 40, 50], [70, 70, 70, 90])
    assert (data.ordered, data.x_train.shape[1], data.target_scaling.mean) == (True, 1, 25)
    assert data.target_scaling.sd == pytest.approx(np.std([0, 10, 20, 30, 40, 50]))


def test_a_glob_has_a_client_per_file_and_matches_columns_by_name(load_table, patients, tmp_path):
    folder = tmp_path / "sites [2024]"
    folder.mkdir()
    patients[:15].to_csv(folder / "site2.csv", index=False)
    patients[15:].iloc[:, ::-1].rename(columns=str.title).to_csv(
        folder / "site10.csv", index=False, sep=";", decimal=","
    )
    (folder / "._site2.csv").write_bytes(b"\0\5\26\7")
    for path in (folder / "*.csv", folder):
        data = fs.data.load("table", path=path, target="y")
        assert data.checksum == load_table(patients).checksum
        assert pd.unique(data.columns["file"]).tolist() == ["site2", "site10"]


def test_files_with_one_stem_and_clients_by_folder(patients, tmp_path):
    for name in ("a/day1", "a/day2", "b/day1"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        patients.to_csv(tmp_path / f"{name}.csv", index=False)
    data = fs.data.load("table", path=tmp_path / "**/*.csv", target="y", split_by=["file", "folder"])
    pairs = set(zip(data.columns["file"], data.columns["folder"], strict=True))
    assert pairs == {("a/day1", "a"), ("a/day2", "a"), ("b/day1", "b")}


def test_files_that_disagree(tmp_path):
    (tmp_path / "a.csv").write_text("u,v,y\n1,4,0\n2,6,1\n3,8,1\n")
    (tmp_path / "b.csv").write_text("u,y\n1,0\n2,1\n3,1\n")
    options = {"path": tmp_path / "*.csv", "target": "y", "split": "chronological", "scale": "none"}
    options["series_by"] = "file"
    with pytest.raises(fs.InputError, match=r"b.csv has no column 'v', which .*a.csv has.*data\.unshared"):
        fs.data.load("table", **options)
    assert fs.data.load("table", **options, unshared="drop").report["dropped_columns"] == {"v": "not in every file"}
    assert fs.data.load("table", **options, unshared="fill").x_train[:, 1].tolist() == [4, 6, 5, 5]
    (tmp_path / "b.csv").write_text("u,v,y\n1,,0\n2,low,1\n3,high,1\n")
    with pytest.raises(fs.InputError, match=r"b.csv, line 3, column 'v': 'low' is text, but .*a.csv has numbers"):
        fs.data.load("table", **options)
    assert fs.data.load("table", **options, categorical="v").x_train.shape == (4, 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "wieght"}, "did you mean 'weight'"),
        ({"target": "weight"}, "line 2, column 'weight'.*regression"),
        ({"target": "age"}, "regression"),
        ({"task": "regression"}, "line 2, column 'y': 'healthy' is not a number"),
        ({"drop": "cots"}, "data.drop: unknown column 'cots'; did you mean 'cost'"),
        ({"split_by": "sit"}, "data.split_by: unknown column 'sit'; did you mean 'site'"),
        ({"drop": "*"}, "no column is left"),
        ({"time": "site"}, "dates or numbers"),
        ({"split": "grouped"}, r"needs data\.group"),
        ({"lags": 2}, "regression"),
        ({"test_fraction": 0.999}, "too few rows"),
        ({"separator": ";;"}, "at most 1 character"),
        ({"encoding": "rot13"}, "not a text encoding"),
        ({"path": "nowhere/*.csv"}, "no table was found"),
        ({"path": "nowhere.csv"}, "does not exist"),
        ({"test_path": "a.csv", "split": "shuffled"}, "keep one"),
        ({"target": "cost", "task": "regression", "log1p": True}, "above -1"),
    ],
)
def test_bad_options_are_named(load_table, patients, options, message):
    with pytest.raises(fs.InputError, match=message):
        load_table(patients, **options)


def test_a_gap_in_a_column_to_split_by_is_named_and_can_be_a_value(load_table):
    text = "country,a,y\nZA,0,\n" + "ZA,1,0\nNA,2,1\n" * 3
    with pytest.raises(fs.InputError, match=r"line 4, column 'country'.*data\.missing"):
        load_table(text, split_by="country")
    assert set(load_table(text, split_by="country", missing=[]).columns["country"]) == {"ZA", "NA"}


def test_a_new_table_becomes_the_same_inputs(load_table, patients, tmp_path, caplog):
    patients.loc[35, "weight"] = np.nan
    data = load_table(patients.to_csv(index=False, date_format="%d/%m/%Y"), split="chronological", log1p=True)
    saved = json.loads(json.dumps(data.preprocessing, allow_nan=False))
    new = patients[32:].drop(columns="y").iloc[:, ::-1].rename(columns=str.upper).assign(EXTRA=["x", 1] * 4)
    new["SITE"] = new.SITE.str.lower()
    new.to_csv(tmp_path / "new.csv", sep=";", decimal=",")
    for table in (new, tmp_path / "new.csv", str(tmp_path / "new.csv")):
        np.testing.assert_array_equal(apply_preprocessing(saved, table), data.x_test, strict=True)

    one = patients[:1]  # too short to show its own order of day and month
    doubtful, clear = (apply_preprocessing(saved, one.assign(visit_date=day)) for day in ("01/02/2024", "2024-02-01"))
    np.testing.assert_array_equal(doubtful, clear)
    assert not caplog.text
    assert not apply_preprocessing(saved, one.assign(site="Oslo"))[0, :3].any()
    assert "Oslo" in caplog.text
    with pytest.raises(fs.InputError, match=r"lacks the column\(s\) 'age'"):
        apply_preprocessing(saved, one.drop(columns="age"))
    with pytest.raises(fs.InputError, match="row 1, column 'age': 'old' is not a number"):
        apply_preprocessing(saved, one.assign(age="old"))


def test_real_smartwatch_recordings_by_subject(real_data, tmp_path):
    with tarfile.open(real_data("sp_sw_har") / "smartwatch.tar.bz2", "r|bz2") as archive:
        for member in itertools.islice(archive, 25):
            archive.extract(member, tmp_path, filter="data")
    subjects = {path.parent.name for path in tmp_path.glob("DATA/s*/*_sw.csv")}
    assert len(subjects) > 1
    data = fs.data.load("table", path=tmp_path / "DATA/s*/*_sw.csv", target="label", group="folder", time="timestamp")
    rows = sum(len(pd.read_csv(path)) for path in tmp_path.glob("DATA/s*/*_sw.csv"))
    assert (len(data.y_train) + len(data.y_test), data.x_train.shape[1], data.classes) == (rows, 6, 5)
    assert set(data.columns["folder"]) == set(data.test_columns["folder"]) == subjects


def test_a_test_file_need_not_name_the_clients(load_table, patients, tmp_path):
    patients[:5].drop(columns="site").assign(cost=0).to_csv(tmp_path / "test.csv", index=False)
    options = {"test_path": tmp_path / "test.csv", "split_by": "Site"}
    data = load_table(patients, **options)
    clients = fs.partition.natural(data, column="site")
    assert clients.names == tuple(sorted(set(patients.site))) and clients.test_owner is None
    np.testing.assert_array_equal(data.x_test[:, :4], data.x_train[:5, :4])
    with pytest.raises(fs.InputError, match=r"test.csv, line 2, column 'site'"):
        load_table(patients, **options, scale="per_client")
    with pytest.raises(fs.InputError, match=r"table.csv, line 5, column 'site'"):
        load_table(patients.assign(site=patients.site.mask(patients.index == 3)), **options)


def test_groups_that_the_user_splits_are_counted(load_table, patients):
    assert "site: 3 value(s) have both" in load_table(patients, group="site", split="shuffled").report["notes"][0]
    assert not any("both" in note for note in load_table(patients, group="site").report["notes"])


def test_messages_name_what_the_user_wrote(load_table, patients, tmp_path, caplog):
    with pytest.raises(fs.InputError, match=r"partition.column or data.split_by: unknown column 'sit'"):
        load_table(patients, split_by="sit")
    compact = load_table(patients.assign(visit_date=patients.visit_date.dt.strftime("%Y%m%d")), split_by="visit_date")
    with pytest.raises(fs.InputError, match=r"data.dates"):
        fs.partition.natural(compact, column="visit_date", period="month")
    patients.to_csv(tmp_path / "other.csv", index=False)
    apply_preprocessing(load_table(patients, path=tmp_path, scale="per_client").preprocessing, patients)
    assert "The table has no column 'file'" in caplog.text
