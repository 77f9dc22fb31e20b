"""JAX's cache of compiled code, for the command and its workers: switched on, bounded, and mended."""

import contextlib
import glob
import os
import platform
import re
import warnings
from pathlib import Path
from typing import Any

from fedjax_sim._cache import cache_folder

MOST_BYTES = 500_000_000

_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '([^'/]+)'")


def keep_compiled_code() -> None:
    # By host, because code for one processor can crash another that shares the home folder.
    folder = cache_folder("compiled") / platform.node()
    if os.environ.get("JAX_COMPILATION_CACHE_DIR", str(folder)) != str(folder):  # the user's own
        return
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:  # a read-only home folder costs only the compilation
        return
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    _drop_the_least_used(folder.parent)
    _mend_torn_entries(folder)


def _drop_the_least_used(cache: Path) -> None:
    """JAX's own bound takes a lock at every read, and lists the whole cache at every write."""
    with contextlib.suppress(OSError):  # another process may be doing the same
        entries = [(path.stat(), path) for path in cache.glob("*/*")]
        total = 0
        for stat, path in sorted(entries, key=lambda entry: -max(entry[0].st_atime, entry[0].st_mtime)):
            total += stat.st_size
            if total > MOST_BYTES:
                path.unlink(missing_ok=True)


def _mend_torn_entries(folder: Path) -> None:
    """A run killed in mid-write leaves a torn entry. JAX warns and compiles again, but writes only where none is."""
    show = warnings.showwarning

    def delete_or_show(message: Warning | str, *details: Any, **more: Any) -> None:
        if unreadable := _UNREADABLE.match(str(message)):  # which names the function, and not the very entry
            for path in folder.glob(f"{glob.escape(unreadable[1])}-*"):
                with contextlib.suppress(OSError):
                    path.unlink()
        else:
            show(message, *details, **more)

    warnings.showwarning = delete_or_show
    warnings.filterwarnings("always", _UNREADABLE.pattern)
    warnings.filterwarnings("ignore", "Error writing persistent compilation cache")
