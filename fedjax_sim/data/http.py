"""Bringing one address into one file, over a connection that may fail or break."""

import os
import ssl
from collections.abc import Callable, Iterator
from http import HTTPStatus
from pathlib import Path
from time import sleep
from typing import NamedTuple, TypeVar

import requests

USER_AGENT = "fedjax-sim"  # Zenodo refuses that of Requests

# Seconds to wait after each failure. A try that brings more of the file starts the list again.
_PAUSES = (0.5, 2, 5)
_LONGEST_PAUSE = 60  # seconds, whatever a server's Retry-After asks for
_SILENCE = 20  # seconds without a byte, after which a connection counts as broken
_CHUNK_BYTES = 2**16
_PASSING_STATUSES = {408, 429, 500, 502, 503, 504}

T = TypeVar("T")
Progress = Callable[[int, int | None], None]  # takes the bytes so far, and the total if it is known


class DownloadError(OSError):
    """Its message is the cause, in words that can follow a colon."""


class _Failure(NamedTuple):
    cause: str
    may_pass: bool = False
    pause_asked_for: int = 0


def download(url: str, path: Path, progress: Progress = lambda done, total: None) -> requests.Response:
    """Complete `path` from `url`, after whatever it already holds. Returns the server's last answer."""
    return retrying(lambda: _try_once(url, path, progress), bytes_held=lambda: _size(path))


def retrying(attempt: Callable[[], T], bytes_held: Callable[[], int] = lambda: 0) -> T:
    """Repeat `attempt`, which may use any HTTP library, while it fails for a cause that may pass."""
    pauses, most_held = iter(_PAUSES), bytes_held()
    while True:
        try:
            return attempt()
        except Exception as error:
            if bytes_held() > most_held:
                pauses, most_held = iter(_PAUSES), bytes_held()
            failure, pause = _diagnose(error), next(pauses, None)
            if pause is None or not failure.may_pass:
                raise DownloadError(failure.cause) from error
            sleep(max(pause, failure.pause_asked_for))


def _try_once(url: str, path: Path, progress: Progress) -> requests.Response:
    # A range counts the bytes as sent, so they must be sent uncompressed.
    headers = {"User-Agent": USER_AGENT, "Accept-Encoding": "identity"}
    start = _size(path)
    if start:
        headers["Range"] = f"bytes={start}-"
    with requests.get(url, headers=headers, stream=True, timeout=_SILENCE) as response:
        if start and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            path.unlink()
            return _try_once(url, path, progress)
        response.raise_for_status()
        resumed = response.status_code == HTTPStatus.PARTIAL_CONTENT  # a server may send the whole file instead
        length = response.headers.get("Content-Range" if resumed else "Content-Length", "").rpartition("/")[2]
        total = int(length) if length.isdecimal() else None
        with path.open("ab" if resumed else "wb") as file:
            for chunk in response.iter_content(_CHUNK_BYTES):
                file.write(chunk)
                progress(file.tell(), total)
            file.flush()
            os.fsync(file.fileno())
    if total is not None and _size(path) < total:
        raise requests.ConnectionError(f"{_size(path)} of {total} bytes arrived")
    return response


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _diagnose(error: Exception) -> _Failure:
    for link in _chain(error):
        if isinstance(link, ssl.SSLCertVerificationError):
            advice = "If your network has its own authority, name its file in REQUESTS_CA_BUNDLE and SSL_CERT_FILE"
            return _Failure(f"the server's certificate was not accepted ({link.verify_message}). {advice}")
        if isinstance(link, requests.TooManyRedirects):
            return _Failure("the server redirects without end")
        response = getattr(link, "response", None)
        if response is not None and response.status_code >= HTTPStatus.BAD_REQUEST:
            seconds = response.headers.get("Retry-After", "")
            return _Failure(
                f"the server answered {response.status_code}",
                may_pass=response.status_code in _PASSING_STATUSES,
                pause_asked_for=min(int(seconds), _LONGEST_PAUSE) if seconds.isdecimal() else 0,
            )
    if isinstance(error, OSError) and not isinstance(error, requests.RequestException | ConnectionError | TimeoutError):
        return _Failure(str(error))  # this machine's own, such as a full disk
    return _Failure(f"there is no connection, or it broke ({type(error).__name__})", may_pass=True)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """`error`, and each error that led to it."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__
