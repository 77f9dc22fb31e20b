"""From a typed table to a dataset: cut the rows, then fit everything to those that train."""

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fedjax_sim._errors import InputError
from fedjax_sim._files import plain
from fedjax_sim.data import _limits
from fedjax_sim.data._dataset import Dataset, Origin, TargetScaling
from fedjax_sim.data._tables import _series
from fedjax_sim.data._tables._account import account, persistence
from fedjax_sim.data._tables._encoding import encode, fit_input, input_names
from fedjax_sim.data._tables._merging import Table, plain_values
from fedjax_sim.data._tables._options import Options, Reading, Steps
from fedjax_sim.data._tables._rows import Rows, prepare
from fedjax_sim.data._tables._selection import collinear_inputs, insisted_on, unfit_inputs
from fedjax_sim.data._tables._sides import Sides, choose_sides
from fedjax_sim.data._tables._values import Values, categories, kind_of


def assemble(table: Table, options: Options, checksum: str) -> Dataset:
    """The dataset that `options` describe. `checksum` is that of the files."""
    named = {role: getattr(options, role) for role in ("target", "time", "group")}
    spelt: dict[str, Any] = {role: table.find(name, f"data.{role}") for role, name in named.items() if name is not None}
    options = replace(options, **spelt)
    rows = prepare(table, options)
    sides = choose_sides(table, rows, options)
    options.require(len(rows.timeline.clients.categories) > 1 or options.scale == "none", "several clients", "scale")
    fitting = Fitting(replace(table, place=str), options, rows, sides, checksum)  # no more lines will be named
    for name, reason in fitting.unfit(sides.train).items():
        table.drop(name, reason)
    return fitting.dataset(np.ones(sides.train.sum(), bool)).with_refit(fitting.dataset)


