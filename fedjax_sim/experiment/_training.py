"""Many rounds: the history, early stopping and the final tables. `simulate` and `run` both loop over this."""

import math
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from fedjax_sim._calling import unbound
from fedjax_sim._errors import InputError
from fedjax_sim._options import Count, NonNegative, Whole, check_value, checked, validate
from fedjax_sim.analysis import fairness
from fedjax_sim.analysis._metrics import exploded_since
from fedjax_sim.analysis._scores import main_score
from fedjax_sim.engine import RoundInfo, Simulation, State
from fedjax_sim.engine._finetuning import FineTuning
from fedjax_sim.partition import Clients
from fedjax_sim.partition._table import client_table

Row = dict[str, Any]
Monitor = Literal["score", "loss"]

_ALWAYS = ("round", "train_loss", "seconds", "mb")


class Progress(NamedTuple):
    """A run up to some round. Each is a new value, so the last one is whole whenever the run is stopped."""

    state: State
    rows: tuple[Row, ...]
    client_logs: tuple[Row, ...] = ()  # per round: a list of values for each column
    best: State | None = None  # under early stopping, by the regular evaluations so far
    diverged_round: int | None = None
    fault: str | None = None  # what diverged

    def history(self) -> pd.DataFrame:
        return pd.DataFrame(list(self.rows))

    def aggregator_log(self) -> pd.DataFrame:
        return pd.concat(map(pd.DataFrame, self.client_logs), ignore_index=True) if self.client_logs else pd.DataFrame()


