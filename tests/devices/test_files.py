"""Quantities and traces from tables, and FedScale's layouts."""

import json
import pickle
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fedjax_sim as fs
from fedjax_sim import devices

SECOND = 10**6
CITIES = ("Oslo", "NA", "São Paulo")


@pytest.fixture
def saved(tmp_path):
    def save(text, name="devices.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("client,down\nNA,2\nOslo,1.5\nSão Paulo,30\n", {}),
        ("client,down\n2,30\n0,1.5\n1.0,2\n", {}),
        ("\ufeffOur devices\n\nClient;Down;Note\r\nOSLO ;1,5;x\r\n;;\r\nna;2;\r\nsão paulo;30;\r\n", {}),
        ("down\n1.5\n2\n30\n", {}),
        ("down,up\n1.5,1\n2,1\n30,1\n", {"client_column": None}),
        ("Mbit s\tsite\n30\t2\n2\t1\n1.5\t0\n", {"column": "mbit_s", "client_column": "site"}),
    ],
)
def test_a_column_is_read_by_name_by_number_or_in_order(fleet, saved, text, options):
    assert fleet(CITIES, down={"name": "file", "path": saved(text), **options}).down.tolist() == [1.5, 2, 30]


def test_names_that_are_numbers_are_names(fleet, saved):
    column = devices.file(path=saved("client,down\n1,5\n2,6\n7,8\n"))
    assert fleet(("007", "1", "2"), down=column).down.tolist() == [8, 5, 6]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("client,down\n1,1\n2,1\n3,1\n", "line 4: there is no client 3: the clients are numbered 0 to 2"),
        ("client,down\n0,1\n2,1\n", "has no row for client 1"),
        ("client,down\n0,1\n1,1\n1,2\n2,1\n", "line 4 is a second row for client 1"),
        ("client,down\n0,1\n1,\n2,1\n", "line 3 has nothing in column 'down'"),
        ("client,down\n0,1\n1,fast\n2,1\n", "line 3, column 'down': 'fast' is not a number"),
        ("client,down\n0,1\n1,-2\n2,1\n", "(got -2 for client 1)"),
        ("client;down\n0;1,000\n1;2,000\n2;3,000\n", "set devices.down.decimal to"),
        ("client,dwn\n0,1\n1,1\n2,1\n", "did you mean 'dwn'?"),
        ("device,down\n2,1\n1,1\n0,1\n", "Set devices.down.client_column"),
        ("down\n1\n2\n", "devices.down has 2 values, and there are 3 clients"),
        ("0,1\n1,1\n2,1\n", "unknown column 'down'"),
        ("", "is empty"),
    ],
)
def test_a_bad_table_is_refused_without_advice_about_datasets(fleet, saved, text, message):
    with pytest.raises(fs.InputError, match=re.escape(message)) as error:
        fleet(3, down=devices.file(path=saved(text)))
    assert str(error.value).startswith("devices.down")
    assert " data." not in str(error.value)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.lists(st.booleans(), min_size=6, max_size=6), min_size=3, max_size=3), st.booleans(), st.randoms())
def test_a_trace_matches_its_seconds_written_out(fleet, tmp_path_factory, seconds, repeats, random):
    rows = [f"{k},{t},{t + is_on}" for k, states in enumerate(seconds) for t, is_on in enumerate(states)]
    path = tmp_path_factory.mktemp("trace") / "trace.csv"
    path.write_text("\n".join(["client,start,end", *random.sample(rows, len(rows))]))
    made = fleet(3, availability=devices.trace(path=path, period=6 if repeats else None))
    on = np.hstack([seconds, *[np.array(seconds) & repeats] * 5]).T
    for start in random.sample(range(18), 18):
        assert made.on(start * SECOND).tolist() == made.on((start + 1) * SECOND - 1).tolist() == on[start].tolist()
        end = start + random.randint(1, 15)
        assert (~made.lost(range(3), start * SECOND, end * SECOND, 1, 0)).tolist() == on[start:end].all(0).tolist()
        later = np.flatnonzero(on[start:, :2].any(1))
        expected = (start + later[0]) * SECOND if later.size else None
        assert made.next_on(start * SECOND, np.array([True, True, False])) == expected


