"""A table as people save it gives the clean table's result, or a message that names the cause."""

import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedjax_sim as fs
from fedjax_sim.data import limits


def csv(frame, **options):
    return frame.to_csv(**{"index": False, **options})


def with_line(text, at, line):
    lines = text.splitlines()
    return "\n".join([*lines[:at], line, *lines[at:]]) + "\n"


def respelt(frame, column, row, value):
    return frame.assign(**{column: frame[column].astype(object).where(frame.index != row, value)})


SAVED = {
    "semicolons and decimal commas": lambda f: csv(f, sep=";", decimal=","),
    "quoted decimal commas": lambda f: csv(f, decimal=","),
    "tabs": lambda f: csv(f, sep="\t"),
    "bars": lambda f: csv(f, sep="|"),
    "BOM and CRLF": lambda f: "\ufeff" + csv(f, lineterminator="\r\n"),
    "CR and a title": lambda f: "Visits\r\r" + csv(f, lineterminator="\r"),
    "all quoted": lambda f: csv(f, quoting=1),
    "spaces after commas": lambda f: csv(f, sep="|", quoting=1).replace("|", ", "),
    "blank rows": lambda f: with_line(with_line(csv(f), 3, ""), 9, ",,,,,,") + "\n\n",
    "a row of spaces": lambda f: with_line(csv(f), 3, "  "),
    "a title": lambda f: 'Visits; 2024, by site\n\n"Two\nlines"\n' + csv(f),
    "a title that names the target": lambda f: "Target:,y,,,,,\n" + csv(f),
    "Excel's sep line": lambda f: "sep=;\n" + csv(f, sep=";"),
    "a comma after each row": lambda f: csv(f).replace("\n", ",\n").replace("y,\n", "y\n", 1),
    "a saved index": lambda f: csv(f, index=True),
    "totals": lambda f: csv(f) + "Total,,2800,170000,2000,,\n",
    "names in capitals with spaces": lambda f: csv(f.rename(columns=lambda name: f" {name.upper()} ")),
    "thousands commas": lambda f: csv(f.assign(cost=f.cost.map("{:,.2f}".format))),
    "thousands points": lambda f: csv(
        f.assign(cost=f.cost.map("{:_.2f}".format).str.translate({95: ".", 46: ","})), sep=";", decimal=","
    ),
    "typographic minus": lambda f: csv(f.assign(cost=f.cost.astype(str).str.replace("-", "−"))),
    "Arabic digits": lambda f: csv(
        f.assign(age=f.age.astype(str).str.translate({48 + n: 0x660 + n for n in range(10)}))
    ),
    "day first": lambda f: csv(f, date_format="%d/%m/%Y"),
    "month first": lambda f: csv(f, date_format="%m/%d/%y %I:%M %p"),
    "dotted dates": lambda f: csv(f, date_format="%d.%m.%Y"),
    "month names": lambda f: csv(f, date_format="%d %b %Y"),
    "offsets": lambda f: csv(f, date_format="%Y-%m-%dT05:30:00+05:30"),
    "spaces and quotes": lambda f: csv(f, sep="|", quoting=2).replace("|", "  \t"),
    "a column twice": lambda f: csv(pd.concat([f, f[["age", "y"]]], axis=1)),
    "a label in capitals": lambda f: csv(respelt(f, "y", 2, " HEALTHY ")),
    "a label with a full stop": lambda f: csv(respelt(f, "y", 2, "healthy.")),
    "curly apostrophes": lambda f: csv(f).replace("'", "’", 1),
    "separate accents": lambda f: csv(f).replace("ü", "u\u0308", 1),
    "a constant remark": lambda f: csv(f.assign(remark="checked")),
}


@pytest.mark.parametrize("way", SAVED)
def test_another_way_of_saving_gives_the_same_dataset(load_table, patients, way):
    clean, other = load_table(patients), load_table(SAVED[way](patients))
    assert (other.checksum, other.class_names) == (clean.checksum, ("healthy", "ill"))


