"""Files that people bring: other formats, headerless tables, workbooks, and files that unpack to too much."""

import datetime
import decimal
import gzip
import json
import lzma
import subprocess
import sys
import uuid
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import fedjax_sim as fs
from fedjax_sim.data.preprocessing import apply_preprocessing

ARFF = "% A remark\n@RELATION r\n@attribute a numeric\n@attribute 'b c' {1,2}\n@attribute y {no,yes}\n@data\n"
ROWS = [(0.5, 1, "no"), (1.5, 2, "yes"), (2.25, 1, "yes"), (0, 2, "no")] * 3
NAMES = ["a", "b c", "y"]


def lines(form):
    return "".join(form.format(*row) + "\n" for row in ROWS)


def load(path, **options):
    return fs.data.load("table", path=path, **{"target": "y", **options})


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.arff", ARFF + lines("{},{},{}"), {"categorical": []}),
        ("a.txt", ARFF + lines("{}, {}, {}"), {"categorical": []}),
        ("a.dat", lines("  {}   {}\t{} "), {"header": NAMES}),
        ("a.test", "|a remark\n" + lines("{}, {}, {}"), {"header": NAMES}),
        ("a.data", "one, two, three\nfour, five, six\n" + lines("{},{},{}"), {"header": NAMES, "skip_lines": 2}),
        ("a.data", lines("{};{};{}").replace(".", ","), {"header": False, "target": 3, "categorical": 2}),
        ("a.csv.xz", lzma.compress(b"a,b c,y\n" + lines("{},{},{}").encode()), {}),
        ("a.jsonl", lines('{{"a": {}, "b c": {}, "y": "{}"}}'), {}),
        ("a.json", json.dumps([dict(zip(NAMES, row, strict=True)) for row in ROWS], indent=1), {}),
        ("a.json", pd.DataFrame(ROWS, columns=NAMES).to_json(), {}),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 10 else "",
)
def test_each_format_gives_the_dataset_of_its_csv(load_table, name, content, options):
    clean = load_table("a,b c,y\n" + lines("{},{},{}"), categorical="b c")
    other = load_table(content, name, **{"categorical": "b c", **options})
    assert (other.checksum, other.class_names) == (clean.checksum, ("no", "yes"))


def test_libsvm_leaves_out_zeros(load_table, tmp_path):
    (tmp_path / "a1a.t").write_text("-1 1:7 2:8\n")
    data = load_table("+1 1:2 3:4\n-1 2:5\n", "a1a", target="label", scale="none", test_path=tmp_path / "a1a.t")
    assert (data.x_train.tolist(), data.class_names) == ([[2, 0, 4], [0, 5, 0]], (-1, 1))
    assert data.x_test.tolist() == apply_preprocessing(data.preprocessing, tmp_path / "a1a.t").tolist() == [[7, 8, 0]]


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.arff", ARFF + "1,3,maybe\n", {}, "cannot be read as ARFF"),
        ("a.arff", "", {}, "cannot be read as ARFF"),
        ("a.svm", "1 3:1 2:1\n", {}, "cannot be read as LIBSVM"),
        ("a.json", "[1, ", {}, "cannot be read as JSON"),
        ("a.feather", "", {}, "is not read. The formats are"),
        ("a.csv", "1,2,3,4,0\n4,5,6,7,1\n3,2,1,2,0\n", {"target": 5}, r"look like data.*data\.header"),
        ("a.csv", "5,1.5,a\n4,2.5,b\n3,0.5,a\n", {"target": 5}, r"look like data.*data\.header"),
        ("a.csv", lines("{},{},{}"), {"target": "yes"}, r"look like data.*data\.header"),
        ("a.csv", lines("{},{},{}"), {"header": ["a", "y"]}, "names 2 columns, but the rows .* have 3"),
        ("a.csv", lines("{}:{}:{}"), {"header": False, "target": 3}, "single column, which starts '0.5:1:no'"),
    ],
)
def test_a_file_that_cannot_be_read_names_the_cause(load_table, name, content, options, message):
    with pytest.raises(fs.InputError, match=message):
        load_table(content, name, **options)


@pytest.mark.parametrize(("header", "target"), [("0,1,2", 2), ("dose,2024,kind", "kind"), ("dose,7,2024", 2024)])
def test_a_header_may_hold_numbers(load_table, header, target):
    assert load_table(header + "\n" + lines("{},{},{}"), target=target).report["rows_read"] == 12


