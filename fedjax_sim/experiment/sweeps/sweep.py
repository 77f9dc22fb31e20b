"""A sweep from start to finish: check every cell, run what is missing, and keep results.csv current."""

import contextlib
import json
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from fedjax_sim import _files
from fedjax_sim._errors import InputError
from fedjax_sim._options import Count, check_value
from fedjax_sim.analysis import results
from fedjax_sim.experiment import _written, overriding
from fedjax_sim.experiment._config import as_plain
from fedjax_sim.experiment._identity import code_checksums
from fedjax_sim.experiment._interrupts import interruptible
from fedjax_sim.experiment._resuming import Findings
from fedjax_sim.experiment.progress import display
from fedjax_sim.experiment.sweeps._backlog import Backlog, earlier_run, place, record_failure
from fedjax_sim.experiment.sweeps._cluster import Cluster
from fedjax_sim.experiment.sweeps._estimate import estimate
from fedjax_sim.experiment.sweeps._processes import Processes, available_cores
from fedjax_sim.experiment.sweeps._record import Record
from fedjax_sim.experiment.sweeps._requests import Reply, Request
from fedjax_sim.experiment.sweeps.grid import Cell, Grid, ResolvedCell, outline, resolved, selected
from fedjax_sim.runs.folder import locked, require_ours
from fedjax_sim.runs.records import has_started

Workers = Processes | Cluster
AnyCell = TypeVar("AnyCell", bound=Cell)

_QUICK_TO_READ = 200  # runs, in about two seconds

_log = logging.getLogger("fedjax_sim")


def sweep(
    config: _written.ConfigSource,
    out: str | os.PathLike[str],
    overrides: Mapping[str, Any] | None = None,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    only: Mapping[str, Any] | None = None,
    record: str | os.PathLike[str] | None = None,
    dry_run: bool = False,
    rerun_stale: bool = False,
    drop_checkpoints: bool = False,
    progress: bool | None = None,
) -> pd.DataFrame:
    """What `fedjax-sim sweep` does: run the cells of a grid that `out` lacks, and return a row per run.

    Args:
        config: a YAML file with a `sweep` section, or a mapping of the same shape.
        out: the sweep folder.
        overrides: values by dotted key, such as `{"rounds": 5, "sweep.seed": [0]}`.
        workers: processes on this machine; one per core by default, and never more.
        scheduler: the address of a Dask scheduler, whose workers then run the cells.
        only: run just the cells with these labels, such as `{"seed": 0, "algorithm": ["fedavg", "moon"]}`.
        record: a folder of three small tables, to which finished runs are added. Those in it are not run again.
        dry_run: only check the cells, and return them with the `seconds` that each would take one worker.
        rerun_stale: start again the runs, recorded ones too, whose plug-in or data has changed since.
        drop_checkpoints: delete each run's checkpoint, and so its model, when it finishes.
        progress: show progress on stderr; by default only on a terminal or in a notebook.
    """
    (written, base), changes = _written.read(config), _written.plain(overrides or {})
    raw = overriding.apply(written, changes)
    folder, whole = Path(out).absolute(), outline(raw)
    _require_effect(changes, whole)
    chosen = selected(whole, _written.plain(only or {}))
    require_ours(folder, "sweep")
    if record is not None and Path(record).resolve() == folder.resolve():
        raise InputError("the record needs a folder of its own, apart from --out")
    with interruptible(), contextlib.ExitStack() as stack:
        for held in [] if dry_run else [folder] if record is None else [folder, Path(record)]:
            stack.enter_context(locked(held))
        kept = None if record is None else Record(Path(record), whole)
        to_run: list[ResolvedCell] = []

        def tabulate() -> pd.DataFrame:
            table = results(folder)
            _files.write_csv(folder / "results.csv", table)
            if kept:
                kept.add(folder, wanted, findings)
            return table

        try:
            with _start(workers, scheduler, len(chosen)) as pool:
                asked = resolved(whole._replace(cells=chosen), base)  # while the workers start
                others = _other_started_cells(whole, asked, folder, base)
                findings = _check(asked, others, folder, pool, progress)
                wanted = kept.lacks(asked, findings, folder, rerun_stale) if kept else asked
                if kept and not wanted and not dry_run:
                    return kept.rows(asked).assign(stale=False).reset_index(drop=True)
                others += _started(_without(asked, wanted), folder)
                backlog = Backlog(folder, wanted, others, findings, rerun_stale)
                if backlog.stale:
                    message = "%d runs are stale (%s) and count in no table; --rerun-stale repeats them"
                    _log.warning(message, len(backlog.stale), next(iter(backlog.stale.values())))
                cells = _by_data([cell for cell in wanted if cell.id in backlog.rounds_left])
                if dry_run:
                    return _plan(asked, cells, backlog, pool, progress)
                backlog.save(raw, whole, drop_checkpoints)
                to_run = cells
                _run(cells, backlog.rounds_left, findings, folder, pool, not drop_checkpoints, progress, tabulate)
        except KeyboardInterrupt:
            if to_run and len(findings) <= _QUICK_TO_READ:  # a larger table is left to the next command
                tabulate()
            raise
        return _rows_of(asked, tabulate(), kept)


def _other_started_cells(whole: Grid, asked: list[ResolvedCell], folder: Path, base: Path) -> list[ResolvedCell]:
    """Those that `only` leaves out, but that stay in the folder's table. One whose config is refused does not."""
    found = []
    for cell in _started(_without(whole.cells, asked), folder):
        with contextlib.suppress(InputError):
            found += resolved(whole._replace(cells=[cell]), base)
    return found


