"""The built-in datasets, on small files in the published layouts, from a folder and from a loopback server."""

import bz2
import gzip
import hashlib
import io
import lzma
import socket
import struct
import tarfile
import zipfile

import numpy as np
import pandas as pd
import pytest

import fedjax_sim as fs
from fedjax_sim.data import _images, _study_tables, limits
from fedjax_sim.data._download import Download

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 28, 28), np.uint8)
LABELS = np.array([3, 1, 4, 1, 5, 9], np.uint8)


def idx(array):
    return struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape) + array.tobytes()


MNIST = {
    "train-images-idx3-ubyte": idx(PIXELS[:4]),
    "train-labels-idx1-ubyte": idx(LABELS[:4]),
    "t10k-images-idx3-ubyte": idx(PIXELS[4:]),
    "t10k-labels-idx1-ubyte": idx(LABELS[4:]),
}


def save(folder, files, suffix=""):
    pack = {"": bytes, ".gz": gzip.compress, ".xz": lzma.compress, ".bz2": bz2.compress}[suffix]
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / (name + suffix)).write_bytes(pack(content))


def save_archive(path, files, inner=""):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in files.items():
                archive.writestr(inner + name, content)
        return
    with tarfile.open(path, "w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(inner + name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def assert_is_mnist(data):
    np.testing.assert_array_equal(np.concatenate([data.x_train, data.x_test]), PIXELS[..., None], strict=True)
    assert [*data.y_train, *data.y_test] == LABELS.tolist()
    assert (data.classes, data.scaling.divisor) == (10, 255)


@pytest.mark.parametrize("inside", ["", "mnist", "MNIST/raw"])
@pytest.mark.parametrize("suffix", ["", ".gz", ".xz", ".bz2"])
def test_a_folder_is_read_in_place_however_packed(tmp_path, inside, suffix):
    save(tmp_path / inside, MNIST, suffix)
    before = sorted(tmp_path.rglob("*"))
    assert_is_mnist(fs.data.load("mnist", root=tmp_path))
    assert sorted(tmp_path.rglob("*")) == before


def test_a_parent_folder_does_not_mix_up_sets_with_the_same_file_names(tmp_path):
    save(tmp_path / "mnist", MNIST)
    with pytest.raises(fs.InputError, match="lacks train-images-idx3-ubyte"):
        fs.data.load("fashion_mnist", root=tmp_path)


@pytest.mark.parametrize("suffix", ["", ".gz", ".xz"])
@pytest.mark.parametrize("kept", [0, 10, -3])
def test_a_truncated_file_is_named(tmp_path, suffix, kept):
    save(tmp_path, MNIST, suffix)
    path = tmp_path / f"t10k-images-idx3-ubyte{suffix}"
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(fs.InputError, match=f"{path.name} is truncated"):
        fs.data.load("mnist", root=tmp_path)


def test_unpacking_stops_at_the_limit(tmp_path, monkeypatch):
    save(tmp_path, MNIST, ".gz")
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 1000)
    with pytest.raises(fs.InputError, match=r"too large.*limit is 1,000"):
        fs.data.load("mnist", root=tmp_path)


def test_emnist_is_turned_upright_and_letters_count_from_one(tmp_path):
    files = {f"emnist-letters-{name.replace('t10k', 'test')}.gz": gzip.compress(data) for name, data in MNIST.items()}
    save_archive(tmp_path / "gzip.zip", files, "gzip/")
    data = fs.data.load("emnist", root=tmp_path, subset="letters")
    np.testing.assert_array_equal(data.x_train[0, :, :, 0], PIXELS[0].T)
    assert [data.class_names[label] for label in data.y_train] == list("CADA")


