"""Where a run stands after some round. Going on by a round costs the same however many came before."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from fedjax_sim.engine import State
from fedjax_sim.runs.logs import Columns, Entry, Row, history_of, table_of


class Standing(NamedTuple):
    """All that later rounds need to know of the log so far.

    Attributes:
        last_scored: the latest round with scores.
        top: the round with the best test score, the untrained model aside.
        merit: the monitored score at its last gain, such that higher is better.
        waited: the regular evaluations since that gain.
        compute: the rows of training in all jobs.
        discarded: those of them in jobs whose updates were not used.
    """

    last_scored: int = 0
    top: int | None = None
    merit: float = -math.inf
    waited: int = 0
    compute: float = 0
    discarded: float = 0

    def with_jobs(self, jobs: Columns) -> "Standing":
        rows = jobs["rows"]
        compute, discarded = rows.sum().item(), rows[~are_used(jobs)].sum().item()
        return self._replace(compute=self.compute + compute, discarded=self.discarded + discarded)


class Progress(NamedTuple):
    """A run up to some round. Each is a new value, so the last one is whole whenever the run is stopped.

    Attributes:
        log: an entry per round from 0. Later values add to the same list, so only `length` entries are this one's.
        best: under early stopping, the best state by the regular evaluations so far.
        fault: what diverged.
        halted: why no further round is possible.
    """

    state: State
    log: list[Entry]
    standing: Standing = Standing()
    best: State | None = None
    diverged_round: int | None = None
    fault: str | None = None
    halted: str | None = None

    @property
    def length(self) -> int:
        return self.state.round + 1

    @property
    def last_row(self) -> Row:
        return self.row(self.state.round)

    def row(self, round: int) -> Row:
        return self.log[round].row

    def history(self) -> pd.DataFrame:
        return history_of(self.log[: self.length])

    def aggregator_log(self) -> pd.DataFrame:
        return table_of(self.log[: self.length], "by_client")

    def jobs(self) -> pd.DataFrame:
        return table_of(self.log[: self.length], "jobs")


def are_used(jobs: Columns) -> np.ndarray:
    return (jobs["fate"] == "accepted") | (jobs["fate"] == "partial")
