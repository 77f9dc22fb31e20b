"""Runs and records in format 1, which go on only where they still mean what they meant."""

import contextlib
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fedjax_sim.analysis._metrics import exploded_since
from fedjax_sim.experiment import _plugins
from fedjax_sim.experiment._config import Config, plugin_names, resolve
from fedjax_sim.experiment._identity import Checksums, Identity, changed_input, checksum_of_held_out, settings_of
from fedjax_sim.runs._records import DamageError, config_checksum, read_config, read_run

if TYPE_CHECKING:
    from fedjax_sim.experiment._training import Training

FINGERPRINT_LENGTH = 12


def identity_of(out: Path, summary: dict[str, Any], folder: Path) -> Identity:
    """Its settings were in config.yaml alone, and its hold-outs in partition.npz."""
    config = resolve(read_config(out, summary) | {"plugin_folder": str(folder)}, out)
    checksums = dict(summary["checksums"])
    try:
        with np.load(out / "partition.npz") as arrays:
            checksums["held_out"] = checksum_of_held_out(*map(arrays.get, ("validation", "holdout", "test_client")))
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise DamageError(out / "partition.npz", error) from None
    return Identity(settings_of(config, folder), checksums)


def examine(config: Config, training: "Training") -> dict[str, Any]:
    """Whether format 1 meant something else by this config, and what it took for the checksum of a script."""
    scripts = [name for name in plugin_names(config) if name.startswith("__main__:")]
    return {
        "other_meaning": _other_meaning(config, training),
        "plugins": {name: checksum for name in scripts if (checksum := _plugins.checksum_of_file("__main__"))},
    }


def staleness(out: Path, before: Checksums, findings: dict[str, Any]) -> str | None:
    now, then = findings["checksums"], findings.get("format_1", {})
    if change := changed_input(before, now | {"plugins": now["plugins"] | then.get("plugins", {})}):
        return change
    meaning = then.get("other_meaning")
    with contextlib.suppress(DamageError):  # resuming mends that
        run = read_run(out)
        if run.summary["status"] == "done" and exploded_since(run.history):
            meaning = "a run whose loss had exploded counted as done"
    return meaning and f"it was made by an earlier release, in which {meaning}"


def staleness_in_record(config: Config, findings: dict[str, Any]) -> str | None:
    """A record kept no checksums, so it vouches only for runs that read nothing of the user's."""
    if meaning := findings.get("format_1", {}).get("other_meaning"):
        return f"it was made by an earlier release, in which {meaning}"
    paths = config["data"].get("path"), config["partition"].get("path"), config["initial_weights"]
    if any(paths) or findings["checksums"].get("files") or findings["checksums"]["plugins"]:
        return "it was made by an earlier release, which did not record what its files and plug-ins held"
    return None


def fingerprint(written: Config) -> str:
    """What a record kept of a run: a checksum of its config as written, without the places of its data."""
    data = written.get("data")
    data = (
        {k: v for k, v in data.items() if k not in ("path", "test_path")} if isinstance(data, dict) else {"name": data}
    )
    return config_checksum(written | {"data": data, "length": written.get("rounds")})[:FINGERPRINT_LENGTH]


def _other_meaning(config: Config, training: "Training") -> str | None:
    """Changes to the data and its split need no rule here, since their checksums show them."""
    scoring = training.simulation._evaluator
    changes = {
        "early stopping kept the last model": config["early_stopping"],
        "AUPRC was of the other class": scoring.positive == 0,
        "a regression had no score without NMAE": scoring.main == "mae",
        "the test set stood for clients that differ in more than labels": (
            training.simulation._personalised and scoring.rows.for_clients is None
        ),
    }
    return next((words for words, applies in changes.items() if applies), None)