def test_a_name_that_occurs_twice_gives_two_columns(load_table):
    data = load_table("a,a,y\n" + lines("{},{},{}"))
    assert data.report["columns"]["numbers"] == ["a", "a.1"]


def test_the_heart_disease_task_from_options_alone(real_data):
    names = "age sex cp trestbps chol fbs restecg thalach exang oldpeak slope ca thal num".split()  # noqa: SIM905
    options = {"header": names, "drop": names[10:13], "merge_labels": {1: [1, 2, 3, 4]}, "incomplete": "drop"}
    data = load(real_data("heart_disease") / "*.data", target="num", **options)
    rows = pd.Series([*data.columns["file"], *data.test_columns["file"]]).value_counts().sort_index()
    assert (rows.tolist(), data.class_names) == ([303, 261, 46, 130], (0, 1))  # as in FLamby (2022)


def test_labels_are_merged_and_a_gap_can_be_one_columns(load_table):
    text = "chol,ca,y\n" + "0.0,0,0\n200,0,1.0\n?,1,2\n220,2,Severe\n240,0,0\n"
    options = {"missing": {"chol": 0}, "merge_labels": {"ill": [1, 2, 4, "severe"]}, "scale": "none"}
    data = load_table(text + "210,0,0\n", **options, incomplete="drop", split="chronological")
    assert (data.x_train.tolist(), data.class_names) == ([[200, 0], [220, 2], [240, 0]], ("0", "ill"))
    assert (data.y_train.tolist(), data.report["dropped_rows"]) == ([1, 1, 0], {"incomplete": 2})
    with pytest.raises(fs.InputError, match=r"merge_labels: unknown label 'sevre'; did you mean 'Severe'"):
        load_table(text, merge_labels={"ill": ["sevre"]})
    with pytest.raises(fs.InputError, match=r"missing: unknown column 'col'"):
        load_table(text, missing={"col": 0})


def test_no_type_comes_from_a_name(load_table):
    frame = pd.DataFrame({"salary to date": 25_000 + 997 * (np.arange(30) * 7 % 30), "row id": np.arange(30) % 4})
    assert load_table(frame.assign(y=np.arange(30) % 2)).report["columns"]["numbers"] == list(frame)


@pytest.mark.parametrize("form", ["%d/%m/%y", "%d.%m.%y", "%d-%b-%y"])
@pytest.mark.parametrize(("first", "last"), [(1950, 1999), (1925, 1990), (1941, 2004), (2019, 2025)])
def test_two_digit_years_are_one_run_of_years(load_table, form, first, last):
    born = pd.Series(pd.to_datetime([f"{year}-03-25" for year in range(first, last + 1)] * 2))
    frame = pd.DataFrame({"born": born.dt.strftime(form), "kept": born.dt.strftime(form), "y": born.index % 2})
    data = load_table(frame, split_by="kept", split="stratified")
    np.testing.assert_array_equal(data.columns["kept"], born[data.origin.train])
    one = frame.iloc[data.origin.train[:1]]  # alone, it would not show its century
    np.testing.assert_array_equal(apply_preprocessing(data.preprocessing, one), data.x_train[:1])


def test_a_century_in_doubt_is_asked_for(load_table):
    text = "born,a,y\n" + "25/03/45,1,0\n25/03/60,2,1\n" * 3
    with pytest.raises(fs.InputError, match=r"line 2, column 'born'.*data\.last_year"):
        load_table(text)
    assert load_table(text, last_year=2000, split_by="born").columns["born"].max() == np.datetime64("1960-03-25")


@pytest.mark.parametrize(
    "options",
    [
        {"window": 5},
        {"percentile": 50},
        {"keep_time": True},
        {"outlier_fill": "interpolate"},
        {"test_target": "cleaned", "outliers": 2},
        {"series_by": "site"},
        {"whole_clients": False},
        {"scale": "per_client"},
        {"sheet": "visits"},
        {"split_seed": 1, "split": "chronological"},
        {"fit_before_subsample": True},
        {"test_fraction": 0.5, "test_path": "other.csv"},
        {"window": 5, "labelling": "cumulative", "task": "regression", "target": "cost"},
    ],
)
def test_an_option_that_would_do_nothing_is_refused(load_table, patients, options):
    with pytest.raises(fs.InputError, match=f"data.{next(iter(options))} has no effect"):
        load_table(patients, **options)


