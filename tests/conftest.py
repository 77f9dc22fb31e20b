import hashlib
import http.server
import json
import os
import ssl
import subprocess
import textwrap
import threading
import time
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, settings

import fedjax_sim as fs

settings.register_profile(
    "quick", max_examples=25, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEDJAX_SIM_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module")
def quick_compiling():
    """LLVM's optimisations take a third of the time of tests on tiny models, and gain them nothing.

    They can change the last bits, so tests of repeatability do without this, and no compiled code crosses over.
    """
    import jax

    jax.clear_caches()
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
    jax.clear_caches()


@pytest.fixture(scope="session")
def real_data():
    """`real_data("mnist")` is that dataset's folder under $FEDJAX_SIM_TEST_DATA."""

    def folder(name):
        root = os.environ.get("FEDJAX_SIM_TEST_DATA")
        if not root:
            pytest.skip("set FEDJAX_SIM_TEST_DATA to a folder of real datasets to run this test")
        return Path(root, name)

    return folder


@pytest.fixture(scope="session")
def federation():
    """Six unequal clients with label skew: 240 rows of 5 features in 3 classes that a linear model can learn."""
    rng = np.random.default_rng(0)
    y = rng.integers(0, 3, 360)
    x = 1.5 * np.eye(3, 5)[y] + 0.6 * rng.normal(size=(360, 5))
    data = fs.data.from_arrays(x[:240], y[:240], x[240:], y[240:])
    by_noisy_label = np.argsort(y[:240] + rng.normal(size=240))
    return fs.partition.from_indices(data, np.split(by_noisy_label, [3, 20, 53, 100, 160]))


@pytest.fixture(scope="session")
def flat():
    """All the leaves of a tree as one vector."""
    import jax

    return lambda tree: np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)] or [[]])


@pytest.fixture
def config():
    """A run of under a second."""
    return {
        "data": {"name": "digits"},
        "partition": {"name": "label_dirichlet", "clients": 6, "alpha": 0.5},
        "model": {"name": "linear"},
        "client": {"optimizer": {"name": "sgd", "learning_rate": 0.3}, "batch_size": 32},
        "rounds": 4,
    }


@pytest.fixture
def write_config(tmp_path):
    """Save a config, and any plug-in modules beside it, and return its path."""

    def write(content, **modules):
        for name, source in modules.items():
            (tmp_path / f"{name}.py").write_text(textwrap.dedent(source))
        path = tmp_path / "experiment.yaml"
        path.write_text(json.dumps(content))
        return path

    return write


@pytest.fixture(scope="session")
def wait_for():
    """Poll until `condition()` is true."""

    def wait(condition, seconds=180):
        deadline = time.monotonic() + seconds
        while not (found := condition()):
            assert time.monotonic() < deadline, "gave up waiting"
            time.sleep(0.005)
        return found

    return wait


@pytest.fixture
def telemetry(tmp_path):
    """Run tN has the windowed write latency N + t at second t, with a spike at t = 10. Latencies begin 2 s late."""
    rng, t = np.random.default_rng(0), np.arange(50)
    for level in (100, 300, 500):
        metrics = pd.DataFrame({"timestamp": 1_700_000_000 + np.arange(-2, 50), "cpu": level + rng.random(52)})
        metrics = metrics.assign(twice=2 * metrics.cpu, up=1, node_network_speed_bytes_0=-125_000)
        files = {"prometheus_metrics_wide.csv": metrics.to_csv(index=False)}
        for operation, offset in (("write", 0), ("read", 1000)):
            latency = level + offset + t + 900 * (t == 10)
            columns = {
                "w_95th_percentile": latency,
                "d_95th_percentile": latency + 0.25,
                "95th_percentile": latency + 0.5,
            }
            files[f"t{level}_{operation}.csv"] = pd.DataFrame({"timestamp": 1_700_000_000 + t, **columns}).to_csv(
                index=False
            )
        with zipfile.ZipFile(tmp_path / f"t{level}_X_y.zip", "w") as archive:
            for name, text in files.items():
                archive.writestr(name, text)
    return tmp_path


class _FileHandler(http.server.BaseHTTPRequestHandler):
    """Answers every path with `server.content`, after the next of `server.faults` for this method, if one is left."""

    def do_GET(self):
        if self.path.startswith("/api/"):  # the Hugging Face client's side questions
            return self.send_error(404)
        server, content = self.server, self.server.content
        server.asked.append((self.command, self.headers))
        fault = server.faults[self.command].pop(0) if server.faults[self.command] else {}
        fault.get("first", lambda: None)()
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.ranges else 0
        status = fault.get("status") or (416 if start >= len(content) else 206 if start else 200)
        body = content[start:] if status < 300 else b""
        headers = {"Content-Length": len(body), "ETag": f'"{hashlib.sha256(content).hexdigest()}"'}
        headers["X-Repo-Commit"] = "0" * 40  # the Hugging Face client asks for it
        if status == 206:
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        self.send_response(status)
        for name, value in (headers | fault.get("headers", {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            body = body[: fault.get("cut_after")]
            server.sent += len(body)
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """`serve(content, *faults)` starts a server of one file on loopback, and empties the cache.

    Each fault spoils one GET: `{"status": 503}`, `{"cut_after": 100}`, `{"headers": {...}}` or `{"first": function}`.
    With `tls`, the server signs its own certificate, which is in `server.certificate`.
    """
    monkeypatch.setenv("FEDJAX_SIM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "*")
    started = []

    def start(content, *faults, head_faults=(), ranges=True, tls=False):
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), _FileHandler)
        server.content, server.ranges, server.asked, server.sent = content, ranges, [], 0
        server.faults = {"GET": list(faults), "HEAD": list(head_faults)}
        server.url = f"http{'s' * tls}://127.0.0.1:{server.server_port}"
        if tls:
            server.certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
            make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
            subprocess.run([*make.split(), "-out", server.certificate, "-keyout", key], check=True, capture_output=True)
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(server.certificate, key)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        started.append(server)
        return server

    yield start
    for server in started:
        server.shutdown()
        server.server_close()


@pytest.fixture
def pauses(monkeypatch):
    """The seconds that downloads would have waited between their tries."""
    asked = []
    monkeypatch.setattr("fedjax_sim.data.http.sleep", asked.append)
    return asked