class Training:
    @checked
    def __init__(
        self,
        clients: Clients,
        model: Any,
        algorithm: Any,
        *,
        rounds: Count,
        evaluate_every: Count = 1,
        patience: Count | None = None,
        min_delta: NonNegative = 0.0,
        monitor: Monitor = "score",
        finetune_epochs: Whole = 0,
        callback: Callable[..., Any] | None = None,
        **settings: Any,
    ) -> None:
        validate(Simulation, settings, "simulate", supplied=("clients", "model", "algorithm"))
        self.simulation = Simulation(clients, model, algorithm, **settings)
        self.simulation._require_memory(rounds)
        if patience and (clients.validation is None or not clients.validation.any()):
            raise InputError("early stopping needs validation rows: set holdout.validation, or use partition.hold_out")
        self.clients, self.model, self.rounds = clients, model, rounds
        self.main = self.simulation._evaluator.main
        if finetune_epochs and not self.simulation._personalised and not self.simulation._evaluator.rows.for_clients:
            raise InputError(
                "fine-tuning is scored on each client's own rows, and the test set cannot stand for clients that may "
                "differ in more than their labels: set holdout.test, or use partition.hold_out"
            )
        self.higher_is_better = {
            name: _direction(name, metric) for name, metric in (settings.get("metrics") or {}).items()
        }
        self._every, self._patience, self._min_delta = evaluate_every, patience, min_delta
        self._monitored = f"val_{self.main if monitor == 'score' else 'loss'}"
        self._callback = callback
        tunes = finetune_epochs and not self.simulation._personalised
        self._finetuning = FineTuning(clients, model, finetune_epochs, settings) if tunes else None

    def run(self, progress: Progress | None = None) -> Iterator[Progress]:
        """Yield the run at its start and after each round. A diverged one keeps its last finite state."""
        progress = self._start() if progress is None else self._resume(progress)
        yield progress
        while progress.state.round < self.rounds and not self.stops_early(progress):
            state, info = self.simulation.round(progress.state)
            due = state.round % self._every == 0 or state.round == self.rounds
            scores = self.simulation.evaluate(state) if due and not info.diverged else {}
            if info.diverged or math.isinf(scores.get("loss", 0)):
                fault = getattr(info, "fault", None) or "the model or its loss is no longer finite"
                yield progress._replace(diverged_round=state.round, fault=fault)
                return
            progress = self._record(progress, state, info, scores)
            self._call_back(progress)
            yield progress
        # Judged at the end, since a run may recover from a spike.
        if since := exploded_since(progress.history()[: self.kept(progress).round + 1]):
            first, last = progress.rows[0]["loss"], progress.rows[self.kept(progress).round]["loss"]
            yield progress._replace(diverged_round=since, fault=f"the loss went from {first:.3g} to {last:.3g}")

    def stops_early(self, progress: Progress) -> bool:
        if not self._patience:
            return False
        best, waited = -math.inf, 0
        for row in progress.rows[self._every :: self._every]:
            best, waited = (self._merit(row), 0) if self._merit(row) > best + self._min_delta else (best, waited + 1)
        return waited >= self._patience

    def kept(self, progress: Progress) -> State:
        """The state that is the run's result: the last or, under early stopping, the best on the validation rows."""
        if progress.best is None or self._is_best(progress.rows[-1], progress):
            return progress.state
        return progress.best

    def history(self, progress: Progress) -> pd.DataFrame:
        history = progress.history()
        if stated := self.directions(progress):
            history.attrs["higher_is_better"] = stated
        return history

    def directions(self, progress: Progress) -> dict[str, bool | None]:
        """Which way is better for each of the user's own columns. An aggregator's logs state none."""
        return dict.fromkeys(name for name in progress.rows[-1] if name not in progress.rows[0]) | self.higher_is_better

    def client_table(self, progress: Progress, scored: bool) -> pd.DataFrame:
        """The rows of clients.csv."""
        state, table = self.kept(progress), client_table(self.clients)
        table["selected"] = np.broadcast_to(state.selected, len(table))  # pooled training counts as one client
        table["attacker"] = self.simulation.attackers
        if scored:
            table = table.join(self.simulation.evaluate_clients(state))
        if scored and self._finetuning:
            table[f"finetuned_{self.main}"] = self._finetuning.scores(state.variables)
        first = ["client", "name", "size", "selected", "attacker", *([self.main] if scored else [])]
        return table[first + [column for column in table if column not in first]]

    def _start(self) -> Progress:
        state = self.simulation.init()
        scores = self.simulation.evaluate(state)
        row = {"round": 0, self.main: math.nan, "loss": math.nan, "train_loss": math.nan, "seconds": 0.0, "mb": 0.0}
        progress = Progress(state, (row | scores,))
        self._call_back(progress)
        return progress

    def _resume(self, progress: Progress) -> Progress:
        *earlier, last = progress.rows
        if last["round"] % self._every == 0 or last["round"] == self.rounds:
            return progress
        # It was scored only for being the last round, which it no longer is.
        scores = progress.rows[0].keys() - set(_ALWAYS)
        return progress._replace(rows=(*earlier, {key: value for key, value in last.items() if key not in scores}))

    def _record(self, progress: Progress, state: State, info: RoundInfo, scores: dict[str, float]) -> Progress:
        last, taken = progress.rows[-1], {*progress.rows[0], "client", "attacker"}
        logs = {f"aggregator_{name}" if name in taken else name: value for name, value in info.logs.items()}
        costs = {
            "train_loss": info.train_loss,
            "seconds": last["seconds"] + info.seconds,
            "mb": round(last["mb"] + info.mb, 6),
        }
        row = {"round": state.round} | scores | costs | {name: v.item() for name, v in logs.items() if not v.ndim}
        client_logs = progress.client_logs
        if by_client := {name: value.tolist() for name, value in logs.items() if value.ndim}:
            who = {"client": info.cohort.tolist(), "attacker": self.simulation.attackers[info.cohort].tolist()}
            client_logs += ({"round": state.round} | who | by_client,)
        improved = self._patience and state.round % self._every == 0 and self._is_best(row, progress)
        return Progress(state, (*progress.rows, row), client_logs, state if improved else progress.best)

    def _merit(self, row: Row) -> float:
        """The monitored score, such that higher is better. NaN in a round that was not scored."""
        return row.get(self._monitored, math.nan) * (1 if self._monitored == "val_accuracy" else -1)

    def _is_best(self, row: Row, progress: Progress) -> bool:
        return progress.best is None or self._merit(row) > self._merit(progress.rows[progress.best.round])

    def _call_back(self, progress: Progress) -> None:
        if self._callback:
            self._callback(dict(progress.rows[-1]), progress.state)


def describe(progress: Progress, rounds: int) -> str:
    """One line for a progress display."""
    main = main_score(progress.rows[0])
    score = next(row[main] for row in reversed(progress.rows) if main in row)
    return f"round {progress.state.round}/{rounds}, {main} {score:.4f}"


def fairness_of(clients: pd.DataFrame) -> dict[str, Any]:
    main = main_score(clients)
    return fairness(clients[main], clients["size"], higher_is_better=main == "accuracy")


def _direction(name: str, metric: Any) -> bool | None:
    stated = getattr(metric, "higher_is_better", getattr(unbound(metric), "higher_is_better", None))
    return check_value(bool | None, stated, f"higher_is_better of the metric {name}", strict=True)
