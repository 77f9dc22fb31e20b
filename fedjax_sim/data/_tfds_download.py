"""Preparing a TFDS dataset as our own are fetched: by one process at a time, over transfers that resume."""

import contextlib
import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

from fedjax_sim.data import http
from fedjax_sim.data._download import sole_writer

_CHUNK_BYTES = 2**20


def download_and_prepare(builder: Any, config: Any) -> None:
    """`builder.download_and_prepare`. TFDS has no option for its User-Agent, so its opener of addresses is replaced."""
    from tensorflow_datasets.core.download import downloader

    folder, own_opener = Path(builder.data_dir_root, builder.name), downloader._open_url

    def open_url(url: str, **options: Any) -> Any:
        address = urlsplit(url)
        if address.scheme == "ftp" or address.hostname == "drive.google.com":  # Drive has a form that TFDS fills in
            return own_opener(url, **options)
        return _downloaded(url, folder)

    with sole_writer(folder):
        if builder.is_prepared():  # by another process, while this one waited
            builder.info.read_from_directory(builder.data_dir)
            return
        with mock.patch.object(downloader, "_open_url", open_url):
            builder.download_and_prepare(download_config=config)


@contextlib.contextmanager
def _downloaded(url: str, folder: Path) -> Iterator[tuple[Any, Iterator[bytes]]]:
    """The server's answer and the file's bytes, as TFDS takes them. It checks them against its own checksums."""
    with tempfile.TemporaryDirectory(prefix=".download-", dir=folder) as scratch:
        path = Path(scratch, "file")
        response = http.download(url, path)
        with path.open("rb") as file:
            yield response, iter(functools.partial(file.read, _CHUNK_BYTES), b"")