def test_a_trace_that_starts_late_has_a_gap_and_ends(fleet, saved):
    made = fleet(2, availability={"name": "trace", "path": saved("client,start,end\n0,100,110\n0,111,200\n1,150,160")})
    everyone = np.ones(2, bool)
    assert made.next_on(0, everyone) == 100 * SECOND
    assert made.lost(0, 105 * SECOND, [110 * SECOND, 120 * SECOND], 1, 0).tolist() == [False, True]  # on at both ends
    assert made.next_on(200 * SECOND, everyone) is None


def test_a_trace_of_dates_starts_at_its_earliest(fleet, saved):
    text = "client,start,end\n0,2024-03-01 08:00,2024-03-01 09:00\n1,2024-03-01 08:30,2024-03-02 00:00\n"
    made = fleet(2, availability=devices.trace(path=saved(text)))
    assert made.on(0).tolist() == [True, False]
    assert made.next_on(0, np.array([False, True])) == 1800 * SECOND


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("0,0,10\n1,0,5\n0,9,20", "line 4 overlaps an interval of the same client"),
        ("0,0,10", "has no row for client 1. For a client that is never on"),
        ("0,0,10\n1,5,4", "line 3 ends before it starts"),
        ("0,-1,10\n1,0,4", "line 2 starts before 0"),
        ("0,0,10\n1,0,61", "line 3 ends after the period, 60 s"),
        ("0,morning,noon\n1,noon,night", "should both hold seconds"),
    ],
)
def test_a_bad_trace_is_refused(fleet, saved, rows, message):
    with pytest.raises(fs.InputError, match=message):
        fleet(2, availability=devices.trace(path=saved(f"client,start,end\n{rows}\n"), period=60))


def test_fedscales_capacities_are_converted_and_dealt_in_turn(fleet, saved):
    entries = {1: {"computation": 100, "communication": 1000}, 2: {"computation": 20, "communication": 5000}}
    capacity = devices.fedscale_capacity(path=saved(json.dumps(entries), "capacity.json"))
    made = fleet(3, seconds_per_row=capacity, down=capacity, up=capacity)
    assert made.seconds_per_row == pytest.approx([0.3, 0.06, 0.3])
    assert made.down.tolist() == made.up.tolist() == [1.024, 5.12, 1.024]


def test_fedscales_behaviour_is_searched_and_includes_its_ends(fleet, saved):
    entries = {
        7: {"active": [0, 20, 40], "inactive": [10, 30, 50], "finish_time": 60, "model": "a phone"},
        3: {"active": [0, 5], "inactive": [8, 99], "finish_time": 30},
    }
    made = fleet(3, availability=devices.fedscale_behaviour(path=saved(json.dumps(entries), "behaviour.json")))
    assert made.on(45 * SECOND).all()
    assert made.on(110 * SECOND).all()
    assert made.on(110 * SECOND + 1).tolist() == [False, True, False]
    assert made.lost(range(3), 0, 10**15, 1, 0).tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pickle.dumps({1: {}}), "A pickle is never loaded"),
        (b'{"4": {"active": [0], "inactive": [1]}}', "entry 4, finish_time: Field required"),
        (b'{"4": {"active": [0], "inactive": [], "finish_time": 5}}', "entry 4: active and inactive should be"),
        (b"{}", "has no entries"),
    ],
)
def test_bad_fedscale_files_are_refused(fleet, tmp_path, content, message):
    (tmp_path / "trace").write_bytes(content)
    with pytest.raises(fs.InputError, match=message):
        fleet(2, availability=devices.fedscale_behaviour(path=tmp_path / "trace"))