def test_other_formats_give_the_same_dataset(load_table, patients, tmp_path):
    patients["ratio"] = 1 + (2 * np.arange(40) + 1) / 1000
    patients["ratio"] = patients.ratio.round(3)  # 1.001 must not become a thousand and one
    clean = load_table(patients).checksum
    patients.astype({"site": "category"}).set_axis(np.arange(40) ** 2).to_parquet(tmp_path / "a.parquet")
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"Read me": ["Visits"]}).to_excel(book, sheet_name="notes")
        patients.to_excel(book, sheet_name="visits", index=False, startrow=2, startcol=1)
    for name, options in (("a.parquet", {}), ("a.xlsx", {}), ("a.xlsx", {"decimal": ","})):
        assert fs.data.load("table", path=tmp_path / name, target="y", **options).checksum == clean
    assert load_table(gzip.compress(csv(patients).encode()), "a.csv.gz").checksum == clean
    assert load_table(csv(patients, sep=" "), separator=" ").checksum == clean
    assert load_table(csv(patients, header=False), header=False, target=7).checksum == clean


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_asked_for(load_table, patients, encoding):
    content = ("Visits\n" + csv(patients)).encode(encoding)
    with pytest.raises(fs.InputError, match=r"data\.encoding"):
        load_table(content)
    assert load_table(content, encoding=encoding).checksum == load_table(patients).checksum


def column_read(load_table, cells, separator=";", beside="7", **options):
    """Column `a` as numbers. The last two rows are the test set."""
    text = f"a{separator}b{separator}y\n" + "".join(
        f"{cell}{separator}{beside}{separator}{at % 2}\n" for at, cell in enumerate(cells)
    )
    data = load_table(text, scale="none", split="chronological", **options)
    return np.concatenate([data.x_train, data.x_test])[:, 0].tolist()


@pytest.mark.parametrize(("mark", "other"), [(".", ","), (",", ".")])
def test_three_digits_after_a_mark_are_ambiguous_until_something_settles_them(load_table, mark, other):
    cells = [f"1{mark}250", f"12{mark}500", "3", "4"]
    with pytest.raises(fs.InputError, match=r"line 2, column 'a'.*data\.decimal"):
        column_read(load_table, cells)
    small, large = [1.25, 12.5, 3, 4], [1250, 12500, 3, 4]
    assert column_read(load_table, cells, decimal=mark) == column_read(load_table, cells, beside=f"0{mark}5") == small
    assert column_read(load_table, cells, decimal=other) == column_read(load_table, cells, beside=f"0{other}5") == large


@given(st.lists(st.integers(-(10**7), 10**7), min_size=4, max_size=8), st.sampled_from([",.", ".,", " ,", "'."]))
def test_grouped_numbers_are_read_exactly(tmp_path_factory, quarters, marks):
    path = tmp_path_factory.getbasetemp() / "grouped.csv"
    cells = [f"{n / 4:,.2f}".translate(str.maketrans(",.", marks)) for n in quarters]
    path.write_text("a;y\n" + "".join(f"{cell};{at % 2}\n" for at, cell in enumerate(cells)))
    data = fs.data.load("table", path=path, target="y", scale="none", split="chronological")
    assert [*data.x_train[:, 0], *data.x_test[:, 0]] == [n / 4 for n in quarters]


def test_gaps(load_table):
    assert column_read(load_table, ["1", "", "NA", "?", "-", "5", "3", "3"]) == [1, 3, 3, 3, 3, 5, 3, 3]
    assert column_read(load_table, ["1", "-999.0", "unknown", "5", "3"], missing=[-999, "unknown"]) == [1, 3, 3, 5, 3]


def test_day_and_month_are_asked_for_when_no_date_shows_them(load_table):
    text = "day,a,y\n" + "01/02/2024,1,0\n03/02/2024,2,1\n" * 3
    with pytest.raises(fs.InputError, match=r"line 2, column 'day'.*data\.date_order"):
        load_table(text)
    for order, first in (("day_first", "2024-02-01"), ("month_first", "2024-01-02")):
        assert load_table(text, date_order=order, split_by="day").columns["day"].min() == np.datetime64(first)


@pytest.mark.parametrize("number", [45_322, 20_240_131, 1_706_659_200, 1_706_659_200_000, 1_706_659_200 * 10**9])
def test_numbers_can_be_dates(load_table, number):
    data = load_table("t,a,y\n" + f"{number},1,0\n{number},2,1\n" * 3, dates="t", split_by="t")
    assert data.columns["t"][0] == np.datetime64("2024-01-31")


def test_short_labels_that_differ_in_case_are_asked_about(load_table):
    text = "x,y\n" + "1,a\n2,A\n3,b\n4,a\n" * 3
    with pytest.raises(fs.InputError, match=r"line 3, column 'y'.*data\.case_sensitive"):
        load_table(text)
    assert load_table(text, case_sensitive=True).class_names == ("A", "a", "b")
    assert load_table(text, case_sensitive=False).class_names == ("a", "b")


