"""TFDS prepares a dataset from a server on loopback."""

import importlib.util
import logging
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fedjax_sim as fs

ROWS = np.random.default_rng(0).integers(0, 256, (20, 8192), np.uint8)


@pytest.fixture
def load(monkeypatch, tmp_path):
    """`load(server)` loads a dataset whose one source file is on that server."""
    if not all(map(importlib.util.find_spec, ("tensorflow", "tensorflow_datasets"))):
        pytest.skip("needs the tfds extra: pip install '.[tfds]'")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    import tensorflow_datasets as tfds

    with tfds.core.registered.skip_registration():

        class Served(tfds.core.GeneratorBasedBuilder):
            VERSION = tfds.core.Version("1.0.0")

            def _info(self):
                features = {"x": tfds.features.Tensor(shape=(8192,), dtype=np.uint8), "y": np.int64}
                features = tfds.features.FeaturesDict(features)
                return tfds.core.DatasetInfo(builder=self, features=features, supervised_keys=("x", "y"))

            def _split_generators(self, manager):
                return {"train": self._generate_examples(manager.download(self.address))}

            def _generate_examples(self, path):
                for n, row in enumerate(np.frombuffer(path.read_bytes(), np.uint8).reshape(ROWS.shape)):
                    yield n, {"x": row, "y": n % 2}

    monkeypatch.setattr(tfds, "builder", lambda name, data_dir, **_: Served(data_dir=data_dir))

    def load(server):
        Served.address = f"{server.url}/rows.bin"
        return fs.data.load("tfds", dataset="served", root=tmp_path / "tfds")

    return load


def test_one_of_two_callers_fetches_and_resumes(load, serve, pauses, wait_for, caplog):
    def until_the_other_waits():
        wait_for(lambda: "waiting for another process" in caplog.text)

    server = serve(ROWS.tobytes(), {"status": 429, "first": until_the_other_waits}, {"cut_after": 2**16})
    with caplog.at_level(logging.INFO, "fedjax_sim"), ThreadPoolExecutor(2) as pool:
        for data in pool.map(load, [server, server]):
            assert sorted(data.x_train.tolist() + data.x_test.tolist()) == sorted(ROWS.tolist())
    assert server.sent == ROWS.size
    assert [headers["User-Agent"] for _, headers in server.asked] == ["fedjax-sim"] * 3


def test_a_certificate_error_is_named(load, serve):
    with pytest.raises(fs.InputError, match="certificate was not accepted"):
        load(serve(ROWS.tobytes(), tls=True))
