import pickle

import numpy as np
import pytest

from fedjax_sim import InputError
from fedjax_sim.experiment._build import Builder
from fedjax_sim.experiment._resolving import resolve_clients
from fedjax_sim.partition import file, hold_out, natural, partition_file
from fedjax_sim.partition.partition_file import save_partition

LABELS = [0, 1, 0, 1, 1]
OWNER = [1, 0, 0, 1, 1]


def test_a_saved_partition_comes_back_whole(sites, tmp_path):
    clients = hold_out(natural(sites, column="Site"), validation=0.1, test=0.1)
    save_partition(clients, tmp_path / "partition.npz")
    read = file(sites, path=tmp_path / "partition.npz")
    for name in ("owner", "names", "validation", "holdout", "test_owner"):
        assert np.array_equal(getattr(read, name), getattr(clients, name))
    assert read.skew["hd"] == clients.skew["hd"] == file(sites.y_train, path=tmp_path / "partition.npz").skew["hd"]
    with pytest.raises(InputError, match="5 training rows"):
        file(LABELS, path=tmp_path / "partition.npz")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", "[1, 0, 0, 1, 1]"),
        ("a.JSON", "[[1, 2], [0, 3, 4]]"),
        ("a.json", '{"client": [2, 1], "other": [0, 3, 4]}'),
        ("a.json", '{"client": [1, 0, 0, 1, 1]}'),
        ("a.json", '{"c10": [0, 3, 4], "c9": [1, 2]}'),
        ("a.txt", "Sa\u0303o\nSz\nSz\nS\u00e3o\nS\u00e3o"),
        ("a.csv", "client\n1.0E+01\n9E+00\n9\n10.0\n10"),
        ("a.txt", "10\n9\n9\n10\n10"),
        ("a.txt", "St Mary\nGuy's\nGuy's\nSt Mary\nSt Mary\n"),
        ("a.txt", "1.0e+01\n9.0e+00\n9.0e+00\n1.0e+01\n1.0e+01\n"),
        ("a.txt", "1 2\n0 3 4\n"),
        ("a.csv", "1,2,\n0,3,4\n"),
        ("a.csv", "client\n1\n0\n0\n1\n1\n"),
        ("a.csv", ",client\n0,1\n1,0\n2,0\n3,1\n4,1\n"),
        ("a.csv", "\ufeffMy split;\r\n\r\nRow; Client ID \r\n4;10,0\r\n3;10\r\n;\r\n2;9\r\n1;9\r\n0;10\r\n\r\n"),
        ("a.tsv", 'row\t"owner"\n2\ta\n1\tb\n3\ta\n5\tb\n4\tb\n'),
    ],
)
def test_text_as_people_save_it(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert file(LABELS, path=str(tmp_path / name)).owner.tolist() == OWNER


def test_arrays_and_a_column_of_any_name(tmp_path):
    np.save(tmp_path / "a.npy", OWNER)
    np.savez(tmp_path / "a.npz", client=OWNER)
    np.savez(tmp_path / "b.npz", [1, 2], [0, 3, 4])
    (tmp_path / "a.csv").write_text("age,Site\n5,010\n5,007\n5,007\n5,010\n5,010")
    for name in ("a.npy", "a.npz", "b.npz"):
        assert file(LABELS, path=tmp_path / name).owner.tolist() == OWNER
    assert file(LABELS, path=tmp_path / "a.csv", owner_column="site").names == ("007", "010")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"", "is empty"),
        ("a.csv", b"site\n1\n0\n0\n1\n1\n", "column called client"),
        ("a.csv", b"site\n1\n0\n0\n1\n", "line 1"),
        ("a.csv", b"0,1\n1,0\n2,0\n3,1\n4,1\n", "column called client"),
        ("a.csv", b"client\n1\n0\n", "2 rows below its header"),
        ("a.csv", b"title\nrow,client\n0,1\n\n1,\n", "line 5 has no client"),
        ("a.csv", b"title\nrow,client\n0,1\n1,0,7\n", "line 4"),
        ("a.csv", b"row,client\n0,1\n1,0\n1,0\n3,1\n4,1\n", "each row number .* line 4 has '1'"),
        ("a.csv", b"client\n1\n0\nabout 0\n1\n1\n", "line 4 has 'about 0'"),
        ("a.csv", b"client\nb\na\n#N/A\nb\nb\n", "line 4 has no client"),
        ("a.csv", b"id,client\n1,0\n2,0\n0,1\n3,1\n4,1\n", "out of order"),
        ("a.csv", "client\né".encode("cp1252"), "UTF-8"),
        ("a.txt", b"0 1\n2 x 4", "line 2"),
        ("a.json", b"[[0, 1],", "cannot be read"),
        ("a.json", b"[" * 100_000, "cannot be read"),
        ("a.json", b'{"a": {"b": 1}}', "row numbers"),
        ("a.npz", b"PK\x03\x04 cut short", "cannot be read"),
        ("a.npy", pickle.dumps(OWNER), "cannot be read"),
        ("a.pkl", pickle.dumps(OWNER), "never loaded"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_files_are_named_with_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        file(LABELS, path=tmp_path / name)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"client": np.array([[0, 1], [2]], object)}, "pickle"),
        ({"owners": OWNER}, "it has: owners"),
        ({"client": OWNER, "names": ["a"]}, "from 0 to 0"),
        ({"client": OWNER, "names": ["a", "b", "c"]}, "no rows, first client c"),
        ({"client": OWNER, "validation": [0, 1, 1, 0, 0]}, "client 0 are held out"),
        ({"client": OWNER, "validation": [1, 0, 0, 0, 0], "holdout": [1, 0, 0, 0, 0]}, "both"),
    ],
)
def test_bad_archives(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=message):
        file(LABELS, path=tmp_path / "a.npz")


def test_missing_files_and_archives_that_unpack_past_the_limit(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="No such file"):
        file(LABELS, path=tmp_path / "a.npz")
    monkeypatch.setattr(partition_file, "MAX_BYTES", 10_000)
    np.savez_compressed(tmp_path / "a.npz", client=np.zeros(10_000))
    with pytest.raises(InputError, match="limit"):
        file(LABELS, path=tmp_path / "a.npz")


def test_a_config_does_not_look_for_the_owner_column_in_the_data(tmp_path):
    (tmp_path / "table.csv").write_text("x,y\n" + "1,a\n2,b\n" * 5)
    (tmp_path / "owners.csv").write_text("who\n" + "p\nq\n" * 4)
    sections = {
        "data": {"name": "table", "path": "table.csv", "target": "y"},
        "partition": {"name": "file", "path": "owners.csv", "owner_column": "who"},
    }
    assert Builder().clients(resolve_clients(sections, tmp_path)).names == ("p", "q")
