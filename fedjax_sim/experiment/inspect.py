"""Split, measure and plot, without training."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedjax_sim.analysis.inspection import write_inspection
from fedjax_sim.experiment import _written, overriding
from fedjax_sim.experiment._build import Builder
from fedjax_sim.experiment._config import as_plain
from fedjax_sim.experiment._resolving import resolve, resolve_clients
from fedjax_sim.experiment.sweeps.grid import OF_THE_SWEEP
from fedjax_sim.runs.folder import locked, require_ours, write_config


def inspect(source: _written.ConfigSource, out: Path, overrides: Mapping[str, Any]) -> str:
    """Write the inspection to `out`, in place of any earlier one, and return it in words."""
    raw, base = _written.read(source)
    raw = {key: value for key, value in overriding.apply(raw, overrides).items() if key not in OF_THE_SWEEP}
    config = resolve_clients(raw, base)
    require_ours(out, "inspect")
    builder = Builder()
    clients = builder.clients(config)
    privacy = builder.training(resolve(raw, base)).planned_privacy() if raw.get("privacy") else None
    with locked(out):
        write_config(out, "inspect", as_plain(config))
        return "\n".join([write_inspection(clients, out), *_in_words(privacy), f"Results: {out}"])


def _in_words(privacy: dict[str, Any] | None) -> list[str]:
    if privacy is None:
        return []
    lines = ["", privacy["statement"], *(f"  Voided: {reason}." for reason in privacy["voided_by"])]
    if not privacy["accounted"]:
        return lines
    if privacy["name"] != "central":
        lines.append("  That is for a client that gets every turn that it can.")
    lines.append("  Neighbours: {neighbours}. Sampling: {sampling}. Accountant: {accountant}.".format(**privacy))
    return [*lines, "  It does not cover:", *(f"  - {words}" for words in privacy["not_covered"])]
