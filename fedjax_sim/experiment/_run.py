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
from fedjax_sim.engine import variable_trees
from fedjax_sim.experiment import _format_1, _tallies_before
from fedjax_sim.experiment._build import Builder
from fedjax_sim.experiment._config import Config, as_plain
from fedjax_sim.experiment._identity import Checksums, Identity, changed_input, checksums_of, rows_of, settings_of
from fedjax_sim.experiment._initial_weights import TrainedRows, save_trained_rows
from fedjax_sim.experiment._interrupts import interruptible
from fedjax_sim.experiment._resuming import Earlier, Findings
from fedjax_sim.experiment._standing import Progress
from fedjax_sim.experiment._training import Training, fairness_of
from fedjax_sim.experiment.environment import versions
from fedjax_sim.kernels.backend import name_of
from fedjax_sim.partition.partition_file import save_partition
from fedjax_sim.partition.table import client_table
from fedjax_sim.runs import checkpoints
from fedjax_sim.runs.folder import (
    CHECKED_FILES,
    RUN_FILES,
    locked,
    require_ours,
    saved_summary,
    write_config,
    write_summary,
)
from fedjax_sim.runs.inputs import describe_inputs
from fedjax_sim.runs.logs import LogFiles
from fedjax_sim.runs.records import ENDED, config_checksum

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
    expected: Checksums | None = None,
) -> Summary:
    """Bring the run in `out` to its end, or with `pause` to its next checkpoint, and return its summary.

    Args:
        expected: the checksums that a sweep found when it began, and that all its runs must share.
    """
    require_ours(out, "run")  # before the lock, which would leave a file in a folder that is not ours
    with locked(out):
        earlier, folder = Earlier(out, config, builder.folder(config)), builder.folder(config)
        earlier.require_same_settings()
        training = builder.training(config)
        findings = {"checksums": checksums_of(config, builder)} | examine(config, training, builder)
        if change := changed_input(expected or {}, findings["checksums"]):
            raise InputError(f"{change} since the sweep began; repeat the command")
        if change := earlier.staleness(findings):
            raise InputError(f"{out} holds another run: {change}. Choose another --out, or delete that folder")
        if earlier.is_finished():
            return earlier.summary
        if earlier.identity is None:  # nothing says what made it
            shutil.rmtree(out / "checkpoints", ignore_errors=True)
        identity = Identity(settings_of(config, folder), findings["checksums"])
        inherited = builder.initial_weights(config).trained_rows
        writer = _Writer(out, config, training, identity, findings["rows"], inherited, plot, keep_checkpoints)
        _train(training, writer, on_round, pause)
        return saved_summary(out)


def examine(config: Config, training: Training, builder: Builder) -> Findings:
    return {
        "rows": rows_of(training),
        "format_1": _format_1.examine(config, training, builder.dataset(config)),
        _tallies_before.FINDING: _tallies_before.are_contested(training),
    }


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
                if progress.diverged_round or progress.halted or progress.state.round in (first, training.rounds):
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
    identity: Identity
    rows: dict[str, str | None]
    inherited_rows: TrainedRows | None
    plot: bool
    keep_checkpoints: bool

    def __post_init__(self) -> None:
        self._every = self.config.engine.checkpoint_seconds
        self._next_save = self._next_history = math.inf
        self._saver, self._logs = checkpoints.Saver(self.out), LogFiles(self.out)

    def restore(self) -> Progress | None:
        if (checkpoint := checkpoints.restore(self.out)) is None:
            return None
        simulation, notes = self.training.simulation, checkpoint.notes
        saved = Identity(*notes.get("identity", self.identity))
        if saved.settings != self.identity.settings or changed_input(saved.checksums, self.identity.checksums):
            raise InputError(f"{self.out / 'checkpoints'} is from another run; delete it to train this one again")
        state, best = checkpoint.latest_and_best(simulation.init(), simulation.setup.fresh)
        log = checkpoint.log()
        self._saver = checkpoints.Saver(self.out, checkpoint)
        return self.training.resumed(state, best, log, notes.get("halted"))

    def start(self, progress: Progress | None) -> None:
        for leftover in self.out.glob(".[0-9]*.*"):  # of a process that was killed in mid-write
            if leftover.name.split(".", 2)[2] in RUN_FILES:
                leftover.unlink()
        write_config(self.out, "run", as_plain(self.config))
        self._summarise(progress, "running")
        clients = self.training.clients
        save_partition(clients, self.out / "partition.npz")
        _files.write_csv(self.out / "clients.csv", client_table(clients))
        save_trained_rows(self.out, clients, self.inherited_rows)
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
            from fedjax_sim.analysis.curve import plot_learning_curve

            plot_learning_curve(progress.history(), self.out / "learning_curve.png")
        if diverged:
            cause = f"diverged in round {diverged}: {progress.fault}"
            self._summarise(progress, "diverged", error=cause, diverged_round=diverged)
        else:
            early = progress.state.round < self.training.rounds or progress.halted is not None
            self._summarise(
                progress, "done", stopped_early=early, halted=progress.halted, fairness=fairness_of(clients)
            )
        if not self.keep_checkpoints:
            shutil.rmtree(self.out / "checkpoints", ignore_errors=True)

    def abandon(self, progress: Progress | None, status: str, error: str | None) -> None:
        """Keep what can be kept. The disk may be the very cause."""
        with contextlib.suppress(OSError, InputError):
            if progress and progress.state.round:
                self._checkpoint(progress)
        with contextlib.suppress(OSError):
            self._summarise(progress, status, error=error)

    def _checkpoint(self, progress: Progress) -> None:
        notes = {"identity": self.identity, "kept_round": self.training.kept(progress).round, "halted": progress.halted}
        self._saver.save(progress.state, progress.best, progress.log, notes)

    def _summarise(self, progress: Progress | None, status: str, **outcome: Any) -> None:
        training, simulation, data = self.training, self.training.simulation, self.training.clients.data
        final = best = None
        if progress:
            self._logs.write(progress.log, progress.length)
            columns, top = dict.fromkeys(self._logs.history_columns), progress.standing.top
            final = columns | training.chosen_row(progress, training.kept(progress).round)
            best = None if top is None else columns | training.chosen_row(progress, top)
        written = (name for name in CHECKED_FILES if status in ENDED and (self.out / name).is_file())
        summary = {
            "status": status,
            "error": None,
            "diverged_round": None,
            "stopped_early": False,
            "halted": None,
            "rounds": training.rounds,
            "rounds_run": progress.state.round if progress else 0,
            "final": final,
            "best": best,
            "higher_is_better": training.directions(progress) if progress else {},
            "positive_class": data.class_names[simulation.setup.evaluator.positive] if data.classes == 2 else None,
            "skew": training.clients.skew,
            "fairness": None,
            "durability": training.durability(progress) if progress and status in ENDED else None,
            "privacy": training.privacy(progress) if progress and status in (*ENDED, "interrupted") else None,
            "clients_scored_on": simulation.setup.evaluator.rows.for_clients,
            "has_global_model": simulation.setup.algorithm.protocol.has_global_model,
            "weighting": simulation.setup.algorithm.weighting,
            "parameters": variable_trees.count(simulation.setup.network.shapes["params"]),
            "data": data.report,
            "versions": versions() | {"kernel": name_of(simulation.setup.executor.program.objective.build)},
            **self.identity._asdict(),
            "rows": self.rows,
            "settings_checksum": config_checksum(as_plain(self.config)),
            "files": {name: _files.file_checksum(self.out / name) for name in written},
        }
        write_summary(self.out, summary | outcome)
