"""Downloads from a server on loopback that fails in the ways real ones do."""

import hashlib
import io
import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import fedjax_sim as fs
from fedjax_sim.data import _images
from fedjax_sim.data._download import Download

IMAGES = np.random.default_rng(0).integers(0, 256, (200, 28, 28), np.uint8)
PIECE = 2**16


def archive():
    """About 470 kB in PneumoniaMNIST's layout."""
    arrays = {"images": IMAGES, "labels": np.arange(200).reshape(-1, 1) % 2}
    stream = io.BytesIO()
    np.savez(stream, **{f"{split}_{kind}": arrays[kind] for split in ("train", "val", "test") for kind in arrays})
    return stream.getvalue()


CONTENT = archive()
CHECKSUM = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def publish(serve, monkeypatch):
    def start(*faults, checksum=CHECKSUM, **options):
        server = serve(CONTENT, *faults, **options)
        download = Download(f"{server.url}/pneumoniamnist.npz", checksum)
        monkeypatch.setitem(_images.DOWNLOADS, "pneumoniamnist", [download])
        return server

    return start


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache/data/pneumoniamnist"


def assert_loads():
    np.testing.assert_array_equal(fs.data.load("pneumoniamnist").x_test[..., 0], IMAGES)


def test_a_busy_server_is_asked_again_when_it_says_and_in_our_own_name(publish, pauses):
    server = publish({"status": 503}, {"status": 429, "headers": {"Retry-After": 30}}, {"status": 502})
    assert_loads()
    assert pauses == [0.5, 30, 5]
    assert [headers["User-Agent"] for _, headers in server.asked] == ["fedjax-sim"] * 4


@pytest.mark.parametrize(("status", "tries"), [(503, 4), (404, 1), (403, 1)])
def test_tries_end_and_a_refusal_gets_only_one(status, tries, publish, pauses):
    server = publish(*[{"status": status}] * 9)
    with pytest.raises(fs.InputError, match=f"the server answered {status}"):
        assert_loads()
    assert len(server.asked) == tries


@pytest.mark.parametrize("checksum", [CHECKSUM, None])
def test_a_transfer_resumes_however_often_it_is_cut(checksum, publish, pauses, folder):
    server = publish(*[{"cut_after": PIECE}] * 6, checksum=checksum)
    assert_loads()
    assert (len(server.asked), server.sent) == (7, len(CONTENT))
    assert [path.read_bytes() for path in folder.iterdir()] == [CONTENT]


def test_a_server_without_ranges_sends_it_all_again(publish, pauses, folder):
    publish({"cut_after": PIECE}, ranges=False, checksum=None)
    assert_loads()
    assert (folder / "pneumoniamnist.npz").read_bytes() == CONTENT


def test_a_server_without_ranges_that_always_breaks_off_is_given_up(publish, pauses):
    server = publish(*[{"cut_after": PIECE}] * 9, ranges=False, checksum=None)
    with pytest.raises(fs.InputError, match="no connection, or it broke"):
        assert_loads()
    assert len(server.asked) == 4


def test_the_next_run_continues_what_a_failed_one_left(publish, pauses):
    server = publish({"cut_after": PIECE}, {"status": 404})
    with pytest.raises(fs.InputError, match="404"):
        assert_loads()
    assert_loads()
    assert server.sent == len(CONTENT)


@pytest.mark.parametrize("checksum", [CHECKSUM, None])
@pytest.mark.parametrize("size", [100, len(CONTENT), len(CONTENT) + 1])
def test_a_spoilt_part_never_becomes_the_file(size, checksum, publish, folder):
    publish(checksum=checksum)
    folder.mkdir(parents=True)
    (folder / ".pneumoniamnist.npz.part").write_bytes(bytes(size))
    assert_loads()
    assert [path.read_bytes() for path in folder.iterdir()] == [CONTENT]


@pytest.mark.parametrize("umask", [0o002, 0o077])
def test_files_follow_the_umask(umask, publish, folder):
    modes = {}

    def look():
        modes.update({path.name: path.stat().st_mode & 0o666 for path in folder.parent.rglob("*")})

    publish({"first": look})
    before = os.umask(umask)
    try:
        assert_loads()
    finally:
        os.umask(before)
    look()
    assert modes == dict.fromkeys([".pneumoniamnist.lock", "pneumoniamnist", "pneumoniamnist.npz"], 0o666 & ~umask)


def test_a_certificate_error_is_named_and_its_advice_works(publish, pauses, monkeypatch):
    server = publish(tls=True)
    with pytest.raises(fs.InputError, match=r"certificate was not accepted \(self.signed.*REQUESTS_CA_BUNDLE") as error:
        assert_loads()
    assert "no connection" not in str(error.value)
    assert not pauses
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(server.certificate))
    assert_loads()


def test_a_cache_that_cannot_be_written_is_not_blamed_on_the_network(publish, tmp_path):
    publish()
    (tmp_path / "cache").write_text("a file, where a folder should be")
    with pytest.raises(fs.InputError, match="Not a directory"):
        assert_loads()


def test_of_several_processes_only_one_fetches(publish):
    others_wait = threading.Event()
    server = publish({"first": lambda: others_wait.wait(120)})
    script = f"""
import logging, sys, fedjax_sim as fs
from fedjax_sim.data._images import DOWNLOADS, Download
logging.basicConfig(stream=sys.stdout, level=logging.INFO, format="%(message)s")
DOWNLOADS["pneumoniamnist"] = [Download("{server.url}/pneumoniamnist.npz", "{CHECKSUM}")]
sys.exit(int(fs.data.load("pneumoniamnist").x_test.sum() != {IMAGES.sum()}))
"""
    reading, writing = os.pipe()
    processes = [subprocess.Popen([sys.executable, "-c", script], stdout=writing) for _ in range(3)]
    os.close(writing)
    with os.fdopen(reading) as printed:
        early = [printed.readline() for _ in range(2)]
        others_wait.set()
        assert [process.wait() for process in processes] == [0, 0, 0]
    assert all(line.startswith("waiting for another process") for line in early)
    assert len(server.asked) == 1
