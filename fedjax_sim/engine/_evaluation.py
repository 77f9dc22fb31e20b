"""Scoring a run: the global model on the test set, or each client's own model on the rows that stand for it."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd

from fedjax_sim._errors import InputError
from fedjax_sim.algorithms._local_rule import Variables
from fedjax_sim.engine import _scores
from fedjax_sim.engine._federation import Federation
from fedjax_sim.engine._inference import infer
from fedjax_sim.engine._objective import Objective
from fedjax_sim.engine._store import targets
from fedjax_sim.engine._threads import in_order

Metric = Callable[[np.ndarray, np.ndarray], float]
ModelOf = Callable[[int], Variables]
Scores = dict[str, float]
_Outcome = tuple[np.ndarray, np.ndarray, np.ndarray]


class _Rows(NamedTuple):
    """Rows of the training or of the test set, and their owners where they have any."""

    from_test: bool
    rows: np.ndarray
    owner: np.ndarray | None


@dataclass
class Evaluator:
    objective: Objective
    federation: Federation
    metrics: Mapping[str, Metric]
    threads: int

    def __post_init__(self) -> None:
        for name in self.metrics.keys() & {
            *_scores.CLASSIFICATION,
            "nmae",
            "loss",
            "round",
            "train_loss",
            "seconds",
            "mb",
        }:
            raise InputError(f"the metric {name!r} has the name of a built-in column; give it another")
        clients = self.federation.clients
        self._data, self._clients = clients.data, clients
        self.main = "nmae" if self.objective.regression else "accuracy"
        self._test = _Rows(True, np.arange(len(self._data.y_test)), None)
        self._validation = _owned(False, clients.validation, clients.owner)
        test_owner = clients.test_owner
        # A client is scored on its hold-out, else on its test rows, else on the test set in its own mix of classes.
        self._own = _owned(False, clients.holdout, clients.owner)
        if self._own is None and test_owner is not None:
            self._own = _owned(True, test_owner >= 0, test_owner)
        self.client_rows = "test set" if self._own is None else "own test rows" if self._own.from_test else "hold-out"

    def of_global(self, variables: Variables) -> Scores:
        scores = self._score(variables, self._test, self.threads)
        return scores | (_prefixed(self._score(variables, self._validation, self.threads)) if self._validation else {})

    def of_personal(self, model_of: ModelOf) -> Scores:
        """Each score's mean over the clients for which it is defined, weighted by their training rows."""
        scores = self._mean(self._each(model_of, self._own))
        return scores | (_prefixed(self._mean(self._each(model_of, self._validation))) if self._validation else {})

    def clients_of_global(self, variables: Variables) -> pd.DataFrame:
        rows, count = self._own or self._test, len(self._clients)
        outputs, actual, _ = self._run(variables, rows, self.threads)
        errors = np.abs(outputs - actual) if self.objective.regression else outputs.argmax(axis=1) != actual
        with np.errstate(invalid="ignore", divide="ignore"):
            if rows.owner is not None:
                wrong = np.bincount(rows.owner, errors, count)
                level = np.bincount(rows.owner, actual if self.objective.regression else None, count)
            elif self.objective.regression:
                wrong, level = np.full(count, errors.sum()), np.full(count, actual.sum())
            else:
                tested = np.bincount(actual, minlength=self._data.classes)
                miss_rate = np.bincount(actual, errors, self._data.classes) / np.maximum(tested, 1)
                labels, owner = self._data.y_train[self._clients.rows], self._clients.owner[self._clients.rows]
                wrong, level = (
                    np.bincount(owner, miss_rate[labels], count),
                    np.bincount(owner, tested[labels] > 0, count),
                )
            rate = np.where(level > 0, wrong / level, np.nan)
        return self._table(100 * rate if self.objective.regression else 1 - rate)

    def clients_of_personal(self, model_of: ModelOf) -> pd.DataFrame:
        """Also each client's score on the plain test set, which shows what personalising gave up."""
        table = self._table(self._each(model_of, self._own)[self.main].to_numpy())
        table[f"global_{self.main}"] = self._each(model_of, None, mixed=False)[self.main]
        return table

    def _table(self, scores: np.ndarray) -> pd.DataFrame:
        owner = self._own.owner if self._own else None
        tested = len(self._test.rows) if owner is None else np.bincount(owner, minlength=len(self._clients))
        return pd.DataFrame({self.main: scores, "test_size": tested})

    def _each(self, model_of: ModelOf, rows: _Rows | None, mixed: bool = True) -> pd.DataFrame:
        """A row of scores per client: on its part of `rows`, or with none on the test set."""
        count = len(self._clients)
        bounds = np.searchsorted(rows.owner, np.arange(count + 1)) if rows and rows.owner is not None else None
        untrained: dict[int, _Outcome] = {}  # clients that have never trained share one model

        def score(client: int) -> Scores:
            variables = model_of(client)
            if rows and bounds is not None:
                own = rows._replace(rows=rows.rows[bounds[client] : bounds[client + 1]])
                return self._score(variables, own, 1, most=64) if len(own.rows) else {}
            outcome = untrained.get(id(variables)) or self._run(jax.device_put(variables), self._test, 1)
            if variables is common:
                untrained[id(variables)] = outcome
            return self._summarise(*outcome, self._mix(client) if mixed and not self.objective.regression else None)

        common = model_of(-1)
        return pd.DataFrame(list(in_order(score, range(count), self.threads, 4 * self.threads)))

    def _mix(self, client: int) -> np.ndarray:
        """The weight of a test row of each class that gives the test set this client's class shares."""
        held = np.bincount(self._data.y_train[self._clients.indices[client]], minlength=self._data.classes)
        tested = np.bincount(self._data.y_test, minlength=self._data.classes)
        return np.where(tested > 0, held / np.maximum(tested, 1), 0)

    def _mean(self, each: pd.DataFrame) -> Scores:
        sizes = self._clients.sizes
        return (each.mul(sizes, axis=0).sum(min_count=1) / each.notna().mul(sizes, axis=0).sum()).to_dict()

    def _score(self, variables: Variables, rows: _Rows, threads: int, most: int | None = None) -> Scores:
        outcome = self._run(variables, rows, threads, most)
        return self._summarise(*outcome, None) | self._raw(outcome[0], rows)

    def _raw(self, predicted: np.ndarray, rows: _Rows) -> Scores:
        """The error against the test targets as measured, where outliers were taken out of them."""
        raw = self._data.raw_y_test
        return {"raw_nmae": _scores.nmae(predicted, raw[rows.rows])} if rows.from_test and raw is not None else {}

    def _run(self, variables: Variables, rows: _Rows, threads: int, most: int | None = None) -> _Outcome:
        """Outputs, true values and losses; for regression the first two are in the target's own units."""
        x, y = self.federation.inputs[rows.from_test], self._targets[rows.from_test]
        outputs, losses = infer(self.objective, variables, x, y, rows.rows, threads, most)
        actual = (self._data.y_test if rows.from_test else self._data.y_train)[rows.rows]
        with np.errstate(over="ignore"):
            return self._data.target_scaling.decode(outputs) if self.objective.regression else outputs, actual, losses

    def _summarise(self, outputs: np.ndarray, actual: np.ndarray, losses: np.ndarray, mix: np.ndarray | None) -> Scores:
        if mix is not None and not mix.any():
            return {}
        if self.objective.regression:
            scores = {"nmae": _scores.nmae(outputs, actual)}
        else:
            scores = _scores.classification(outputs, actual, mix)
        # An overflowed loss must not pass for an undefined one, which a mean over clients would skip.
        losses = np.where(np.isnan(losses), np.inf, losses.astype(np.float64))
        counted = slice(None) if mix is None else mix[actual] > 0
        scores["loss"] = float(np.average(losses[counted], weights=None if mix is None else mix[actual][counted]))
        return scores | {name: _number(name, metric(outputs, actual)) for name, metric in self.metrics.items()}

    @functools.cached_property
    def _targets(self) -> tuple[np.ndarray, np.ndarray]:
        return targets(self._data, self._data.y_train), targets(self._data, self._data.y_test)


def _owned(from_test: bool, mask: np.ndarray | None, owner: np.ndarray) -> _Rows | None:
    if mask is None or not mask.any():
        return None
    rows = np.flatnonzero(mask)
    rows = rows[np.argsort(owner[rows], kind="stable")]
    return _Rows(from_test, rows, owner[rows])


def _prefixed(scores: Scores) -> Scores:
    return {f"val_{name}": value for name, value in scores.items()}


def _number(name: str, value: object) -> float:
    if value is not None and (np.ndim(value) or np.asarray(value).dtype.kind not in "biuf"):  # type: ignore[arg-type]
        raise InputError(f"the metric {name} must return one number, but returned {value!r:.60}")
    return np.nan if value is None else float(value)  # type: ignore[arg-type]
