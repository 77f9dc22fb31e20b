"""A sweep's finished runs as three small tables, which can be committed or shared. Runs in it are not repeated."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from fedjax_sim import _files
from fedjax_sim._errors import InputError
from fedjax_sim.analysis.sweep_axes import BASELINE, setting_of
from fedjax_sim.analysis.tabulating import column_of, tabulate
from fedjax_sim.analysis.tuning import choose
from fedjax_sim.experiment import _format_1
from fedjax_sim.experiment._identity import Identity, changed_input, changed_setting, settings_of, shortened
from fedjax_sim.experiment._resuming import Findings
from fedjax_sim.experiment.sweeps._backlog import earlier_run
from fedjax_sim.experiment.sweeps.grid import Cell, Grid, ResolvedCell
from fedjax_sim.runs.records import ENDED
from fedjax_sim.runs.sweep_records import read_sweep

_DETAILS = {"history": "histories.csv", "clients": "clients.csv"}
_DIGITS = 6  # significant, in the details; results.csv keeps more, so that paired differences stay exact


class Record:
    """Reading changes nothing on disk; `add` does."""

    def __init__(self, folder: Path, grid: Grid) -> None:
        self._folder, self._grid = folder, grid
        self._keys = [column_of(key) for key in dict.fromkeys([*grid.axes, *grid.tuned])]
        results = self._read("results.csv", needs=("run", "settings"))
        for name in _DETAILS.values():
            self._read(name)
        # `settings` is the last column, so a row that was cut short has none, and its run is repeated.
        self._results = results[results["settings"].map(_is_whole).astype(bool)]
        self._recorded = dict(zip(self._results["run"], self._results["settings"], strict=True))

    def lacks(
        self, cells: Sequence[ResolvedCell], findings: Mapping[str, Findings], out: Path, rerun_stale: bool
    ) -> list[ResolvedCell]:
        """Those of `cells` that it does not hold. With `rerun_stale` that includes those that it holds out of date."""
        for cell in cells:
            if cell.id not in self._recorded:
                continue
            if change := self.other_settings(cell):
                raise InputError(
                    f"{self._folder} holds the run {cell} with other settings ({change}); choose another --record, "
                    "or delete that row of its results.csv"
                )
            if change := self._staleness(cell, findings[cell.id], out):
                if not rerun_stale:
                    raise InputError(
                        f"{self._folder} holds the run {cell}, but {change}; choose another --record, or repeat such "
                        "runs with --rerun-stale"
                    )
                del self._recorded[cell.id]
        return [cell for cell in cells if cell.id not in self._recorded]

    def other_settings(self, cell: ResolvedCell) -> str | None:
        """How a recorded run's settings differ from those of `cell`, in words."""
        saved = self._recorded[cell.id]
        if not saved.startswith("{"):
            return None if saved == _format_1.fingerprint(cell.written) else "as an earlier release wrote them"
        before = json.loads(saved)
        if before["rounds"] != cell.config.rounds:
            return f"rounds was {before['rounds']} and is now {cell.config.rounds}"
        return changed_setting(before["settings"], cell.config, cell.config.folder)

    def rows(self, cells: Sequence[Cell]) -> pd.DataFrame:
        """The results of those of `cells` that it holds."""
        held = [cell.id for cell in cells if cell.id in self._recorded]
        return self._results[self._results["run"].isin(held)].drop(columns="settings")

    def add(self, out: Path, cells: Sequence[ResolvedCell], findings: Mapping[str, Findings]) -> None:
        """Take in those of `cells` that have finished in the sweep folder `out`."""
        sweep, wanted = read_sweep(out), {cell.id: cell for cell in cells if cell.id not in self._recorded}
        table = tabulate(sweep)[0]
        new = table[table["status"].isin(ENDED) & table["run"].isin(list(wanted))]
        if new.empty:
            return
        # Nothing that is kept may depend on which rivals have run in `out`, as the shared target and the baseline do.
        runs = {cell.id: cell.run for cell in sweep.cells if cell.run}
        rivals = len({setting_of(cell.written, "algorithm") for cell in self._grid.cells}) > 1
        new = new.drop(columns=["stale", "rounds_to_shared_accuracy"]).assign(
            centralised=[rivals and setting_of(runs[run].config, "algorithm") == BASELINE for run in new["run"]],
            settings=[identity_text(wanted[run], findings[run]) for run in new["run"]],
        )
        for part, name in _DETAILS.items():  # first, so that a run in results.csv always has its details
            earlier = self._read(name)
            added = (getattr(runs[run], part).assign(run=run) for run in new["run"])
            details = _joined([earlier[earlier["run"].isin(list(self._recorded))], *added])
            _files.write_csv(self._folder / name, details[["run", *details.columns.drop("run")]], _DIGITS)
        results = self._with_winners(_joined([self._results[self._results["run"].isin(list(self._recorded))], new]))
        self._results = results[[*results.columns.drop("settings"), "settings"]]
        self._recorded |= dict(zip(new["run"], new["settings"], strict=True))
        _files.write_csv(self._folder / "results.csv", self._results, 2 * _DIGITS)

    def _staleness(self, cell: ResolvedCell, findings: Findings, out: Path) -> str | None:
        saved = self._recorded[cell.id]
        if saved.startswith("{"):
            return changed_input(json.loads(saved)["checksums"], shortened(findings["checksums"]))
        earlier = earlier_run(out, cell)
        return earlier.staleness(findings) if earlier.identity else _format_1.staleness_in_record(cell.config, findings)

    def _with_winners(self, results: pd.DataFrame) -> pd.DataFrame:
        """Tuning is decided over the whole grid, whose runs may have come from several folders."""
        if not self._grid.tuned:
            return results
        labels = [{column_of(key): label for key, label in cell.labels.items()} for cell in self._grid.cells]
        grid = pd.DataFrame(labels, columns=self._keys).assign(run=[cell.id for cell in self._grid.cells])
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


def identity_text(cell: ResolvedCell, findings: Findings) -> str:
    settings = settings_of(cell.config, cell.config.folder)
    identity = Identity(settings, shortened(findings["checksums"]))
    return json.dumps(identity._asdict() | {"rounds": cell.config.rounds}, separators=(",", ":"))


def _is_whole(saved: object) -> bool:
    return isinstance(saved, str) and (saved.endswith("}") or len(saved) == _format_1.FINGERPRINT_LENGTH)


def _joined(tables: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat([table for table in tables if len(table)], ignore_index=True)