@pytest.mark.parametrize(
    ("column", "cell", "problem"),
    [
        ("weight", "about 70", "is not a number"),
        ("weight", "#DIV/0!", "is not a number"),
        ("weight", "70,5", "does not fit"),
        ("age", "inf", "is infinite"),
        ("age", "1e39", "is infinite or too large"),
        ("visit_date", "2024-13-01", "is not a date"),
        ("visit_date", "soon", "is not a date"),
    ],
)
def test_a_bad_cell_is_named_by_line_and_column(load_table, patients, column, cell, problem):
    frame = respelt(respelt(patients, "site", 1, "two\nlines"), column, 5, cell)
    # Row 5 comes after a title, a blank line, the header, five rows, one more line of row 1, and a blank row.
    with pytest.raises(fs.InputError, match=f"table.csv, line 11, column '{column}': '{cell}' {problem}"):
        load_table("Visits\n\n" + with_line(csv(frame), 4, ",,,,,,"))


@pytest.mark.parametrize("form", ["{} kg", "{}kg", "${}", "{}%", "({})", "<{}", "1_0{}", "1,23,4{}"])
def test_decorated_numbers_never_become_categories_unasked(load_table, patients, form):
    patients["age"] = patients.age.map(form.format)
    with pytest.raises(fs.InputError, match=r"line 2, column 'age'.*data\.categorical"):
        load_table(patients)
    assert "age" in load_table(patients, categorical="age").report["columns"]["categories"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("a,y\n\n", "no rows of data"),
        ("a,why\n1,2\n", "unknown column 'y'"),
        ("Title\nu;v;ys\n1,5;2,5;3,5\n", "did you mean 'ys'"),
        ("1,2,3\n4,5,6\n", r"data\.header"),
        ("a:y\n1:2\n", r"single column, which starts 'a:y'. Set data\.separator.*ARFF"),
        ("a,y,y\n1,2,0\n", "two columns called 'y'"),
        ("a,y\n1,5,0\n2,1\n", r"line 2 has 3 cell\(s\), but the table has 2"),
        ("a,b,y\n1,2,0\n3,4,1\n5,", r"line 4 has 2 cell\(s\)"),
        ('a,y\n1,u\n2,"v\n3,u\n4,v\n', "line 3: a quotation mark is unclosed"),
        ("a,y\n" + "1,0\n2,1\n" * 6 + "3,l\n", "line 14, column 'y': 'l' is the only label that is not a number"),
    ],
)
def test_a_broken_file_gets_one_message(load_table, text, message):
    with pytest.raises(fs.InputError, match=message):
        load_table(text)


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.csv.gz", "a.xls"])
def test_a_file_that_is_not_what_it_is_called(load_table, name):
    with pytest.raises(fs.InputError, match=name):
        load_table("a,y\n1,0\n", name)


def test_sheets(patients, tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        patients.to_excel(book, sheet_name="2023", index=False)
        respelt(patients, "age", 5, "old").to_excel(book, sheet_name="2024", index=False, startrow=1)
    for sheet, message in (
        (None, r"data\.sheet"),
        (2024, "sheet '2024', row 8, column 'age'"),
        (2025, "unknown sheet"),
    ):
        with pytest.raises(fs.InputError, match=message):
            fs.data.load("table", path=tmp_path / "a.xlsx", target="y", sheet=sheet)


def test_a_bad_cell_far_down_is_named(load_table, patients):
    with pytest.raises(fs.InputError, match="line 2401, column 'cost'"):
        load_table(respelt(pd.concat([patients] * 60, ignore_index=True), "cost", 2399, "free"))


@pytest.mark.parametrize(
    ("limit", "value", "name"),
    [
        ("CELLS", 200, "a.csv"),
        ("CELLS", 200, "a.parquet"),
        ("CELLS", 200, "a.xlsx"),
        ("COLUMNS", 5, "a.csv"),
        ("TEXT_BYTES", 500, "a.csv"),
        ("WORKBOOK_BYTES", 500, "a.xlsx"),
    ],
)
def test_limits_are_checked_before_any_cell_is_parsed(patients, tmp_path, monkeypatch, limit, value, name):
    patients["weight"] = ["heavy"] + ["70"] * 39
    getattr(patients, "to_" + name[2:].replace("xlsx", "excel"))(tmp_path / name, index=False)
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(fs.InputError, match=f"too large.*limit is {value}"):
        fs.data.load("table", path=tmp_path / name, target="y")


def test_files_that_pass_the_limit_only_together_are_refused_before_any_is_parsed(tmp_path, monkeypatch):
    for name in "abc":
        (tmp_path / f"{name}.csv").write_text("x,y\nheavy,0\n" + "70,1\n" * 9)
    monkeypatch.setattr(limits, "CELLS", 59)
    with pytest.raises(fs.InputError, match="too large: 60 cells"):
        fs.data.load("table", path=tmp_path, target="y")