def test_cifar_planes_and_labels(tmp_path):
    image = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    planes = b"".join(image[:, :, channel].tobytes() for channel in range(3))
    files = {f"data_batch_{n}.bin": (bytes([n]) + planes) * 2 for n in range(1, 6)} | {
        "test_batch.bin": b"\x09" + planes
    }
    archive = tmp_path / "cifar-10-binary.tar.gz"
    save_archive(archive, files, "cifar-10-batches-bin/")
    for root in (tmp_path, archive):
        data = fs.data.load("cifar10", root=root)
        np.testing.assert_array_equal(data.x_train[7], image)
        assert (data.y_train[::2].tolist(), data.class_names[data.y_test[0]]) == ([1, 2, 3, 4, 5], "truck")
    archive.write_bytes(archive.read_bytes()[:2000])
    with pytest.raises(fs.InputError, match=r"tar\.gz is truncated"):
        fs.data.load("cifar10", root=tmp_path)
    save(tmp_path, files | {"data_batch_3.bin": b"\x03" + planes})  # cut between two records
    with pytest.raises(fs.InputError, match=r"data_batch_3\.bin is truncated"):
        fs.data.load("cifar10", root=tmp_path)

    names = {f"{kind}_label_names.txt": b"name\n" * count for kind, count in (("fine", 100), ("coarse", 20))}
    save(tmp_path / "cifar100", {"train.bin": bytes([19, 99]) + planes, "test.bin": bytes(2) + planes, **names})
    assert [fs.data.load("cifar100", root=tmp_path, labels=kind).y_train[0] for kind in ("fine", "coarse")] == [99, 19]


@pytest.fixture
def served_mnist(server, monkeypatch):
    save(server.folder, MNIST, ".gz")
    sums = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in server.folder.iterdir()}
    downloads = [Download(f"{server.url}/{name}", checksum) for name, checksum in sorted(sums.items())]
    monkeypatch.setitem(_images.DOWNLOADS, "mnist", downloads)
    return server


def test_a_download_shows_progress_and_is_cached(served_mnist, tmp_path, capfd):
    assert_is_mnist(fs.data.load("mnist"))
    printed = capfd.readouterr()
    assert not printed.out
    assert "train-images-idx3-ubyte.gz ━" in printed.err
    assert_is_mnist(fs.data.load("mnist"))
    assert (len(served_mnist.asked), capfd.readouterr().err) == (4, "")
    (tmp_path / "cache/data/mnist/t10k-labels-idx1-ubyte.gz").write_bytes(b"spoilt")
    assert_is_mnist(fs.data.load("mnist"))
    assert served_mnist.asked[4:] == ["/t10k-labels-idx1-ubyte.gz"]


def test_a_wrong_or_absent_download_is_refused_and_not_kept(served_mnist, tmp_path):
    path = served_mnist.folder / "t10k-images-idx3-ubyte.gz"
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(fs.InputError, match="checksum"):
        fs.data.load("mnist")
    assert not list((tmp_path / "cache/data/mnist").iterdir())
    path.unlink()
    with pytest.raises(fs.InputError, match="answered 404"):
        fs.data.load("mnist")


def test_offline_the_message_says_which_files_to_put_where(tmp_path, monkeypatch, pauses):
    monkeypatch.setenv("FEDJAX_SIM_CACHE", str(tmp_path))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))  # ours, and not listening
        urls = [f"http://127.0.0.1:{deaf.getsockname()[1]}/{name}.gz" for name in MNIST]
        monkeypatch.setitem(_images.DOWNLOADS, "mnist", [Download(url, "0" * 64) for url in urls])
        with pytest.raises(fs.InputError, match="no connection") as refusal:
            fs.data.load("mnist")
    assert all(part in str(refusal.value) for part in (*urls, str(tmp_path / "data/mnist"), "data.root"))


@pytest.mark.parametrize("name", ["mnist", "pneumoniamnist"])
def test_the_published_files_have_our_checksums(name, real_data, server, monkeypatch):
    for download in _images.DOWNLOADS[name]:
        (server.folder / download.name).symlink_to(real_data(name) / download.name)
    local = [download._replace(url=f"{server.url}/{download.name}") for download in _images.DOWNLOADS[name]]
    monkeypatch.setitem(_images.DOWNLOADS, name, local)
    data = fs.data.load(name, normalise=name == "mnist")
    if name == "mnist":  # the mean and sd that every MNIST tutorial quotes
        assert (len(data.y_train), len(data.y_test)) == (60_000, 10_000)
        np.testing.assert_allclose([*data.scaling.mean, *data.scaling.sd], [0.1307, 0.3081], atol=5e-5)
    else:  # Kermany et al. (2018): 390 of the 624 test images show pneumonia
        assert (data.x_train.shape, np.bincount(data.y_test).tolist()) == ((5232, 28, 28, 1), [234, 390])


