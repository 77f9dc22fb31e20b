import numpy as np
import pandas as pd
import pytest

import fedjax_sim as fs
from fedjax_sim.data import limits

X, Y = np.arange(8.0).reshape(4, 2), np.array([0, 1, 0, 1])


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        ([7, 1, 10, 1], (1, 7, 10)),
        (["b", "a", "c", "a"], ("a", "b", "c")),
        ([[2.0], [-1.0], [5.0], [-1.0]], (-1, 2, 5)),
    ],
)
def test_labels_are_numbered_in_sorted_order(labels, names):
    data = fs.data.from_arrays(X[:2], labels[:2], X[2:], labels[2:])
    assert (data.y_train.tolist(), data.y_test.tolist(), data.class_names) == ([1, 0], [2, 0], names)
    assert data.y_train.dtype == np.int32


@pytest.mark.parametrize(
    ("x", "dtype", "shape", "seen"),
    [
        (np.full((4, 3), 51.0), np.float32, (3,), 51),
        (np.full((4, 5, 6), 51, np.uint8), np.uint8, (5, 6, 1), 0.2),
        (np.full((4, 5, 6, 3), 51, np.uint8), np.uint8, (5, 6, 3), 0.2),
        (np.full((4, 9), 51), np.int32, (9,), 51),
        (np.ones(4, bool), np.float32, (1,), 1),
        (pd.DataFrame({"a": [1] * 4, "b": [True] * 4}), np.float32, (2,), 1),
    ],
)
def test_inputs_keep_their_kind(x, dtype, shape, seen):
    data = fs.data.from_arrays(x, Y, x, Y)
    assert (data.x_train.dtype, data.x_train.shape[1:]) == (dtype, shape)
    np.testing.assert_allclose(data.scaling(data.x_test), seen)


def test_sequences_regression_targets_and_columns_stay_as_given():
    x, y = np.zeros((4, 5, 2)), [1.5, 200.0, -3.0, 4.0]
    data = fs.data.from_arrays(x, y, x, y, task="regression", columns={"site": list("abab")}, channel_axis=False)
    assert (data.x_train.shape, data.classes, data.columns["site"].tolist()) == ((4, 5, 2), 1, list("abab"))
    assert data.y_train.tolist() == data.target_scaling.encode(data.y_train).tolist() == y


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x_train": np.where(X == 5, np.nan, X)}, r"x_train\[2, 1\] is nan"),
        ({"x_test": X * 1e300}, r"x_test\[0, 1\] is 1e\+300"),
        ({"x_train": X[:3]}, "x_train has 3 rows, but y_train has 4"),
        ({"x_test": X[:, :1]}, r"shape \(2,\), but a row of x_test has \(1,\)"),
        ({"x_train": [[1], [2, 3], [4], [5]]}, "differ in shape"),
        ({"x_train": X.astype(str)}, "real numbers"),
        ({"x_train": X.astype(int) << 40}, "beyond 32 bits"),
        ({"x_test": None}, "dense array"),
        ({"x_test": X[:0]}, "x_test is empty"),
        ({"x_train": np.zeros((4, 2, 2), np.uint8), "x_test": np.zeros((4, 2, 2))}, "divided by 255"),
        ({"y_train": ["a", None, "b", "a"]}, r"y_train\[1\] is missing"),
        ({"y_train": np.eye(4)}, "one-hot"),
        ({"y_train": Y + 0.5}, "regression"),
        ({"y_test": Y.astype(str)}, "text and the other numbers"),
        ({"columns": {"site": [1, 2]}}, "one value per row"),
        ({"task": "regresion"}, "task"),
    ],
)
def test_bad_arrays_are_named(changes, message):
    with pytest.raises(fs.InputError, match=message):
        fs.data.from_arrays(**{"x_train": X, "y_train": Y, "x_test": X, "y_test": Y, **changes})


def test_npz(tmp_path):
    np.savez(tmp_path / "a.npz", x_train=X, y_train=Y + 1, x_test=-X, y_test=Y + 1, site_train=np.array(list("aabb")))
    data = fs.data.load("npz", path=tmp_path / "a.npz", split_by="site")
    assert (data.x_test.tolist(), data.class_names) == ((-X).tolist(), (1, 2))
    assert data.columns["site"].tolist() == list("aabb")


def test_bad_npz(tmp_path, monkeypatch):
    path = tmp_path / "a.npz"

    def refused(message):
        with pytest.raises(fs.InputError, match=message):
            fs.data.load("npz", path=path)

    refused("No such file")
    np.savez(path, x_train=X, y=Y)
    refused("lacks y_train, x_test, y_test; it holds x_train, y")
    np.savez(path, x_train=X, y_train=Y.astype(object), x_test=X, y_test=Y)
    refused("y_train.*never unpickled")
    monkeypatch.setattr(limits, "ARRAY_BYTES", 100)
    refused("too large")
    path.write_bytes(path.read_bytes()[:200])
    refused("truncated")


def test_bytes_are_read_as_text():
    names = np.array(["Köln".encode(), b"Paris"] * 2)
    data = fs.data.from_arrays(X, names, X, names, columns={"site": names})
    assert data.class_names == fs.partition.natural(data, column="site").names == ("Köln", "Paris")


@pytest.mark.parametrize("dtype", [">i4", ">f8", ">M8[D]", ">U3"])
def test_big_endian_arrays(dtype):
    values = (np.arange(8) % 2).astype(dtype)
    x, columns = np.arange(8, dtype=">f4"), {"site": values}
    data = fs.data.from_arrays(x, values, x, values, columns=columns, test_columns=columns)
    assert fs.partition.natural(data, column="site").test_owner.tolist() == data.y_test.tolist() == [0, 1] * 4
    assert fs.partition.from_indices(values, values).sizes.tolist() == [4, 4]
