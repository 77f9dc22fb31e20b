"""Scoring a run: the global model on the test set, or each client's own model on the rows that stand for it."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
import pandas as pd

from fedjax_sim._errors import InputError
from fedjax_sim._scores import nmae
from fedjax_sim.algorithms.local_rule import Variables
from fedjax_sim.engine._federation import Federation
from fedjax_sim.engine.executor._store import targets
from fedjax_sim.engine.executor.threads import in_order
from fedjax_sim.engine.task import _scores
from fedjax_sim.engine.task.inference import infer
from fedjax_sim.engine.task.objective import Objective
from fedjax_sim.engine.task.scored_rows import SAMPLE_ROWS, Rows, ScoredRows, positive_class

Metric = Callable[[np.ndarray, np.ndarray], float]
ModelOf = Callable[[int], Variables]
Scores = dict[str, float]
Part = slice | np.ndarray  # positions among some rows
T = TypeVar("T")

_TURNS = 256


MOST_SITES = 1000
"""With more clients than this each gets only its main score, as the others would take longer than the training."""
_OF_A_CLIENT = (
    "client",
    "name",
    "size",
    "selected",
    "attacker",
    "test_size",
    "validation_size",
    "holdout_size",
    "server_size",
)


class _Outputs(NamedTuple):
    """Of some rows. For regression the first two are in the target's own units."""

    predicted: np.ndarray
    actual: np.ndarray
    losses: np.ndarray