@pytest.mark.parametrize(
    ("name", "folder", "classes", "per_class"),
    [
        ("fashion_mnist", "fashion_mnist", 10, (6000, 1000)),
        ("emnist", "emnist47_subset", 47, (450, 90)),
        ("cifar100", "cifar100_subset", 100, (100, 20)),
    ],
)
def test_real_image_sets_are_balanced(real_data, name, folder, classes, per_class):
    data = fs.data.load(name, root=real_data(folder))
    assert [np.bincount(y).tolist() for y in (data.y_train, data.y_test)] == [[n] * classes for n in per_class]
    if name == "emnist":  # upright, a 1 is taller than it is wide
        one = data.x_train[data.y_train == 1].mean((0, 3))
        assert one[:, 14].sum() > 2 * one[14].sum()


def test_real_cifar10(real_data, tmp_path):
    # Unpacking all six batches takes ten seconds, so the first stands for each.
    (tmp_path / "test_batch.bin").write_bytes(
        lzma.decompress((real_data("cifar10") / "data_batch_1.bin.xz").read_bytes())
    )
    for number in range(1, 6):
        (tmp_path / f"data_batch_{number}.bin").symlink_to(tmp_path / "test_batch.bin")
    data = fs.data.load("cifar10", root=tmp_path)
    assert (data.x_train.shape, data.x_test.shape) == ((50_000, 32, 32, 3), (10_000, 32, 32, 3))
    # The whole set's channel means are widely quoted; a fifth of it has a standard error of 0.0015.
    np.testing.assert_allclose(data.x_test.mean((0, 1, 2)) / 255, [0.4914, 0.4822, 0.4465], atol=0.004)


def test_real_covtype(real_data):
    data = fs.data.load("covtype", root=real_data("covtype"))
    assert (data.x_train.shape, data.x_test.shape) == ((522_910, 54), (58_102, 54))
    # The class counts of the dataset's own description, covtype.info.
    counts = np.array([211_840, 283_301, 35_754, 2_747, 9_493, 17_367, 20_510])
    assert (np.bincount(data.y_train) + np.bincount(data.y_test)).tolist() == counts.tolist()
    assert np.abs(np.bincount(data.y_test) - counts * 58_102 / 581_012).max() < 1
    np.testing.assert_allclose(data.x_train.mean(0, np.float64), 0, atol=1e-6)
    np.testing.assert_allclose(data.x_train[:, :14].std(0, np.float64), 1, atol=1e-6)
    np.testing.assert_array_equal(data.columns["wilderness_area"] == "Neota", data.x_train[:, 11] > 0)


def test_covtype_split_by_area_does_not_show_it_to_the_model(tmp_path):
    rows = np.zeros((28, 55), int)
    rows[:, 0], rows[:, -1], rows[np.arange(28), 10 + np.arange(28) % 4] = np.arange(28), np.arange(28) % 7 + 1, 1
    text = pd.DataFrame(rows).to_csv(header=False, index=False).encode()
    save(tmp_path, {"covtype.data": text})
    data = fs.data.load("covtype", root=tmp_path, split_by=["wilderness_area"])
    assert (data.x_train.shape[1], data.class_names) == (50, (1, 2, 3, 4, 5, 6, 7))
    assert set(data.columns["wilderness_area"]) == {"Rawah", "Neota", "Comanche Peak", "Cache la Poudre"}
    for kept in (-2, -30):
        save(tmp_path, {"covtype.data": text[:kept]})
        with pytest.raises(fs.InputError, match=r"covtype\.data is truncated"):
            fs.data.load("covtype", root=tmp_path)


