"""What a sweep's folder already holds, and so what is left to run."""

import contextlib
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fedjax_sim import _files
from fedjax_sim._errors import InputError
from fedjax_sim.experiment._config import as_plain
from fedjax_sim.experiment._resuming import Earlier, Findings
from fedjax_sim.experiment._written import Written
from fedjax_sim.experiment.sweeps.grid import Cell, Grid, ResolvedCell
from fedjax_sim.runs.conditions import Swept, conditions_of, swept_keys
from fedjax_sim.runs.folder import locked, saved_summary, write_config, write_summary
from fedjax_sim.runs.records import FORMAT, DamageError, has_started, read_versioned


def place(folder: Path, cell: Cell) -> Path:
    return folder / "runs" / cell.id


def earlier_run(folder: Path, cell: ResolvedCell) -> Earlier:
    return Earlier(place(folder, cell), cell.config, cell.config.folder)


class Backlog:
    """Reading it changes nothing on disk; `save` does.

    Args:
        wanted: the cells that are asked for.
        others: the rest of the grid's started cells. They are not run, but may be just as stale.
        findings: by id, what setting each of these up showed.

    Attributes:
        rounds_left: by id, for the cells that are to run.
        stale: by id, what has changed for the runs that are left as they are, and count in no table.
    """

    def __init__(
        self,
        folder: Path,
        wanted: Sequence[ResolvedCell],
        others: Sequence[ResolvedCell],
        findings: Mapping[str, Findings],
        rerun_stale: bool,
    ) -> None:
        self._folder, self._wanted, self._findings = folder, wanted, findings
        self._cells = {cell.id: cell for cell in (*wanted, *others)}
        self.rounds_left: dict[str, int] = {}
        self.stale: dict[str, str] = {}
        self._from_scratch: set[str] = set()
        for cell in wanted:
            earlier = earlier_run(folder, cell)
            change = earlier.staleness(findings[cell.id])
            # A failed run has no result to keep, and the edit is most likely its fix.
            if change and not (rerun_stale or earlier.summary.get("status") == "failed"):
                self.stale[cell.id] = change
            elif change or earlier.identity is None:
                self._from_scratch.add(cell.id)
                self.rounds_left[cell.id] = cell.config.rounds
            elif not earlier.is_finished():
                self.rounds_left[cell.id] = cell.config.rounds - earlier.rounds_run
        for cell in others:
            earlier = earlier_run(folder, cell)
            if change := earlier.other_settings() or earlier.staleness(findings[cell.id]):
                self.stale[cell.id] = change

    def status(self, cell: ResolvedCell) -> str:
        return "to run" if cell.id in self.rounds_left else "stale" if cell.id in self.stale else "finished"

    def save(self, raw: Written, whole: Grid, drop_checkpoints: bool) -> None:
        """Clear the runs that start again, and list in sweep.json what each cell of `whole` should now hold."""
        folder, swept, before = self._folder, swept_keys(raw), _entries(self._folder)
        for cell in self._wanted:
            run = place(folder, cell)
            if cell.id in self._from_scratch and run.exists():
                _discard(run)
            if drop_checkpoints and self.status(cell) == "finished":
                shutil.rmtree(run / "checkpoints", ignore_errors=True)
        cells = [
            {"id": cell.id, "labels": cell.labels} | self._entry(cell, swept, before.get(cell.id, {}))
            for cell in whole.cells
            if cell.id in self._cells or has_started(place(folder, cell))
        ]
        write_config(folder, "sweep", raw)
        (folder / "results.csv").unlink(missing_ok=True)  # it may show runs that no longer count
        index = {"format": FORMAT, "axes": whole.axes, "tuned": whole.tuned, "cells": cells}
        _files.write_json(folder / "sweep.json", index)

    def _entry(self, cell: Cell, swept: Swept, before: dict[str, Any]) -> dict[str, Any]:
        if cell.id not in self._cells:
            return {"stale": "its settings are no longer valid"}
        config, findings = self._cells[cell.id].config, self._findings[cell.id]
        entry = {"rounds": config.rounds, "stale": self.stale.get(cell.id)}
        if "rows" in findings:
            return entry | {
                "conditions": conditions_of(as_plain(config), findings["checksums"], findings["rows"], swept)
            }
        if cell.id in self.rounds_left:  # a plug-in crashed, and will again in the run
            return entry
        # It cannot be set up now, perhaps for want of its data, so what was last known of it stands.
        unknown = None if before.get("conditions") else "it cannot be set up now, and so cannot be checked"
        return entry | {
            "conditions": before.get("conditions"),
            "stale": entry["stale"] or before.get("stale") or unknown,
        }


def record_failure(folder: Path, cell: ResolvedCell, cause: str) -> None:
    """For a run that could not record its own, such as one whose worker died."""
    run = place(folder, cell)
    with contextlib.suppress(InputError), locked(run):  # if another process holds the folder, it is not ours to write
        if not (summary := saved_summary(run)):
            write_config(run, "run", as_plain(cell.config))
        blank: dict[str, Any] = {"rounds": cell.config.rounds, "final": None, "best": None, "skew": {}}
        write_summary(run, blank | summary | {"status": "failed", "error": cause})


def _entries(folder: Path) -> dict[str, dict[str, Any]]:
    try:
        return {entry["id"]: entry for entry in read_versioned(folder / "sweep.json")["cells"]}
    except DamageError:
        return {}


def _discard(run: Path) -> None:
    """Renamed first, so that a crash cannot leave an old checkpoint to resume from."""
    discarded = run.with_name(f".{run.name}")
    shutil.rmtree(discarded, ignore_errors=True)
    with locked(run):
        run.rename(discarded)
    shutil.rmtree(discarded)