@dataclass
class Evaluator:
    objective: Objective
    federation: Federation
    metrics: Mapping[str, Metric]
    threads: int
    positive_label: Any = None

    def __post_init__(self) -> None:
        self._clients = self.federation.clients
        self._data = self._clients.data
        self.rows = ScoredRows(self._clients)
        self.main = self.rows.main_score
        self.positive = positive_class(self._data, self.positive_label)
        # A user's own `mae`, `rmse` or `r2` takes the place of ours, unless the run is judged by it.
        taken = {*_scores.CLASSIFICATION, "nmae", self.main, "loss", "raw_nmae", "round", "train_loss", "seconds", "mb"}
        taken |= {"mb_up", "mb_down", "clock", "updates", "discarded"}
        for name in self.metrics:
            if name.removeprefix("val_").removeprefix("own_").removeprefix("node_") in taken:
                raise InputError(f"the metric {name!r} has the name of a built-in column; give it another")

    def of_global(self, variables: Variables) -> Scores:
        rows = self.rows
        tested = self._run(variables, rows.test, self.threads)
        scores = self._summarise(tested) | self._raw(tested, rows.test)
        if rows.validation:
            scores |= _prefixed(self._score(variables, rows.validation, self.threads))
        if rows.own:  # the figure that can be set beside a personalised method's
            own = (
                _Outputs(*(values[rows.own.rows] for values in tested))
                if rows.own.from_test
                else self._run(variables, rows.own, self.threads)
            )
            scores |= self._mean(pd.DataFrame({f"own_{self.main}": self._by_owner(own, rows.own)}))
        return scores

    def of_personal(self, model_of: ModelOf) -> Scores:
        """Each score's mean over the clients for which it is defined, weighted by their training rows."""
        rows = self.rows
        scores = self._mean(self._each(model_of, rows.own or rows.test, rows.by_class_mix))
        if rows.validation:
            scores |= _prefixed(self._mean(self._each(model_of, rows.validation)))
        return scores | ({f"own_{self.main}": scores[self.main]} if rows.own else {})

    def of_nodes(self, model_of: ModelOf) -> Scores:
        """Where each client has a model beside the global one: the plain mean of their scores on the test set."""
        scores = {f"node_{self.main}": float(self._each(model_of, self.rows.test)[self.main].mean())}
        if own := self.rows.own:
            scores[f"own_{self.main}"] = self._mean(self._each(model_of, own))[self.main]
        return scores

    def clients_of_global(self, variables: Variables) -> pd.DataFrame:
        if own := self.rows.own:
            outputs = self._run(variables, own, self.threads)
            parts = (_Outputs(*(values[part] for values in outputs)) for part in self._parts(own))
            return self._with_every_score(self._table(self._by_owner(outputs, own)), parts)
        if self.rows.by_class_mix:
            return self._table(self._by_class_mix(self._run(variables, self.rows.test, self.threads)))
        return self._table(np.full(len(self._clients), np.nan))

    def clients_of_personal(self, model_of: ModelOf, on_the_test_set: str = "global") -> pd.DataFrame:
        """Also each client's score on the plain test set, which shows what personalising gave up."""
        rows, count = self.rows, len(self._clients)

        def on_test_rows(client: int, outputs: _Outputs) -> tuple[float, float]:
            mixed = self._main_score(outputs, self._mix(client)) if rows.by_class_mix else np.nan
            return self._main_score(outputs), mixed

        samples = rows.test_samples(count)
        plain, own = np.transpose(
            list(self._for_each(model_of, rows.test, samples or self._parts(rows.test), on_test_rows))
        )
        if rows.own:
            outputs = list(self._for_each(model_of, rows.own, self._parts(rows.own), lambda _, found: found))
            table = self._with_every_score(self._table(np.array([*map(self._main_score, outputs)])), outputs)
        else:
            table = self._table(own)
        table = table.assign(**{f"{on_the_test_set}_{self.main}": plain})
        return table.assign(test_sample_size=len(samples[0])) if samples else table

    def scores_of_client(self, variables: Variables, client: int) -> Scores:
        """The scores that `clients_of_personal` gives one client, computed on the caller's thread."""
        if not (own := self.rows.own) or own.owner is None:
            tested = self._run(jax.device_put(variables), self.rows.test, 1)
            return {self.main: self._main_score(tested, self._mix(client))}
        first, end = np.searchsorted(own.owner, [client, client + 1])
        if first == end:
            return {self.main: np.nan}
        outputs = self._run(variables, own._replace(rows=own.rows[first:end]), 1, most=64)
        others = self._site_scores(outputs) if len(self._clients) <= MOST_SITES else {}
        return others | {self.main: self._main_score(outputs)}

    def _with_every_score(self, table: pd.DataFrame, parts: Iterable[_Outputs]) -> pd.DataFrame:
        """Each client's other scores on its own rows, and what it would score by always giving the same answer."""
        if len(self._clients) > MOST_SITES:
            return table
        rows = []
        for outputs, trained in zip(parts, self._clients.indices, strict=True):
            constant = self._site_scores(self._constant_answer(self._data.y_train[trained], outputs))
            row = self._site_scores(outputs) | {f"constant_{k}": v for k, v in constant.items() if k != "loss"}
            positives = {"test_positives": int((outputs.actual == self.positive).sum())}
            rows.append((positives if self._data.classes == 2 else {}) | row)
        return table.join(pd.DataFrame(rows).drop(columns=self.main, errors="ignore"))

    def _constant_answer(self, trained: np.ndarray, outputs: _Outputs) -> _Outputs:
        """The mean of the targets that a client trains on, or its class shares, whose top is its commonest label."""
        if self.objective.regression:
            answer = np.array(trained.mean(dtype=np.float64))
        else:
            shares = np.bincount(trained, minlength=self._data.classes) / len(trained)
            answer = np.log(np.maximum(shares, 1e-12), dtype=np.float32)
        return outputs._replace(predicted=np.broadcast_to(answer, outputs.predicted.shape).copy())

    def _site_scores(self, outputs: _Outputs) -> Scores:
        if not len(outputs.actual):
            return {}
        scores = self._built_in(outputs)
        if self.main == "mae":
            del scores["nmae"]
        for name, metric in self.metrics.items():
            column = f"metric_{name}" if name in _OF_A_CLIENT or name.startswith("class_") else name
            try:
                scores[column] = _number(name, metric(outputs.predicted, outputs.actual))
            except (ValueError, ArithmeticError, IndexError):  # it is undefined on so few rows, or on one class
                scores[column] = np.nan
        return scores

    def _by_owner(self, outputs: _Outputs, rows: Rows) -> np.ndarray:
        """(K,) the main score of each client on its part of `rows`."""
        assert rows.owner is not None
        count = len(self._clients)
        level = np.bincount(rows.owner, outputs.actual if self.main == "nmae" else None, count)
        return self._from_errors(np.bincount(rows.owner, self._errors(outputs), count), level)

    def _by_class_mix(self, tested: _Outputs) -> np.ndarray:
        """(K,) the main score on the test set, with each class weighted by the client's share of it."""
        count, errors = len(self._clients), self._errors(tested)
        if self.objective.regression:
            level = tested.actual.sum() if self.main == "nmae" else len(errors)
            return self._from_errors(np.full(count, errors.sum()), np.full(count, level))
        in_class = np.bincount(tested.actual, minlength=self._data.classes)
        miss_rate = np.bincount(tested.actual, errors, self._data.classes) / np.maximum(in_class, 1)
        labels, owner = self._data.y_train[self._clients.rows], self._clients.owner[self._clients.rows]
        wrong, level = np.bincount(owner, miss_rate[labels], count), np.bincount(owner, in_class[labels] > 0, count)
        return self._from_errors(wrong, level)

    def _main_score(self, outputs: _Outputs, mix: np.ndarray | None = None) -> float:
        """Alone, which takes a small part of the time of all the scores."""
        weights = np.ones(len(outputs.actual)) if mix is None else mix[outputs.actual]
        level = weights @ outputs.actual if self.main == "nmae" else weights.sum()
        return float(self._from_errors(weights @ self._errors(outputs), level)) if len(weights) else np.nan

    def _errors(self, outputs: _Outputs) -> np.ndarray:
        if self.objective.regression:
            return np.abs(outputs.predicted - outputs.actual)
        return outputs.predicted.argmax(axis=1) != outputs.actual

    def _from_errors(self, wrong: np.ndarray, level: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore", divide="ignore"):
            rate = np.where(level > 0, wrong / level, np.nan)
        return {"accuracy": 1 - rate, "nmae": 100 * rate, "mae": rate}[self.main]

    def _table(self, scores: np.ndarray) -> pd.DataFrame:
        own, tested = self.rows.own, len(self.rows.test.rows) if self.rows.by_class_mix else 0
        sizes = np.bincount(own.owner, minlength=len(self._clients)) if own and own.owner is not None else tested
        return pd.DataFrame({self.main: scores, "test_size": sizes})

    def _each(self, model_of: ModelOf, rows: Rows, mixed: bool = False) -> pd.DataFrame:
        """A row of scores per client: on its part of `rows`, or on all of them if they have no owners."""
        parts = self._parts(rows)

        def score(client: int, outputs: _Outputs) -> Scores:
            if not len(outputs.actual):
                return {}
            raw = {} if rows.owner is None else self._raw(outputs, rows._replace(rows=rows.rows[parts[client]]))
            return self._summarise(outputs, self._mix(client) if mixed else None) | raw

        return pd.DataFrame(list(self._for_each(model_of, rows, parts, score)))

    def _parts(self, rows: Rows) -> list[slice]:
        count = len(self._clients)
        if rows.owner is None:
            return [slice(None)] * count
        return list(itertools.starmap(slice, itertools.pairwise(np.searchsorted(rows.owner, np.arange(count + 1)))))

    def _for_each(
        self, model_of: ModelOf, rows: Rows, parts: Sequence[Part], use: Callable[[int, _Outputs], T]
    ) -> Iterator[T]:
        """`use(client, outputs)` for each client, with the outputs of its own model on its part of `rows`."""
        # Clients that have never trained share one model, which goes over the rows once for all of them.
        untrained = model_of(-1)
        of_untrained = functools.cache(lambda: self._run(jax.device_put(untrained), rows, 1))

        def visit(clients: range) -> list[T]:
            found = []
            for client in clients:
                variables, own = model_of(client), rows._replace(rows=rows.rows[parts[client]])
                if variables is untrained or not len(own.rows):
                    outputs = _Outputs(*(values[parts[client]] for values in of_untrained()))
                elif rows.owner is not None:
                    outputs = self._run(variables, own, 1, most=64)
                else:
                    outputs = self._run(
                        jax.device_put(variables), own, 1, most=SAMPLE_ROWS if len(own.rows) < len(rows.rows) else None
                    )
                found.append(use(client, outputs))
            return found

        size = max(len(parts) // _TURNS, 1)  # handing a tiny client to a thread costs as much as scoring it
        turns = [range(first, min(first + size, len(parts))) for first in range(0, len(parts), size)]
        return itertools.chain.from_iterable(in_order(visit, turns, self.threads, 4 * self.threads))

    def _mix(self, client: int) -> np.ndarray | None:
        """The weight of a test row of each class that gives the test set this client's class shares."""
        if self.objective.regression:
            return None
        held = np.bincount(self._data.y_train[self._clients.indices[client]], minlength=self._data.classes)
        return np.where(self._tested > 0, held / np.maximum(self._tested, 1), 0)

    def _mean(self, each: pd.DataFrame) -> Scores:
        sizes = self._clients.sizes
        return (each.mul(sizes, axis=0).sum(min_count=1) / each.notna().mul(sizes, axis=0).sum()).to_dict()

    def _score(self, variables: Variables, rows: Rows, threads: int, most: int | None = None) -> Scores:
        outputs = self._run(variables, rows, threads, most)
        return self._summarise(outputs) | self._raw(outputs, rows)

    def _raw(self, outputs: _Outputs, rows: Rows) -> Scores:
        """The error against the test targets as measured, where outliers were taken out of them."""
        raw = self._data.raw_y_test
        if raw is None or not rows.from_test:
            return {}
        return {"raw_nmae": nmae(outputs.predicted, raw[rows.rows])}

    def _run(self, variables: Variables, rows: Rows, threads: int, most: int | None = None) -> _Outputs:
        x, y = self.federation.inputs[rows.from_test], self._targets[rows.from_test]
        outputs, losses = infer(self.objective, variables, x, y, rows.rows, threads, most)
        with np.errstate(over="ignore"):
            predicted = self._data.target_scaling.decode(outputs) if self.objective.regression else outputs
        return _Outputs(predicted, self.rows.actual(rows), losses)

    def _summarise(self, outputs: _Outputs, mix: np.ndarray | None = None) -> Scores:
        if mix is not None and not mix.any():
            return {}
        own = {name: _number(name, metric(outputs.predicted, outputs.actual)) for name, metric in self.metrics.items()}
        return self._built_in(outputs, mix) | own

    def _built_in(self, outputs: _Outputs, mix: np.ndarray | None = None) -> Scores:
        predicted, actual, losses = outputs
        if self.objective.regression:
            scores = _scores.regression(predicted, actual) | ({"nmae": np.nan} if self.main == "mae" else {})
        else:
            scores = _scores.classification(predicted, actual, mix, self.positive)
        # An overflowed loss must not pass for an undefined one, which a mean over clients would skip.
        losses = np.where(np.isnan(losses), np.inf, losses.astype(np.float64))
        counted = slice(None) if mix is None else mix[actual] > 0
        scores["loss"] = float(np.average(losses[counted], weights=None if mix is None else mix[actual][counted]))
        return scores

    @functools.cached_property
    def _tested(self) -> np.ndarray:
        return np.bincount(self._data.y_test, minlength=self._data.classes)

    @functools.cached_property
    def _targets(self) -> tuple[np.ndarray, np.ndarray]:
        return targets(self._data, self._data.y_train), targets(self._data, self._data.y_test)


def _prefixed(scores: Scores) -> Scores:
    return {f"val_{name}": value for name, value in scores.items()}


def _number(name: str, value: object) -> float:
    if value is not None and (np.ndim(value) or np.asarray(value).dtype.kind not in "biuf"):  # type: ignore[arg-type]
        raise InputError(f"the metric {name} must return one number, but returned {value!r:.60}")
    return np.nan if value is None else float(value)  # type: ignore[arg-type]