def test_mhealth(tmp_path):
    def log(subject):
        rows = np.column_stack([np.full((20, 23), subject + 0.5), np.arange(20) % 4])
        return pd.DataFrame(rows).to_csv(sep="\t", header=False, index=False, float_format="%g").encode()

    files = {f"mHealth_subject{subject}.log": log(subject) for subject in range(1, 11)}
    save_archive(tmp_path / "mhealth+dataset.zip", files, "MHEALTHDATASET/")
    data = fs.data.load("mhealth", root=tmp_path, split="stratified")
    assert (data.x_train.shape, len(data.y_test), data.class_names) == ((140, 23), 60, (0, 1, 2, 3))
    subject = data.columns["subject"]
    np.testing.assert_allclose(data.x_train[:, 22], (subject - subject.mean()) / subject.std(), atol=1e-6)
    data = fs.data.load("mhealth", root=tmp_path, null_class=False)
    assert data.class_names == (1, 2, 3)
    assert (len(set(data.columns["subject"])), len(set(data.test_columns["subject"]))) == (7, 3)


def test_physionet(server, monkeypatch):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 120))).add_prefix("feature_")
    frame.iloc[0, 0], frame.iloc[1, 0] = np.nan, np.inf
    frame = frame.assign(
        db_name=["PTB", "Georgia"] * 20, id=[f"A{n}" for n in range(40)], label=["AF"] * 20 + ["SB"] * 20
    )
    frame.to_csv(server.folder / "all_datasets_federated.csv", sep=";", index=False)
    download = Download(f"{server.url}/all_datasets_federated.csv", None)
    monkeypatch.setitem(_study_tables.DOWNLOADS, "physionet", [download])
    data = fs.data.load("physionet")
    assert (data.x_train.shape, data.class_names) == ((38, 120), ("AF", "SB"))
    assert (set(data.columns["db_name"]), data.report["missing_cells"]) == ({"PTB", "Georgia"}, {"feature_0": 2})


def test_cassandra_defaults(telemetry):
    data = fs.data.load("cassandra", root=telemetry)
    assert (data.x_train.shape, data.ordered) == ((3 * 35, 4 + 4), True)  # 40 rows a run, less the first five
    assert data.y_train[data.columns["file"] == "t300"].tolist() == [*range(305, 310), 309, *range(311, 340)]  # a spike
    assert data.y_test[data.test_columns["file"] == "t300"].tolist() == list(range(340, 350))
    study = fs.data.load("cassandra", root=telemetry, outlier_fill="interpolate", test_target="cleaned")
    assert study.y_train[study.columns["file"] == "t300"].tolist() == list(range(305, 340))
    assert data.raw_y_test is None and study.raw_y_test is not None
    assert data.report["dropped_rows"] == {"no latency at that time": 6, "among the first 5 of a series": 15}
    assert data.report["persistence_nmae_by_client"]["t100"] == pytest.approx(100 / 144.5)
    other = fs.data.load("cassandra", root=telemetry, operation="read", labelling="drained", collinearity=0.95)
    assert (other.y_train[0], set(other.report["dropped_columns"])) == (
        1105.25,
        {"twice", "up", "node_network_speed_bytes_0"},
    )


def test_cassandra_transfer_scales_by_the_run_trained_on(telemetry):
    alone = fs.data.load("cassandra", root=telemetry, train_on=["t100"])
    transfer = fs.data.load("cassandra", root=telemetry, train_on=["t100"], test_on=["t500"], whole_clients=False)
    np.testing.assert_array_equal(alone.x_train, transfer.x_train)
    assert (alone.target_scaling, transfer.y_test.tolist()) == (transfer.target_scaling, list(range(540, 550)))
    whole = fs.data.load("cassandra", root=telemetry, train_on=["t100"], test_on=["t500"])
    assert (len(whole.y_train), len(whole.y_test)) == (45, 45)


def test_cassandra_as_its_authors_code_prepares_it(telemetry):
    options = {
        "split": "shuffled",
        "keep_time": True,
        "drop": "*network_speed*",
        "outliers_in": "target",
        "log1p": True,
    }
    data = fs.data.load("cassandra", root=telemetry, **options)
    assert data.report["columns"]["numbers"][:4] == ["cpu", "twice", "up", "timestamp"]
    assert list(data.preprocessing["outlier_bounds"]) == ["w_95th_percentile"]
    assert data.target_scaling.mean == pytest.approx(np.log1p(data.y_train).mean())
    assert data.y_test.min() < data.y_train[data.columns["file"] == "t100"].max()
