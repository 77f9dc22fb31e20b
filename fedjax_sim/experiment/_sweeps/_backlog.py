"""What a sweep's folder already holds, and so what is left to run."""

import contextlib
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedjax_sim import _files
from fedjax_sim._errors import InputError
from fedjax_sim.experiment._config import Config
from fedjax_sim.experiment._resuming import changed_inputs, is_finished
from fedjax_sim.experiment._sweeps._grid import Cell, Grid
from fedjax_sim.runs._folder import locked, saved_summary, write_config, write_summary
from fedjax_sim.runs._records import FORMAT, has_started


def place(folder: Path, cell: Cell) -> Path:
    return folder / "runs" / cell.id


class Backlog:
    """Reading it changes nothing on disk; `save` does.

    Attributes:
        rounds_left: by id, for the cells that are to run.
        stale: by id, what has changed for the cells that are left as they are.
    """

    def __init__(self, folder: Path, grid: Grid, checksums: Mapping[str, Any], rerun_stale: bool) -> None:
        self._folder, self._grid = folder, grid
        self.rounds_left: dict[str, int] = {}
        self.stale: dict[str, str] = {}
        self._from_scratch: set[str] = set()
        for cell in grid.cells:
            summary = saved_summary(place(folder, cell))
            change = changed_inputs(summary, checksums[cell.id])
            # A failed run has no result to keep, and the edit is most likely its fix.
            if change and (rerun_stale or summary["status"] == "failed"):
                self._from_scratch.add(cell.id)
                self.rounds_left[cell.id] = cell.config["rounds"]
            elif change:
                self.stale[cell.id] = change
            elif not is_finished(summary, cell.config):
                self.rounds_left[cell.id] = cell.config["rounds"] - (summary.get("final") or {"round": 0})["round"]

    def status(self, cell: Cell) -> str:
        return "to run" if cell.id in self.rounds_left else "stale" if cell.id in self.stale else "finished"

    def save(self, raw: Config, whole: Grid, drop_checkpoints: bool) -> None:
        """List its cells and the started ones of `whole`, mark the stale runs, and clear those that start again."""
        folder, grid = self._folder, self._grid
        write_config(folder, "sweep", raw)
        own = {cell.id for cell in grid.cells}
        listed = [cell for cell in whole.cells if cell.id in own or has_started(place(folder, cell))]
        cells = [{"id": cell.id, "labels": cell.labels} for cell in listed]
        index = {"format": FORMAT, "axes": grid.axes, "tuned": grid.tuned, "cells": cells}
        _files.write_json(folder / "sweep.json", index)
        for cell in grid.cells:
            run = place(folder, cell)
            if cell.id in self._from_scratch:
                _discard(run)
            elif (summary := saved_summary(run)) and summary.get("stale") != self.stale.get(cell.id):
                write_summary(run, summary | {"stale": self.stale.get(cell.id)})
            if drop_checkpoints and self.status(cell) == "finished":
                shutil.rmtree(run / "checkpoints", ignore_errors=True)


def record_failure(folder: Path, cell: Cell, cause: str) -> None:
    """For a run that could not record its own, such as one whose worker died."""
    run = place(folder, cell)
    with contextlib.suppress(InputError), locked(run):  # if another process holds the folder, it is not ours to write
        write_config(run, "run", cell.config)
        blank: dict[str, Any] = {"rounds": cell.config["rounds"], "final": None, "best": None, "skew": {}}
        write_summary(run, blank | saved_summary(run) | {"status": "failed", "error": cause})


def _discard(run: Path) -> None:
    """Renamed first, so that a crash cannot leave an old checkpoint to resume from."""
    discarded = run.with_name(f".{run.name}")
    shutil.rmtree(discarded, ignore_errors=True)
    with locked(run):
        run.rename(discarded)
    shutil.rmtree(discarded)