def _without(cells: list[AnyCell], some: Sequence[Cell]) -> list[AnyCell]:
    ids = {cell.id for cell in some}
    return [cell for cell in cells if cell.id not in ids]


def _started(cells: list[AnyCell], folder: Path) -> list[AnyCell]:
    return [cell for cell in cells if has_started(place(folder, cell))]


def _rows_of(cells: list[ResolvedCell], table: pd.DataFrame, kept: Record | None) -> pd.DataFrame:
    """A row for each cell, from the sweep's folder or else from the record."""
    here = set(table["run"])
    if kept and (elsewhere := [cell for cell in cells if cell.id not in here]):
        table = pd.concat([table, kept.rows(elsewhere).assign(stale=False)])
    return table.set_index("run").loc[[cell.id for cell in cells]].reset_index()


def _require_effect(overrides: Mapping[str, Any], grid: Grid) -> None:
    """An axis outranks an override, which must not go unnoticed."""
    for key, value in overrides.items():
        if key.split(".")[0] in ("sweep", "tune"):
            continue
        lost = sum(not overriding.holds(cell.written, key, value) for cell in grid.cells)
        if lost == len(grid.cells):
            raise InputError(f"setting {key} would do nothing, as the axes replace it; set sweep.AXIS=[...] instead")
        if lost:
            _log.warning("an axis replaces %s in %d of the %d runs", key, lost, len(grid.cells))


def _start(workers: int | None, scheduler: str | None, cells: int) -> Workers:
    cores, workers = len(available_cores()), check_value(Count | None, workers, "workers")
    if workers and scheduler:
        raise InputError("give workers or a scheduler, not both: a cluster has its own workers")
    if workers and workers > cores:
        _log.warning("%d workers would share %d cores; using one a core", workers, cores)
    return Cluster(scheduler) if scheduler else Processes(min(workers or cores, max(cells, 1)))


def _by_data(cells: Sequence[ResolvedCell]) -> list[ResolvedCell]:
    """Those on one dataset together, as a worker keeps only the last that it read."""
    groups: dict[str, list[ResolvedCell]] = {}
    for cell in cells:
        groups.setdefault(json.dumps(as_plain(cell.config.data)), []).append(cell)
    return [cell for group in groups.values() for cell in group]


def _perform(pool: Workers, requests: list[Request], verb: str, progress: bool | None) -> Iterator[tuple[int, Reply]]:
    with display(len(requests), None if progress else progress, transient=True) as show:
        for done, finished in enumerate(pool.map(requests, lambda request, round: None), 1):
            show(done, f"{verb} {done}/{len(requests)}")
            yield finished


def _check(
    asked: list[ResolvedCell], others: list[ResolvedCell], folder: Path, pool: Workers, progress: bool | None
) -> dict[str, Findings]:
    """Set up every cell without training it, and return what that shows, by id."""
    for cell in asked:
        earlier_run(folder, cell).require_same_settings()
    cells, optional, findings = _by_data([*asked, *others]), {cell.id for cell in others}, {}
    for i, reply in _perform(pool, [Request("check", cell.config) for cell in cells], "checking", progress):
        if "refused" in reply and cells[i].id not in optional:
            raise InputError(f"{reply['refused']} (in the cell {cells[i]})")
        # A plug-in that crashes here will do so again in its run, which records the cause.
        config = cells[i].config
        findings[cells[i].id] = reply | {"checksums": reply.get("checksums") or code_checksums(config, config.folder)}
    return findings


def _plan(
    asked: list[ResolvedCell], to_run: list[ResolvedCell], backlog: Backlog, pool: Workers, progress: bool | None
) -> pd.DataFrame:
    def perform(requests: list[Request]) -> list[Reply]:
        replies = dict(_perform(pool, requests, "timing", progress))
        return [replies[i] for i in range(len(requests))]

    estimates = estimate([cell.config for cell in to_run], [backlog.rounds_left[cell.id] for cell in to_run], perform)
    seconds = dict(zip((cell.id for cell in to_run), estimates, strict=True))
    table = pd.DataFrame([cell.labels for cell in asked])
    table.insert(0, "run", [cell.id for cell in asked])
    table["status"] = [backlog.status(cell) for cell in asked]
    table["seconds"] = [seconds.get(cell.id, 0.0) for cell in asked]
    table.attrs["workers"] = pool.size
    return table


def _run(
    cells: list[ResolvedCell],
    left: dict[str, int],
    findings: dict[str, Findings],
    folder: Path,
    pool: Workers,
    keep: bool,
    progress: bool | None,
    tabulate: Callable[[], object],
) -> None:
    requests = [
        Request("run", cell.config, str(place(folder, cell)), keep, findings[cell.id]["checksums"]) for cell in cells
    ]
    total, remaining, finished, lock = sum(left.values()), dict(left), 0, threading.Lock()
    done, next_table = 0, time.monotonic() + 5
    with display(total, progress if requests else False) as show:

        def on_round(request: Request, round: int) -> None:
            nonlocal done
            name = Path(request.out).name
            with lock:
                now = min(request.config.rounds - round, left[name])
                done, remaining[name] = done + remaining[name] - now, now
                show(done, f"{finished}/{len(requests)} runs")

        show(0, f"0/{len(requests)} runs")
        for i, reply in pool.map(requests, on_round):
            finished += 1
            if cause := reply.get("error") or reply.get("refused"):
                _log.warning("failed: %s: %s", cells[i], cause)
                record_failure(folder, cells[i], cause)
            on_round(requests[i], requests[i].config.rounds)
            if (started := time.monotonic()) > next_table:
                tabulate()
                next_table = started + max(10, 100 * (time.monotonic() - started))
