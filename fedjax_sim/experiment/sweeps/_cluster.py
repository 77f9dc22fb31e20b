"""Workers on a Dask cluster, which need share no file system with the caller.

A run goes out with its folder's files and comes back at its next checkpoint, again and again. So the caller always
holds the latest checkpoint, and Dask repeats only that stretch when a worker dies.
"""

import atexit
import functools
import logging
import queue
import shutil
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from fedjax_sim import _files
from fedjax_sim._errors import InputError, WriteError, import_extra
from fedjax_sim.experiment import plugin_code
from fedjax_sim.experiment._build import Builder
from fedjax_sim.experiment._config import as_plain, plugin_names
from fedjax_sim.experiment.sweeps._requests import OnRound, Reply, Request, perform
from fedjax_sim.runs.folder import RUN_FILES, locked, write_config
from fedjax_sim.runs.records import checkpoint_folders, has_started

Files = dict[str, bytes]
Changes = Mapping[str, bytes | None]
"""All the files of a run's folder, with None for each one that the receiver already has."""

_LOCK = threading.Lock()
_QUEUED = 200
_SECONDS_BETWEEN_WARNINGS = 60

_log = logging.getLogger("fedjax_sim")


class Cluster:
    def __init__(self, address: str) -> None:
        dask = import_extra("distributed", "cluster")
        try:
            self._client = dask.Client(address, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from None
        self._address, self._token, self._next_warning = address, uuid.uuid4().hex, 0.0

    @property
    def size(self) -> int:
        return max(self._threads(), 1)

    def map(self, requests: Sequence[Request], on_round: OnRound) -> Iterator[tuple[int, Reply]]:
        """Each request's position and reply, as they finish."""
        waiting = list(reversed(range(len(requests))))
        running: dict[Any, int] = {}
        finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        while waiting or running:
            few = 2 * self._threads()
            # Only a few runs' files are out at once, which bounds the memory. Requests without any are small, and their
            # number tells an adaptive cluster how far to grow.
            while waiting and len(running) < max(few, 2) + (0 if _has_files(requests[waiting[-1]]) else _QUEUED):
                i = waiting.pop()
                running[future := self._submit(requests[i])] = i
                future.add_done_callback(finished.put)
            try:
                future = finished.get(timeout=1)
            except queue.Empty:  # workers may have joined or left
                continue
            i = running.pop(future)
            try:
                reply, files = future.result()
            except Exception as error:  # it killed each worker that tried it, or one could not import us
                self._threads()  # unless the scheduler is gone, which is no fault of the run
                reply, files = {"error": f"{type(error).__name__}: {error}"}, {}
            future.release()  # or Dask would compute it again if the worker that holds it dies
            if files:
                _receive(files, requests[i])
            if reply.get("status") == "running":
                on_round(requests[i], reply["round"])
                waiting.append(i)
            else:
                yield i, reply

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def _threads(self) -> int:
        """Of all the workers. A cluster that has none may yet get some, so the sweep waits, and says so."""
        try:
            threads = sum(self._client.nthreads().values())
        except Exception as error:  # Dask has several errors for this
            raise ConnectionError(
                f"lost the Dask scheduler at {self._address} ({type(error).__name__}); repeat the command to resume"
            ) from error
        if not threads and time.monotonic() > self._next_warning:
            self._next_warning = time.monotonic() + _SECONDS_BETWEEN_WARNINGS
            _log.warning("waiting for workers: the Dask scheduler at %s has none", self._address)
        return threads

    def _submit(self, request: Request) -> Any:
        folder = request.config.folder
        modules = (name.partition(":")[0] for name in plugin_names(request.config))
        plugins = {name: source for module in modules for name, source in plugin_code.sources(module, folder).items()}
        files = dict(_contents(Path(request.out))) if request.kind == "run" else {}
        # As one opaque call, since Dask would look for tasks and keys inside the arguments.
        task = functools.partial(_on_worker, self._token, request, plugins, files)
        return self._client.submit(task, key=f"fedjax-sim-{request.kind}-{uuid.uuid4().hex}", priority=int(bool(files)))


def _has_files(request: Request) -> bool:
    return request.kind == "run" and has_started(Path(request.out))


def _receive(files: Changes, request: Request) -> None:
    folder = Path(request.out)
    with locked(folder):
        _unpack(files, folder)
        if files.get("config.yaml"):  # it has been written again, so it names the worker's scratch folder as its place
            write_config(folder, "run", as_plain(request.config))


def _on_worker(token: str, request: Request, plugins: Files, files: Files) -> tuple[Reply, Changes]:
    with _LOCK:
        builder = _builder(token)
        assert builder.plugin_folder
        for name, source in plugins.items():
            path = builder.plugin_folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            with _files.replacing(path) as scratch:
                scratch.write_bytes(source)
    with tempfile.TemporaryDirectory() as scratch_folder:
        _unpack(files, Path(scratch_folder))
        reply = perform(request._replace(out=scratch_folder), builder, lambda round: None, pause=True)
        return reply, {name: None if now == files.get(name) else now for name, now in _contents(Path(scratch_folder))}


@functools.lru_cache(maxsize=2)
def _builder(token: str) -> Builder:
    """One for each sweep, which keeps its data. Dask has already given each task a thread."""
    folder = tempfile.mkdtemp(prefix="fedjax-sim-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Builder(Path(folder), threads=1)


def _contents(folder: Path) -> Iterator[tuple[str, bytes]]:
    paths = (path for name in RUN_FILES for path in (folder / name, *(folder / name).rglob("*")))
    return ((path.relative_to(folder).as_posix(), path.read_bytes()) for path in paths if path.is_file())


def _unpack(files: Changes, folder: Path) -> None:
    """Make `folder` hold `files`, in an order that leaves it resumable at every moment."""
    if not files:
        return
    if foreign := [name for name in files if Path(name).parts[0] not in RUN_FILES or ".." in Path(name).parts]:
        raise InputError(f"a worker sent the file {foreign[0]!r}, which is no part of a run")
    sent = {name: content for name, content in files.items() if content is not None}
    try:
        with tempfile.TemporaryDirectory(dir=folder, prefix=".incoming") as scratch:
            for name, content in sent.items():
                Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
                Path(scratch, name).write_bytes(content)
            _files.sync_tree(Path(scratch))
            new = [one for one in checkpoint_folders(Path(scratch)) if not (folder / "checkpoints" / one.name).exists()]
            whole = [f"checkpoints/{one.name}" for one in new]  # each appears at once, after all that it refers to
            singly = [name for name in sent if "/".join(name.split("/")[:2]) not in whole]
            shared = [name for name in singly if name.startswith("checkpoints/")]
            others = sorted(set(singly) - {"config.yaml", *shared, "summary.json"})
            for name in ("config.yaml", *shared, *whole, *others, "summary.json"):
                if Path(scratch, name).exists():
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    Path(scratch, name).replace(folder / name)
                    for parent in Path(name).parents:
                        _files.sync(folder / parent)
        _remove_others(folder, set(files))
    except OSError as error:
        raise WriteError(folder, error) from error


def _remove_others(folder: Path, names: set[str]) -> None:
    """Remove what has gone from checkpoints/: first the old checkpoint, and then the arrays that only it used."""
    kept = {folder / path for name in names for path in (Path(name), *Path(name).parents)}
    for pattern in ("checkpoints", "checkpoints/*", "checkpoints/*/*"):
        for path in set(folder.glob(pattern)) - kept:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
