import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import fedjax_sim as fs
from fedjax_sim.data import limits


def save(path, mode="L", colour=0, size=(6, 4), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new(mode, size, colour).save(path, **options)


@pytest.fixture
def pets(tmp_path):
    for number in range(5):
        save(tmp_path / f"cat/{number}.png", colour=10)
        save(tmp_path / f"dog/{number}.png", colour=200)
    return tmp_path


def test_small_grey_pictures_of_one_size_stay_as_they_are(pets):
    data = fs.data.load("image_folder", path=pets)
    assert (data.x_train.shape, data.x_train.dtype, data.class_names) == ((8, 4, 6, 1), np.uint8, ("cat", "dog"))
    assert (data.x_test[:, 0, 0, 0].tolist(), data.y_test.tolist()) == ([10, 200], [0, 1])


def test_mixed_sizes_and_modes_and_stray_files(tmp_path):
    save(tmp_path / "train/a/1.png", "RGB", (255, 0, 0), (90, 20))
    save(tmp_path / "train/a/2.png", "RGBA", (0, 0, 0, 0))
    save(tmp_path / "train/a/3.png", "I;16", 257 * 100)
    save(tmp_path / "train/b/4.TIF", "CMYK", (255, 0, 0, 0))
    save(tmp_path / "train/b/deeper/5.gif", "P", (0, 255, 0))
    save(tmp_path / "val/b/6.bmp", "1", 1)
    save(tmp_path / "test/b/7.JPG", "L", 128, (300, 300))
    save(tmp_path / "cover.png")
    for stray in ("train/a/Thumbs.db", "train/a/._1.png", "README.txt"):
        (tmp_path / stray).write_text("stray")
    data = fs.data.load("image_folder", path=tmp_path, size=[5, 7])
    colours = [[255, 0, 0], [255, 255, 255], [100, 100, 100], [0, 255, 255], [0, 255, 0], [255, 255, 255]]
    assert (data.x_train.shape, data.x_train[:, 2, 2].tolist()) == ((6, 5, 7, 3), colours)
    assert (np.unique(data.x_test).tolist(), data.y_test.tolist()) == ([128], [1])
    assert data.report["skipped_files"] == {"not a picture": 3, "not in a class folder": 1}
    assert fs.data.load("image_folder", path=tmp_path, channels=1).x_train.shape == (6, 64, 64, 1)


def test_a_photograph_is_turned_as_its_camera_says(pets):
    exif = Image.Exif()
    exif[0x0112] = 3  # the orientation tag: upside down
    pixels = np.arange(24, dtype=np.uint8).reshape(4, 6)
    (pets / "test/cat").mkdir(parents=True)
    Image.fromarray(pixels).save(pets / "test/cat/0.png", exif=exif)
    np.testing.assert_array_equal(fs.data.load("image_folder", path=pets).x_test[0, :, :, 0], pixels[::-1, ::-1])


def test_a_folder_per_site(tmp_path):
    for site, shade in (("north", 1), ("south", 2)):
        for name in ("train/cat/0", "train/dog/0", "test/cat/0"):
            save(tmp_path / site / f"{name}.png", colour=shade)
    data = fs.data.load("image_folder", path=tmp_path, by_folder=True)
    assert data.columns["folder"].tolist() == ["north", "north", "south", "south"]
    assert (data.x_train[:, 0, 0, 0].tolist(), data.test_columns["folder"].tolist()) == (
        [1, 1, 2, 2],
        ["north", "south"],
    )


@pytest.mark.parametrize("kept", [0, 45])
def test_a_damaged_picture_is_named_or_skipped(pets, kept):
    (pets / "cat/9.png").write_bytes((pets / "cat/0.png").read_bytes()[:kept])
    with pytest.raises(fs.InputError, match=r"9\.png.*data\.skip_damaged"):
        fs.data.load("image_folder", path=pets)
    data = fs.data.load("image_folder", path=pets, skip_damaged=True)
    assert (len(data.y_train), data.report["skipped_files"]) == (8, {"damaged": 1})


def test_refusals(pets, monkeypatch):
    def refused(message, **options):
        with pytest.raises(fs.InputError, match=message):
            fs.data.load("image_folder", **{"path": pets, **options})

    refused("no pictures", path=pets / "cat")
    refused("not a folder", path=pets / "bird")
    refused(r"too large.*data\.size", size=100_000)
    save(pets / "test/Cats/0.png")
    refused("class 'Cats'")
    monkeypatch.setattr(limits, "IMAGE_PIXELS", 20)
    refused("too large: 24 pixels")


def test_sites_taken_for_classes_are_pointed_out(tmp_path):
    for name in ("a/cat", "a/dog", "b/cat", "b/dog"):
        save(tmp_path / name / "1.png")
    assert "set data.by_folder to true" in fs.data.load("image_folder", path=tmp_path).report["notes"][0]
    assert fs.data.load("image_folder", path=tmp_path, by_folder=True).report["notes"] == []


@pytest.mark.parametrize(
    ("dtype", "suffix", "black", "white"),
    [
        ("<u2", "png", 0, 1023),
        ("<u2", "png", 0, 4095),
        (">u2", "tif", 0, 4095),
        ("<u2", "pgm", 0, 65_535),
        ("int32", "tif", -1024, 3071),
        ("float32", "tif", 0, 1),
        ("float32", "tif", 0, 255),
    ],
)
def test_scans_keep_their_grey_levels_and_their_brightness(tmp_path, dtype, suffix, black, white):
    ramp = np.arange(256).reshape(16, 16)
    for name, levels in (("train/a", ramp), ("train/b", ramp // 4), ("test/b", ramp // 2)):
        (tmp_path / name).mkdir(parents=True)
        Image.fromarray((black + levels / 255 * (white - black)).astype(dtype)).save(tmp_path / name / f"0.{suffix}")
    for channels in (1, 3):
        data = fs.data.load("image_folder", path=tmp_path, channels=channels)
        np.testing.assert_array_equal([*data.x_train[..., -1], data.x_test[0, ..., 0]], [ramp, ramp // 4, ramp // 2])


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "PA", "RGB", "RGBA", "RGBX", "CMYK", "LAB"])
@pytest.mark.parametrize("channels", [1, 3])
def test_every_mode_keeps_black_and_white(tmp_path, mode, channels):
    picture = Image.fromarray(np.array([[0, 255]] * 2, np.uint8)).convert("RGB")
    for name in ("train/a", "train/b", "test/b"):
        (tmp_path / name).mkdir(parents=True)
        (picture.convert("P") if mode == "PA" else picture).convert(mode).save(tmp_path / name / "0.tif")
    x = fs.data.load("image_folder", path=tmp_path, channels=channels).x_test
    np.testing.assert_allclose(x[0, 0], [[0] * channels, [255] * channels], atol=2)


def test_twelve_bits_in_a_colour_file_of_sixteen_are_refused(pets):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    header, pixel = b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0), b"\0" + struct.pack(">3H", 4095, 0, 0)
    parts = map(chunk, [header, b"IDAT" + zlib.compress(pixel), b"IEND"])
    (pets / "cat/9.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(parts))
    with pytest.raises(fs.InputError, match=r"9\.png has 16 bits a colour"):
        fs.data.load("image_folder", path=pets)


@pytest.mark.parametrize("name", ["{label}/patient{patient}/{shot}.png", "{label}/{patient}_copy{shot}.png"])
def test_a_patients_folder_and_copies_of_a_file_stay_on_one_side(tmp_path, name):
    for patient, shot in np.ndindex(20, 3):
        path = tmp_path / name.format(label=patient % 2, patient=patient, shot=shot)
        save(path, colour=10 * patient + shot * ("copy" not in name))
    clients = fs.partition.hold_out(fs.partition.iid(fs.data.load("image_folder", path=tmp_path), 2), validation=0.25)
    data = clients.data
    each = [
        set(x[:, 0, 0, 0] // 10) for x in (data.x_train[clients.rows], data.x_train[clients.validation], data.x_test)
    ]
    assert list(map(len, each)) == [12, 4, 4] and len(set.union(*each)) == 20
