"""A sweep's finished runs as three small tables, which can be committed or shared. Runs in it are not repeated."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from fedjax_sim import _files
from fedjax_sim._errors import InputError
from fedjax_sim.analysis._axes import BASELINE, setting_of
from fedjax_sim.analysis._results import column_of, tabulate
from fedjax_sim.analysis._tuning import choose
from fedjax_sim.experiment._resuming import portable_fingerprint
from fedjax_sim.experiment._sweeps._grid import Cell, Grid
from fedjax_sim.runs._records import read_sweep

_DETAILS = {"history": "histories.csv", "clients": "clients.csv"}
_DIGITS = 6  # significant, in the details; results.csv keeps more, so that paired differences stay exact


class Record:
    """`grid` holds the cells as written. Reading changes nothing on disk; `add` does."""

    def __init__(self, folder: Path, grid: Grid) -> None:
        self._folder, self._grid = folder, grid
        self._settings = {cell.id: portable_fingerprint(cell.config) for cell in grid.cells}
        self._keys = [column_of(key) for key in dict.fromkeys([*grid.axes, *grid.tuned])]
        self._results = self._read("results.csv", needs=("run", "settings"))
        self._recorded = dict(zip(self._results["run"], self._results["settings"], strict=True))
        for name in _DETAILS.values():
            self._read(name)

    def lacks(self, cells: Sequence[Cell]) -> list[Cell]:
        for cell in cells:
            if self._recorded.get(cell.id, self._settings[cell.id]) != self._settings[cell.id]:
                raise InputError(
                    f"{self._folder} holds the run {cell} with other settings; choose another --record, "
                    "or delete that row of its results.csv"
                )
        return [cell for cell in cells if cell.id not in self._recorded]

    def rows(self, cells: Sequence[Cell]) -> pd.DataFrame:
        """The results of those of `cells` that it holds."""
        return self._results[self._results["run"].isin([cell.id for cell in cells])].drop(columns="settings")

    def add(self, out: Path, cells: Sequence[Cell]) -> None:
        """Take in those of `cells` that have finished in the sweep folder `out`."""
        sweep, wanted = read_sweep(out), {cell.id: cell.config["rounds"] for cell in self.lacks(cells)}
        table = tabulate(sweep)[0]
        whole = [cell.run is not None and cell.run.summary["rounds"] == wanted.get(cell.id) for cell in sweep.cells]
        new = table[table["status"].isin(["done", "diverged"]) & ~table["stale"] & np.array(whole)]
        if new.empty:
            return
        # Nothing that is kept may depend on which rivals have run in `out`, as the shared target and the baseline do.
        runs = {cell.id: cell.run for cell in sweep.cells if cell.run}
        rivals = len({setting_of(cell.config, "algorithm") for cell in self._grid.cells}) > 1
        new = new.drop(columns=["stale", "rounds_to_shared_accuracy"]).assign(
            centralised=[rivals and setting_of(runs[run].config, "algorithm") == BASELINE for run in new["run"]],
            settings=new["run"].map(self._settings),
        )
        for part, name in _DETAILS.items():  # first, so that a run in results.csv always has its details
            earlier = self._read(name)
            added = (getattr(runs[run], part).assign(run=run) for run in new["run"])
            details = _joined([earlier[earlier["run"].isin(list(self._recorded))], *added])
            _files.write_csv(self._folder / name, details[["run", *details.columns.drop("run")]], _DIGITS)
        self._results = self._with_winners(_joined([self._results, new]))
        self._recorded |= dict(zip(new["run"], new["settings"], strict=True))
        _files.write_csv(self._folder / "results.csv", self._results, 2 * _DIGITS)

    def _with_winners(self, results: pd.DataFrame) -> pd.DataFrame:
        """Tuning is decided over the whole grid, whose runs may have come from several folders."""
        if not self._grid.tuned:
            return results
        labels = [{column_of(key): label for key, label in cell.labels.items()} for cell in self._grid.cells]
        grid = pd.DataFrame(labels, columns=self._keys).assign(run=list(self._settings))
        grid = grid.merge(results.drop(columns=self._keys), "left", "run").fillna({"status": "pending"})
        axes = [column_of(axis) for axis in self._grid.axes if axis != "seed"]
        choices = choose(grid, axes, [*map(column_of, self._grid.tuned)])
        winners = grid["run"].iloc[[run for choice in choices for run in choice.runs]]
        return results.assign(chosen=results["run"].isin(winners))

    def _read(self, name: str, needs: tuple[str, ...] = ("run",)) -> pd.DataFrame:
        path = self._folder / name
        if not path.is_file():
            return pd.DataFrame(columns=list(needs))
        try:
            table = _files.read_csv(path, text=("run", "settings", "name"))
        except ValueError as error:
            raise InputError(f"{path} is damaged ({error})") from None
        if missing := [column for column in needs if column not in table]:
            raise InputError(f"{path} is not part of a record: it has no column {missing[0]}. Choose another --record")
        return table


def _joined(tables: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat([table for table in tables if len(table)], ignore_index=True)
