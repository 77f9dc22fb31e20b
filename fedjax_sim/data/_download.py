"""Fetching a built-in dataset's files into the cache."""

import contextlib
import hashlib
import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from fedjax_sim._cache import cache_folder
from fedjax_sim._errors import InputError


class Download(NamedTuple):
    """A published file. `sha256` is `None` where its makers give no checksum."""

    url: str
    sha256: str | None
    saved_as: str = ""

    @property
    def name(self) -> str:
        return self.saved_as or self.url.rpartition("/")[2]

    def is_at(self, path: Path) -> bool:
        """Whether `path` exists and passes the checksum, if there is one."""
        if self.sha256 is None or not path.exists():
            return path.exists()
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == self.sha256


def fetch(dataset: str, downloads: Sequence[Download]) -> Path:
    """The cache folder that holds `downloads`. Only a file that is absent or fails its checksum is fetched."""
    folder = cache_folder("data") / dataset
    for download in downloads:
        path = folder / download.name
        try:
            if not download.is_at(path):  # a whole cache needs no lock, and so may be read-only
                with sole_writer(folder):
                    if not download.is_at(path):  # another process may have fetched it meanwhile
                        _fetch_file(download, path)
        except OSError as error:
            files = "".join(f"\n  {each.name}  from {each.url}" for each in downloads)
            stale = "the cached copy does not have the published checksum, and " * path.exists()
            raise InputError(
                f"could not download {download.name}: {stale}{error}. Put these files in {folder}, "
                f"or in any folder that you then name as data.root:{files}"
            ) from error
    return folder


@contextlib.contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Make `folder`, and wait until no other process fills it. A process that dies gives up its turn."""
    import filelock

    folder.mkdir(parents=True, exist_ok=True)
    # Whoever may write in the folder may take its lock, as in a cache that a group shares.
    lock = filelock.FileLock(folder.with_name(f".{folder.name}.lock"), mode=folder.stat().st_mode & 0o666)
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        logging.getLogger("fedjax_sim").info("waiting for another process that is downloading %s", folder.name)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _fetch_file(download: Download, path: Path) -> None:
    """The file gets its name only when it is whole. Until then it is a hidden part, which a later run continues."""
    from fedjax_sim.data import http

    part = path.with_name(f".{path.name}.part")
    if download.sha256 is None:
        part.unlink(missing_ok=True)  # nothing could show whether what an earlier run left is sound
    inherited = part.exists()
    with _progress_bar(download.name) as progress:
        http.download(download.url, part, progress)
    if download.is_at(part):
        part.replace(path)
        return
    part.unlink()
    if not inherited:
        raise http.DownloadError("what arrived does not have the published checksum")
    _fetch_file(download, path)  # the fault may have been in the earlier run's part


@contextlib.contextmanager
def _progress_bar(name: str) -> Iterator[Callable[[int, int | None], None]]:
    """A bar on stderr, which appears with the first bytes."""
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TimeRemainingColumn(),
        console=Console(file=sys.stderr),
    )
    task = bar.add_task(name, total=None)

    def show(done: int, total: int | None) -> None:
        bar.start()
        bar.update(task, completed=done, total=total)

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()