def test_test_rows_must_share_a_class_with_training(load_table, patients, tmp_path):
    patients.assign(y=patients.y.map({"healthy": 0, "ill": 1})).to_csv(tmp_path / "test.csv", index=False)
    with pytest.raises(fs.InputError, match=r"\('0', '1'\) share no class .*\('healthy', 'ill'\)"):
        load_table(patients, test_path=tmp_path / "test.csv")
    with pytest.raises(fs.InputError, match="share no class"):
        fs.data.from_arrays([1, 2], [0, 1], [3], [2])


def save_book(path, rows, merged=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(path)
    return path


def rewrite_book(path, change):
    with zipfile.ZipFile(path) as archive:
        parts = {name: change(archive.read(name)) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)


def test_a_merged_cell_has_its_value_in_every_row(tmp_path):
    rows = [["Wards"], ["a", "y", "ward"], [], *([n / 8, n % 2, "NS"[n // 5]] for n in range(10))]
    path = save_book(tmp_path / "a.xlsx", rows, ["A1:C1", "A2:A3", "B2:B3", "C2:C3", "C4:C8", "C9:C13"])
    data = load(path, split_by="ward")
    assert data.columns["ward"].tolist() == ["NS"[row // 5] for row in data.origin.train]


@pytest.mark.parametrize("saved", [b"", b"0"])
def test_a_formula_without_a_value_is_named(tmp_path, saved):
    path = save_book(tmp_path / "a.xlsx", [["a", "b", "y"], *([n / 8, f"=A{n + 2}*2", n % 2] for n in range(10))])
    rewrite_book(path, lambda xml: xml.replace(b"<v />", b"<v></v>").replace(b"<v></v>", b"<v>" + saved + b"</v>"))
    with pytest.raises(fs.InputError, match="cell B2 has a formula whose value was never saved"):
        load(path)
    assert load(path, drop="b").x_train.shape == (8, 1)


@pytest.mark.parametrize(
    ("old", "new"),
    [(b't="n"><v>1<', b't="s"><v>99<'), (b"<v>1<", b"<v>x<"), (b'<row r="2"', b'<row r="x"'), (b"</sheetData>", b"")],
)
def test_a_damaged_workbook_gets_a_message(tmp_path, old, new):
    path = save_book(tmp_path / "a.xlsx", [NAMES, *ROWS])
    rewrite_book(path, lambda xml: xml.replace(old, new))
    with pytest.raises(fs.InputError, match=r"a\.xlsx is truncated or damaged"):
        load(path)


def test_a_partitioned_parquet_folder_is_one_table(load_table, patients, tmp_path):
    patients = patients.sort_values("site", kind="stable")[[*patients.columns[1:], "site"]]
    patients.to_parquet(tmp_path / "visits", partition_cols=["site"], index=False)
    (tmp_path / "visits/_SUCCESS").touch()
    data = load(tmp_path / "visits")
    assert data.checksum == load_table(patients).checksum
    np.testing.assert_array_equal(
        apply_preprocessing(data.preprocessing, tmp_path / "visits")[data.origin.test], data.x_test
    )


DAYS = [datetime.date(2024, 1, 31), datetime.date(1600, 2, 1)]
NUMBERS = {
    **{name: pa.array([1, 3], name) for name in ("int8", "uint8", "int32", "uint64", "float32", "float64")},
    "float16": pa.array(np.array([1, 3], np.float16)),
    "decimal": pa.array([decimal.Decimal("1.000"), decimal.Decimal("3.000")]),
    "duration": pa.array([1000, 3000], pa.duration("ms")),
    "dictionary": pa.array(["1", "3"]).dictionary_encode(),
    "text": pa.array(["1", "3"], pa.large_string()),
    "bytes": pa.array([b"1", b"3"]),
}
OTHERS = {
    "bool": (pa.array([False, True]), "categories"),
    "time": (pa.array([datetime.time(9), datetime.time(17, 30)]), "categories"),
    "uuid": (pa.array([uuid.UUID(int=n).bytes for n in (255, 254)], pa.uuid()), "categories"),
    "date32": (pa.array(DAYS, pa.date32()), "dates"),
    "date64": (pa.array(DAYS, pa.date64()), "dates"),
    "zoned": (pa.array([0, 10**18], pa.timestamp("ns", "Asia/Tokyo")), "dates"),
}


def with_column(folder, values):
    """Its two values in turn, and then a gap."""
    column = values.take(pa.array([0, 1] * 5 + [None]))
    parquet.write_table(pa.table({"c": column, "u": np.arange(11) / 8, "y": [0, 1] * 5 + [None]}), folder / "a.parquet")
    return folder / "a.parquet"


@pytest.mark.parametrize("name", NUMBERS)
def test_every_numeric_type_of_parquet_under_each_option(tmp_path, name):
    path, options = with_column(tmp_path, NUMBERS[name]), {"scale": "none", "split": "chronological"}
    for more in ({}, {"numeric": "c"}, {"decimal": ","}):
        assert load(path, **options, **more).x_train[:2, 0].tolist() == [1, 3]
    assert load(path, **options, missing=[3]).x_train[:2, 0].tolist() == [1, 1]
    assert load(path, **options, categorical="c", missing=[]).preprocessing["inputs"][0]["categories"] == ["1", "3"]
    assert load(path, **options, split_by="c").columns["c"][:2].tolist() == [1, 3]
    assert list(map(int, load(path, target="c").class_names)) == [1, 3]
    assert load(path, **options, target="c", task="regression").y_train[:2].tolist() == [1, 3]


@pytest.mark.parametrize("name", OTHERS)
def test_every_other_type_of_parquet_under_each_option(tmp_path, name):
    path = with_column(tmp_path, OTHERS[name][0])
    assert load(path).report["columns"][OTHERS[name][1]] == ["c"]
    assert len(load(path, categorical="c").preprocessing["inputs"][0]["categories"]) == 2
    assert len(set(load(path, split_by="c").columns["c"])) == load(path, target="c").classes == 2


def test_a_gap_mark_is_found_among_float32_and_dates(tmp_path):
    path = with_column(tmp_path, pa.array([1, -999.9], pa.float32()))
    assert load(path, missing=[-999.9]).report["missing_cells"] == {"c": 5}
    path = with_column(tmp_path, pa.array([DAYS[0], datetime.date(1900, 1, 1)]))
    assert load(path, missing={"c": "1900-01-01"}).report["missing_cells"] == {"c": 5}


_UNDER_A_CAP = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
import fedjax_sim as fs
for path, drop in json.loads(sys.argv[1]):
    try:
        print(fs.data.load("table", path=path, target="y", drop=drop).report["rows_read"])
    except fs.InputError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce the cap")
def test_small_files_that_unpack_to_gigabytes_are_refused_within_2_gb(tmp_path):
    rows, text = 100_000, "x" * 100_000
    plain = {"a": np.arange(rows) % 3, "y": np.arange(rows) % 2}
    shared = pa.DictionaryArray.from_arrays(np.zeros(rows, np.int8), [text])
    parquet.write_table(pa.table({**plain, "big": shared}), tmp_path / "text.parquet", store_schema=False)
    parquet.write_table(pa.table({**plain, "big": [[0.0]] * rows}), tmp_path / "list.parquet")
    book = save_book(tmp_path / "a.xlsx", [["a", "y", "big"], *([n % 3, n % 2, "SHARED"] for n in range(1000))])
    strings = (
        f'<sst xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"><si><t>{text * 100}</t></si></sst>'
    )
    kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    listed = f'<Override PartName="/xl/big.xml" ContentType="{kind}"/><Override'.encode()
    inline = b't="inlineStr"><is><t>SHARED</t></is>'
    rewrite_book(book, lambda xml: xml.replace(inline, b't="s"><v>0</v>').replace(b"<Override", listed, 1))
    with zipfile.ZipFile(book, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/big.xml", strings)
    (tmp_path / "line.csv.gz").write_bytes(gzip.compress(text.encode() * 100) * 300)
    lines = gzip.compress(f"1,0,{text}\n".encode() * 100)
    (tmp_path / "lines.csv.gz").write_bytes(gzip.compress(b"a,y,big\n") + lines * 300)
    expected = {
        ("text.parquet", "big"): "100000",
        ("text.parquet", "a"): "too large",
        ("list.parquet", "big"): "100000",
        ("list.parquet", "a"): "add it to data.drop",
        ("a.xlsx", "big"): "1000",
        ("a.xlsx", "a"): "too large",
        ("line.csv.gz", "a"): "too large",
        ("lines.csv.gz", "a"): "too large",
    }
    cases = json.dumps([(str(tmp_path / name), drop) for name, drop in expected])
    done = subprocess.run([sys.executable, "-c", _UNDER_A_CAP, cases], capture_output=True, text=True)
    printed = done.stdout.splitlines()
    assert len(printed) == len(expected), done.stderr
    assert all(part in line for part, line in zip(expected.values(), printed, strict=True)), printed