@dataclass(frozen=True)
class Fitting:
    """A table that has been cut. It is kept with its dataset, so that a hold-out need not read the files again."""

    table: Table
    options: Options
    rows: Rows
    sides: Sides
    checksum: str

    def dataset(self, trained: np.ndarray) -> Dataset:
        """Fitted to the training rows that `trained` marks. The others are prepared as test rows are."""
        table, options, rows, train, test = self.table, self.options, self.rows, self.sides.train, self.sides.test
        fit = train.copy()
        fit[train] = trained
        dropped = self.unfit(fit)
        columns = {name: table[name] for name in rows.inputs if name in table.columns and name not in dropped}
        measured = columns | {options.target: rows.y}
        columns, bounds = self._without_outliers(measured, fit)
        replaced = sum(np.count_nonzero(np.abs(columns[name] - measured[name]) > 0) for name in bounds)
        y = columns.pop(options.target)
        if options.collinearity is not None:
            dropped |= collinear_inputs(columns, fit, options.collinearity)
        columns = {name: values for name, values in columns.items() if name not in dropped}
        past = _series.history(y, rows.timeline, options.lags, options.rolling_mean) if options.warm_up else {}
        every_input = columns | {options.target + suffix: values for suffix, values in past.items()}
        if not every_input:
            reasons = [f"; {name!r} was dropped: {why}" for name, why in (table.dropped_columns | dropped).items()]
            raise InputError(
                f"no column is left as an input beside the target {options.target!r}{''.join(reasons[:3])}"
            )
        inputs = self._fit_inputs(every_input, columns, fit)
        encoded = functools.partial(encode, inputs, every_input, scale=options.scale, clients=rows.timeline.clients)

        scored = rows.y if options.test_target == "raw" else y
        dtype = np.int32 if rows.class_names else np.float32
        report = account(table, options, rows, self.sides, every_input, inputs, dropped)
        if options.outliers:
            report["notes"].append(f"replaced {replaced:,} outlying values (|z| > {options.outliers:g})")
        if options.ordered and not rows.class_names:
            report |= persistence(table, options, rows, scored, test)
        aside, key_of = self._aside, {name: key for key, name in rows.aside.items()}
        return Dataset(
            encoded(np.flatnonzero(train)),
            np.where(fit, y, scored)[train].astype(dtype),
            encoded(np.flatnonzero(test)),
            scored[test].astype(dtype),
            task=options.task,
            class_names=rows.class_names,
            target_scaling=self._target_scaling(y[fit]),
            columns={key: _as_array(values[train]) for key, values in aside.items()},
            test_columns={
                key: _as_array(values[test]) for key, values in aside.items() if pd.notna(values[test]).any()
            },
            ordered=options.ordered,
            preprocessing=plain(self._recipe(columns, inputs, bounds, fit)),
            report=plain(report),
            raw_y_test=None if scored is rows.y else rows.y[test].astype(dtype),
            series_by=tuple(key_of[name] for name in rows.series_keys) if options.ordered else (),
            origin=Origin(self.checksum, table.numbers[train], table.numbers[test]),
            ties=self.sides.ties[train],
        )

    def unfit(self, fit: np.ndarray) -> dict[str, str]:
        table, rows = self.table, self.rows
        columns = {name: table[name] for name in rows.inputs if name in table.columns}
        target = categories(rows.y, rows.class_names) if rows.class_names else rows.y
        insisted = insisted_on(table, self.options)
        if self.sides.ties.series is not None:  # a count that rises with time says nothing of later rows' labels
            insisted |= {name for name, values in columns.items() if kind_of(values) != "text"}
        return unfit_inputs(columns, target, fit, insisted)

    @property
    def _aside(self) -> dict[str, Values]:
        time = self.options.time
        dated = {time: time} if time is not None and kind_of(self.table[time]) == "date" else {}
        return {key: self.table[name] for key, name in (dated | self.rows.aside).items()}

    def _without_outliers(
        self, columns: dict[str, Values], fit: np.ndarray
    ) -> tuple[dict[str, Values], dict[str, Any]]:
        options, timeline = self.options, self.rows.timeline
        if not options.outliers:
            return dict(columns), {}
        # A row that only holds its place in a series goes with the training row after it, or else the one before.
        left_out = pd.Series(np.where(self.sides.train, ~fit, np.nan)).groupby(timeline.clients.codes).bfill()
        known = self.sides.past & (left_out.groupby(timeline.clients.codes).ffill() != 1).to_numpy()
        names = [name for name, values in columns.items() if kind_of(values) == "number" and name != options.time]
        names = names[:-1] if self.rows.class_names else names if options.outliers_in == "all" else [options.target]
        bounds = {
            name: {
                "pooled": _series.mean_and_sd(columns[name][known]),
                "clients": _series.by_client(columns[name][known], timeline.clients[known]),
            }
            for name in names
        }
        return columns | {
            name: _series.cleaned(columns[name], bounds[name], timeline, known, options) for name in names
        }, bounds

    def _fit_inputs(
        self, columns: Mapping[str, Values], measured: Collection[str], fit: np.ndarray
    ) -> list[dict[str, Any]]:
        inputs, clients = [], self.rows.timeline.clients[fit]
        for name, values in columns.items():
            own = self.options.scale == "per_client" and name in measured  # lags share the target's one scale
            inputs += fit_input(name, values[fit], self.options.log1p, clients if own else None)
        width, advice = sum(1 for _ in input_names(inputs)), "Add the columns with most categories to data.drop"
        _limits.refuse_above(_limits.COLUMNS, width, "inputs after one-hot encoding", advice)
        _limits.refuse_above(_limits.CELLS, width * len(fit), "cells (rows × inputs) after one-hot encoding", advice)
        return inputs

    def _target_scaling(self, y: np.ndarray) -> TargetScaling:
        if self.rows.class_names:
            return TargetScaling()
        mean, sd = _series.mean_and_sd(np.log1p(y) if self.options.log1p else y)
        return TargetScaling(mean, sd or 1.0, self.options.log1p)

    def _recipe(
        self, columns: Mapping[str, Values], inputs: list[dict[str, Any]], bounds: Mapping[str, Any], fit: np.ndarray
    ) -> dict[str, Any]:
        """All that `apply_preprocessing` needs."""
        options = self.options
        times = {} if options.time is None else {options.time: self.table[options.time]}
        years = {
            name: pd.DatetimeIndex(each[fit]).year
            for name, each in {**columns, **times}.items()
            if kind_of(each) == "date"
        }
        # A new table's two-digit years are read as the nearest to training's.
        last_years = {name: int(each.min() + each.max()) // 2 + 50 for name, each in years.items()}
        return {
            "format": 2,
            "reading": options.saved(Reading) | {"usual": {**self.table.usual, "last_year": last_years}},
            "columns": {name: kind_of(values) for name, values in columns.items()},
            "target": options.target,
            "time": options.time,
            "time_kind": options.time and kind_of(self.table[options.time]),
            "client_keys": self.rows.timeline.keys if options.has_steps or options.scale == "per_client" else [],
            "steps": options.saved(Steps),
            "outlier_bounds": {name: bounds[name] for name in (*columns, options.target) if name in bounds},
            "scale": options.scale,
            "inputs": inputs,
        }


def _as_array(values: Values) -> np.ndarray:
    return plain_values(values)[values.codes] if kind_of(values) == "text" else values
