"""Pretrained weights from a hub on loopback."""

import socket

import jax
import numpy as np
import pytest

import fedjax_sim as fs

IMAGES = np.random.default_rng(0).random((2, 8, 8, 3), np.float32)


@pytest.fixture
def use_hub(monkeypatch, tmp_path):
    """Point the client at this address, with an empty cache. It reads its environment only on import."""
    constants, client = (pytest.importorskip(f"huggingface_hub.{name}") for name in ("constants", "file_download"))

    def use(url):
        monkeypatch.setattr(constants, "ENDPOINT", url)
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        for module in (constants, client):  # an older client keeps a copy
            monkeypatch.setattr(module, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
        assert client.hf_hub_url("a/b", "c").startswith(url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 100)
        monkeypatch.setenv("no_proxy", "*")

    return use


def initialise():
    return jax.eval_shape(fs.models.Transfer(size=32).init, jax.random.key(0), IMAGES)


def test_weights_arrive_from_a_failing_hub_and_are_then_cached(serve, use_hub, pauses, small_weights, tmp_path):
    content = small_weights().read_bytes()
    server = serve(content, {"cut_after": 1000}, head_faults=[{"status": 503}])
    use_hub(server.url)
    initialise()
    assert [path.read_bytes() for path in (tmp_path / "hub").rglob("model.safetensors")] == [content]
    assert server.sent == len(content)
    assert all("fedjax-sim" in headers["User-Agent"] for _, headers in server.asked)
    server.asked.clear()
    initialise()
    assert not server.asked


def test_a_certificate_error_is_named(serve, use_hub, pauses):
    use_hub(serve(b"weights", tls=True).url)
    with pytest.raises(fs.InputError, match="certificate was not accepted"):
        initialise()
    assert not pauses


def test_offline_the_message_says_which_file_to_fetch(use_hub, pauses):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))  # ours, and not listening
        use_hub(f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(fs.InputError, match=r"no connection.*in1k/resolve/main/model\.safetensors and set model"):
            initialise()
    assert len(pauses) == 3
