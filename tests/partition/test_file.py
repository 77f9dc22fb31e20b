import json
import pickle

import numpy as np
import pytest

import fedjax_sim as fs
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


def test_a_saved_split_holds_the_sources_own_row_numbers(tmp_path):
    from sklearn.datasets import load_digits

    source, fewer = load_digits(), fs.data.load("digits", train_size=300)
    clients = hold_out(fs.partition.iid(fewer, clients=3), test=0.2)
    save_partition(clients, tmp_path / "a.npz")
    with np.load(tmp_path / "a.npz") as saved:
        assert np.array_equal(source.data[saved["row"]] > 0, fewer.x_train.reshape(300, -1) > 0)
        assert np.array_equal(source.target[saved["test_row"]], fewer.y_test)
    read = file(fs.data.load("digits"), path=tmp_path / "a.npz")
    assert read.data.checksum == fewer.checksum and np.array_equal(read.rows, clients.rows)
    elsewhere = file(fs.data.load("digits", split_seed=1), path=tmp_path / "a.npz")  # which tests on some of these rows
    for side in ("train", "test"):
        assert sorted(getattr(elsewhere.data.origin, side)) == list(getattr(fewer.origin, side))
    with pytest.raises(InputError, match="not among the 460 that were read"):
        file(fs.data.load("digits", train_size=100), path=tmp_path / "a.npz")


@pytest.fixture(scope="module")
def numbered():
    """Each row's input is its number: six training rows, and then three test rows."""
    x, y = np.arange(9.0)[:, None], np.arange(9) % 2
    return fs.data.from_arrays(x[:6], y[:6], x[6:], y[6:])


def rows_of(clients):
    """What each client trains on, what each is scored on, and the test set."""
    train, test, count = clients.data.x_train[:, 0], clients.data.x_test[:, 0], len(clients)
    if clients.test_owner is not None:
        own = [test[clients.test_owner == client].tolist() for client in range(count)]
    else:
        held = False if clients.holdout is None else clients.holdout
        own = [train[held & (clients.owner == client)].tolist() for client in range(count)]
    return [train[rows].tolist() for rows in clients.indices], own, test.tolist()


PARTIAL = [[0, 4], [2]], [[], []], [6, 7, 8]
HELD = [[0, 4], [2]], [[1], [5]], [6, 7, 8]
POOLED = [[0, 7], [2]], [[1], [8]], [1, 8]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.json", [[4, 0], [2]], PARTIAL),
        ("a.json", [0, -1, 1, -1, 0, -1], PARTIAL),
        ("a.csv", "row,client\n4,a\n2,b\n0,a\n", PARTIAL),
        ("a.csv", "client\n0\n-1\n1\n-1\n0\n-1\n", PARTIAL),
        ("a.json", {"b": {"train": [2], "test": [5]}, "a": {"train": [4, 0], "test": [1], "val": [3]}}, HELD),
        ("a.json", {"train": [[0, 4], [2]], "test": [[1], [5]]}, HELD),
        ("a.csv", "row;client;Split\n0;a;train\n4;a;Train\n1;a;test\n2;b;train\n5;b;test\n", HELD),
        ("a.json", {"data_indices": [{"train": [7, 0], "val": [], "test": [1]}, {"train": [2], "test": [8]}]}, POOLED),
    ],
)
def test_a_split_may_leave_rows_out_and_name_each_clients_test_rows(numbered, tmp_path, name, content, expected):
    (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
    clients = file(numbered, path=tmp_path / name)
    save_partition(clients, tmp_path / "again.npz")
    assert rows_of(clients) == rows_of(file(numbered, path=tmp_path / "again.npz")) == expected


def test_rows_that_a_split_leaves_out_or_tests_on_are_in_no_statistic(tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n" + "".join(f"{row**2},{'ab'[row % 2]}\n" for row in range(40)))
    data = fs.data.load("table", path=tmp_path / "t.csv", target="y")
    lists = [{"train": range(10), "test": [38]}, {"train": range(10, 20), "test": [39]}]
    clients = fs.partition.from_indices(data, lists, numbering="source")
    trained = clients.data.origin.train[clients.rows]
    assert sorted(trained) == list(range(20))
    squares = trained**2.0
    fitted = squares[np.isin(trained, data.origin.train)]
    np.testing.assert_allclose(
        clients.data.x_train[clients.rows, 0], (squares - fitted.mean()) / fitted.std(), atol=1e-5
    )
    with pytest.raises(InputError, match="which is a test row here"):
        fs.partition.from_indices(data, [range(20), range(20, 40)], numbering="source")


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
