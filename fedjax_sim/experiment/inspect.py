"""Split, measure and plot, without training."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedjax_sim.analysis.inspection import write_inspection
from fedjax_sim.experiment import _written, overriding
from fedjax_sim.experiment._build import Builder
from fedjax_sim.experiment._config import as_plain
from fedjax_sim.experiment._resolving import resolve_clients
from fedjax_sim.runs.folder import locked, require_ours, write_config


def inspect(source: _written.ConfigSource, out: Path, overrides: Mapping[str, Any]) -> str:
    """Write the inspection to `out`, in place of any earlier one, and return it in words."""
    raw, base = _written.read(source)
    raw = {
        key: value
        for key, value in overriding.apply(raw, overrides).items()
        if key not in ("sweep", "tune", "claims", "max_seeds")
    }
    config = resolve_clients(raw, base)
    require_ours(out, "inspect")
    clients = Builder().clients(config)
    with locked(out):
        write_config(out, "inspect", as_plain(config))
        return f"{write_inspection(clients, out)}\nResults: {out}"
