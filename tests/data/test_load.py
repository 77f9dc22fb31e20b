import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedjax_sim as fs
from fedjax_sim.data.cuts import Ties, share_of, split_off, stratified
from fedjax_sim.data.dataset import Augmentation
from fedjax_sim.data.report import describe


def numbered(*, rows: int = 100):
    """Each row's input and column are its number; classes are 70 % and 30 %."""
    x, y = np.arange(rows), np.arange(rows) % 10 < 3
    return fs.data.from_arrays(x, y, x, y, columns={"n": x}, test_columns={"n": x})


def test_digits_are_scikit_learns_divided_by_16():
    from sklearn.datasets import load_digits

    data, reference = fs.data.load("digits"), load_digits()
    assert (data.x_train.shape, data.x_test.shape) == ((1437, 8, 8, 1), (360, 8, 8, 1))
    x = np.concatenate([data.scaling(data.x_train), data.scaling(data.x_test)]).reshape(-1, 64) * 16
    ours = np.column_stack([x, np.concatenate([data.y_train, data.y_test])])
    assert sorted(ours.tolist()) == sorted(np.column_stack([reference.data, reference.target]).tolist())
    assert np.abs(np.bincount(data.y_test) - np.bincount(reference.target) * 360 / 1797).max() < 1
    assert data.checksum == fs.data.load("digits").checksum != fs.data.load("digits", split_seed=1).checksum


def test_digits_import_nothing_heavy():
    heavy = "{'sklearn', 'jax', 'scipy', 'PIL', 'requests'}"
    code = f"import sys, fedjax_sim as fs; fs.data.load('digits'); print(*{heavy} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"


@given(st.lists(st.integers(0, 5), min_size=1, max_size=80), st.floats(0, 1), st.booleans())
def test_every_stratum_gets_its_share_to_within_one_row(labels, fraction, spare):
    y, size = np.array(labels), int(fraction * len(labels))
    mask = stratified(y, size, np.random.default_rng(0), spare)
    assert mask.sum() == size
    assert np.abs(np.bincount(y[mask], minlength=6) - np.bincount(y, minlength=6) * size / len(y)).max() < 1


def test_a_class_of_one_row_is_left_for_training():
    # Of 9 test rows, class 0 is owed 0.43 and the others 4.29 each, so its remainder is the largest.
    assert not split_off(np.repeat([0, 1, 2], [1, 10, 10]), Ties(), 0.4, seed=0)[0]


def test_split_sizes_are_the_published_ones():
    # Covtype, MHEALTH and PhysioNet in Jimenez-Gutierrez et al. (2026), and 15 % of EMNIST Balanced.
    cases = [(581_012, 0.1), (1_215_745, 0.3), (41_894, 0.05), (112_800, 0.15), (15, 0.2)]
    assert [share_of(*case) for case in cases] == [58_102, 364_724, 2_095, 16_920, 3]


def test_subsamples_are_stratified_and_keep_order_and_columns():
    data = fs.data.load(numbered, rows=200, train_size=20, test_size=0.25)
    assert (np.bincount(data.y_train).tolist(), np.bincount(data.y_test).tolist()) == ([14, 6], [35, 15])
    for x, columns in ((data.x_train, data.columns), (data.x_test, data.test_columns)):
        assert x[:, 0].tolist() == columns["n"].tolist() == sorted(set(columns["n"]))
    assert json.loads(json.dumps(data.report))["classes"] == {"False": 14, "True": 6}
    assert describe(data.report) == "numbered: 20 training and 50 test rows of 1 inputs, 2 classes"


def test_normalising_uses_each_channel_of_the_training_rows():
    x = (np.random.default_rng(0).random((30, 6, 6, 3)) * [50, 100, 250]).astype(np.uint8)

    def source():
        return fs.data.from_arrays(x, np.arange(30) % 2, 255 - x, np.arange(30) % 2)

    data = fs.data.load(source, normalise=True, augment=True)
    np.testing.assert_allclose(data.scaling.mean, (x / 255).mean((0, 1, 2)))
    np.testing.assert_allclose(data.scaling.sd, (x / 255).std((0, 1, 2)))
    assert (data.x_train.dtype, data.augmentation) == (np.uint8, Augmentation(crop=4, flip=True))
    data = fs.data.load(source, normalise={"mean": 0.5, "sd": [1, 2, 4]}, augment={"crop": 1, "flip": False})
    np.testing.assert_allclose(data.scaling(x), (x / 255 - 0.5) / [1, 2, 4], atol=1e-6)
    assert data.augmentation == Augmentation(crop=1, flip=False)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("digit", {}, "did you mean 'digits'"),
        ("digits", {"trainsize": 5}, "did you mean 'data.train_size'"),
        ("digits", {"train_size": 5000}, "only 1,437"),
        ("digits", {"test_size": 0}, "data.test_size"),
        ("digits", {"train_size": True}, "data.train_size"),
        ("digits", {"normalise": {"mean": 0, "std": 1}}, "data.normalise.sd"),
        ("digits", {"normalise": {"mean": 0}}, "both mean and sd"),
        ("digits", {"normalise": {"mean": [0, 0], "sd": 1}}, "1 channel"),
        ("digits", {"augment": {"crop": 8}}, "8×8"),
        ("table", {"target": "y"}, "data.path is required"),
        (numbered, {"augment": True}, "for images"),
        (numbered, {"rows": "many"}, "data.rows"),
        (lambda: (1, 2), {}, "returned tuple"),
    ],
)
def test_bad_options_are_named(name, options, message):
    with pytest.raises(fs.InputError, match=message):
        fs.data.load(name, **options)
