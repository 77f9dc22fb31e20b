"""One run in a folder: start it or resume it, and keep the folder whole whatever happens."""

import contextlib
import dataclasses
import math
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fedjax_sim import _files
from fedjax_sim._errors import InputError, WriteError
from fedjax_sim.engine import _variables
from fedjax_sim.experiment._build import Builder
from fedjax_sim.experiment._config import Config
from fedjax_sim.experiment._environment import versions
from fedjax_sim.experiment._interrupts import interruptible
from fedjax_sim.experiment._resuming import (
    changed_inputs,
    fingerprint,
    is_finished,
    require_same_config,
    summary_to_keep,
)
from fedjax_sim.experiment._training import Progress, Training, fairness_of
from fedjax_sim.kernels._backend import name_of
from fedjax_sim.partition._file import save_partition
from fedjax_sim.partition._table import client_table
from fedjax_sim.runs import _checkpoints
from fedjax_sim.runs._folder import RUN_FILES, locked, saved_summary, write_config, write_summary
from fedjax_sim.runs._inputs import describe_inputs

Summary = dict[str, Any]


def execute(
    config: Config,
    out: Path,
    builder: Builder,
    on_round: Callable[[Progress], None] = lambda progress: None,
    *,
    plot: bool = True,
    keep_checkpoints: bool = True,
    pause: bool = False,
) -> Summary:
    """Bring the run in `out` to its end, or with `pause` to its next checkpoint, and return its summary."""
    require_same_config(out, config)  # before the lock, which would leave a file in a folder that is not ours
    with locked(out):
        require_same_config(out, config)
        training, checksums, saved = builder.training(config), builder.checksums(config), summary_to_keep(out)
        if change := changed_inputs(saved, checksums):
            raise InputError(f"{change} since the run in {out} started; choose another --out, or delete that folder")
        if is_finished(saved, config):
            return saved
        writer = _Writer(out, config, training, checksums, plot, keep_checkpoints)
        _train(training, writer, on_round, pause)
        return saved_summary(out)


def cause_of(error: BaseException) -> str:
    return str(error) if isinstance(error, InputError | WriteError) else f"{type(error).__name__}: {error}"


def _train(training: Training, writer: "_Writer", on_round: Callable[[Progress], None], pause: bool) -> None:
    progress = writer.restore()
    with interruptible() as interrupts:
        try:
            with interrupts.held():
                writer.start(progress)
            first = progress.state.round if progress else 0
            for progress in training.run(progress):  # noqa: B020 (the last one is saved if anything goes wrong)
                interrupts.check()
                on_round(progress)
                if progress.diverged_round or progress.state.round in (first, training.rounds):
                    continue
                with interrupts.held():
                    if writer.save_if_due(progress) and pause:
                        return
            assert progress
            writer.finish(progress, interrupts.held)
        except BaseException as error:
            stopped = isinstance(error, KeyboardInterrupt)
            with interrupts.held():
                writer.abandon(progress, "interrupted" if stopped else "failed", None if stopped else cause_of(error))
            raise


@dataclasses.dataclass
class _Writer:
    out: Path
    config: Config
    training: Training
    checksums: dict[str, Any]
    plot: bool
    keep_checkpoints: bool

    def __post_init__(self) -> None:
        self._every = self.config["engine"]["checkpoint_seconds"]
        self._next_save = self._next_history = math.inf

    def restore(self) -> Progress | None:
        if (checkpoint := _checkpoints.restore(self.out)) is None:
            return None
        simulation, notes = self.training.simulation, checkpoint.notes
        state = checkpoint.state(simulation.init(), simulation._fresh)
        return Progress(state, tuple(notes["rows"]), tuple(notes["client_logs"]))

    def start(self, progress: Progress | None) -> None:
        for leftover in self.out.glob(".[0-9]*.*"):  # of a process that was killed in mid-write
            if leftover.name.split(".", 2)[2] in RUN_FILES:
                leftover.unlink()
        write_config(self.out, "run", self.config)
        self._summarise(progress, "running")
        clients = self.training.clients
        save_partition(clients, self.out / "partition.npz")
        _files.write_csv(self.out / "clients.csv", client_table(clients))
        _files.write_json(self.out / "inputs.json", describe_inputs(clients.data))
        self._next_save, self._next_history = time.monotonic() + self._every, time.monotonic() + 1

    def save_if_due(self, progress: Progress) -> bool:
        """Save by elapsed time, and never so often that saving takes over a fiftieth of it."""
        started = time.monotonic()
        due = started >= self._next_save
        if due:
            self._checkpoint(progress)
        if due or started >= self._next_history:
            self._summarise(progress, "running")
            now = time.monotonic()
            if due:
                self._next_save = now + (self._every and max(self._every, min(50 * (now - started), 6 * self._every)))
            self._next_history = now + 2
        return due

    def finish(self, progress: Progress, held: Callable[[], contextlib.AbstractContextManager[None]]) -> None:
        diverged = progress.diverged_round
        with held():
            if self.keep_checkpoints:
                self._checkpoint(progress)
        clients = self.training.client_table(progress, scored=not diverged)
        _files.write_csv(self.out / "clients.csv", clients)
        if self.plot:
            from fedjax_sim.analysis._curve import plot_learning_curve

            plot_learning_curve(progress.history(), self.out / "learning_curve.png")
        if diverged:
            cause = f"diverged in round {diverged}: the model or its loss is no longer finite"
            self._summarise(progress, "diverged", error=cause, diverged_round=diverged)
        else:
            stopped_early = progress.state.round < self.training.rounds
            self._summarise(progress, "done", stopped_early=stopped_early, fairness=fairness_of(clients))
        if not self.keep_checkpoints:
            shutil.rmtree(self.out / "checkpoints", ignore_errors=True)

    def abandon(self, progress: Progress | None, status: str, error: str | None) -> None:
        """Keep what can be kept. The disk may be the very cause."""
        with contextlib.suppress(OSError):
            if progress and progress.state.round:
                self._checkpoint(progress)
        with contextlib.suppress(OSError):
            self._summarise(progress, status, error=error)

    def _checkpoint(self, progress: Progress) -> None:
        _checkpoints.save(self.out, progress.state, {"rows": progress.rows, "client_logs": progress.client_logs})

    def _summarise(self, progress: Progress | None, status: str, **outcome: Any) -> None:
        training, simulation = self.training, self.training.simulation
        final = best = None
        if progress:
            history = progress.history()
            _files.write_csv(self.out / "history.csv", history)
            if progress.client_logs:
                _files.write_csv(self.out / "aggregator_log.csv", progress.aggregator_log())
            scores = history[training.main][1:].dropna() * (1 if training.main == "accuracy" else -1)
            columns = dict.fromkeys(history)
            final, best = columns | progress.rows[-1], columns | progress.rows[scores.idxmax()] if len(scores) else None
        summary = {
            "status": status,
            "error": None,
            "diverged_round": None,
            "stopped_early": False,
            "rounds": training.rounds,
            "final": final,
            "best": best,
            "skew": training.clients.skew,
            "fairness": None,
            "clients_scored_on": simulation._evaluator.client_rows,
            "weighting": simulation._algorithm.weighting,
            "parameters": _variables.count(simulation._objective.network.shapes["params"]),
            "data": training.clients.data.report,
            "versions": versions() | {"kernel": name_of(simulation._objective.build)},
            "checksums": self.checksums,
            "settings_checksum": fingerprint(self.config),
        }
        write_summary(self.out, summary | outcome)
