"""Whether a folder holds the run that a config describes."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fedjax_sim import _files
from fedjax_sim._errors import InputError
from fedjax_sim.experiment._config import Config, resolve
from fedjax_sim.runs._folder import saved_config, saved_summary

_MAY_CHANGE = ("rounds", "engine", "plugin_folder", "data.root")
_PLACES = ("root", "path", "test_path")
_CHANGES = {
    "data": "the data has changed",
    "partition": "the partition has changed",
    "initial_weights": "the initial weights have changed",
}


def require_same_config(out: Path, config: Config) -> None:
    saved = saved_config(out, "run")
    if saved is None or not (summary := summary_to_keep(out)):
        return
    if summary.get("settings_checksum", fingerprint(saved)) != fingerprint(saved):
        raise InputError(f"{out / 'config.yaml'} has been edited since its run started; choose another --out")
    changes = list(_differences(saved, config))
    if changes and all(before is _ABSENT for _, before, _ in changes):
        # A later release may have added options. The saved run had their defaults.
        current = resolve(saved | {"plugin_folder": config["plugin_folder"]}, out)
        changes = list(_differences(current, config))
    if config["rounds"] < summary["rounds"]:
        changes.append(("rounds", summary["rounds"], config["rounds"]))
    if changes:
        key, before, after = changes[0]
        raise InputError(
            f"{out} holds a different run: {key} was {before!r:.80} and is now {after!r:.80}. Only `engine` and "
            "`data.root` may change, and `rounds` may rise; choose another --out"
        )


def changed_inputs(summary: dict[str, Any], checksums: dict[str, Any]) -> str | None:
    """What has changed since a run started, if anything, beyond its config."""
    before = summary.get("checksums") or checksums
    edited = [name for name, digest in checksums["plugins"].items() if before["plugins"].get(name) != digest]
    if edited:
        return f"the plug-in {edited[0]} has been edited"
    changed = (key for key in _CHANGES if key in checksums and before.get(key) != checksums[key])
    return _CHANGES.get(next(changed, ""))


def fingerprint(config: Config) -> str:
    """Of the settings that may not change. The summary keeps it, since config.yaml itself can be edited."""
    fixed = {key: value for key, value in config.items() if key not in _MAY_CHANGE}
    fixed["data"] = {key: value for key, value in dict(config.get("data") or {}).items() if key != "root"}
    return hashlib.sha256(json.dumps(_files.plain(fixed), sort_keys=True).encode()).hexdigest()


def portable_fingerprint(written: Config) -> str:
    """Of a config as written, so that it holds on other machines and in releases that have more options."""
    data = written.get("data")
    data = (
        {key: value for key, value in data.items() if key not in _PLACES} if isinstance(data, dict) else {"name": data}
    )
    return fingerprint(written | {"data": data, "length": written.get("rounds")})[:12]


def summary_to_keep(out: Path) -> dict[str, Any]:
    """The saved summary; empty if the run failed before its first round, and so holds nothing to protect."""
    summary = saved_summary(out)
    return {} if summary.get("status") == "failed" and not (summary["final"] or {}).get("round") else summary


def is_finished(summary: dict[str, Any], config: Config) -> bool:
    status = summary.get("status")
    return status == "diverged" or (status == "done" and summary["rounds"] == config["rounds"])


class _Absent:
    def __repr__(self) -> str:
        return "not set"


_ABSENT = _Absent()


def _differences(before: Any, after: Any, key: str = "") -> Iterator[tuple[str, Any, Any]]:
    if key in _MAY_CHANGE:
        return
    if isinstance(before, dict) and isinstance(after, dict):
        for name in before | after:
            yield from _differences(before.get(name, _ABSENT), after.get(name, _ABSENT), f"{key}.{name}".lstrip("."))
    elif before != after:
        yield key, before, after
