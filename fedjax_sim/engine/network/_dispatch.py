"""Sending jobs and waiting for them: the half of `algorithms.Round` that keeps the clock, the traffic and the log."""

import collections
from collections.abc import Sequence
from typing import NoReturn, Protocol

import numpy as np

from fedjax_sim import _random
from fedjax_sim._errors import InputError
from fedjax_sim.algorithms import Jobs
from fedjax_sim.algorithms.local_rule import Variables
from fedjax_sim.algorithms.protocols.interface import Fate, Late
from fedjax_sim.devices import Fleet
from fedjax_sim.engine.network._costs import FORWARD_SHARE, VALUE_BYTES, Sizes, Work

MICROSECONDS = 1_000_000

_ARRIVE = ("accepted", "partial", "stale")


class Halt(Exception):
    """No further round can be played."""


class Downloads(Protocol):
    """What the model costs to send, which under a compressed downlink depends on what a client has already."""

    def download_bytes(self, clients: np.ndarray) -> np.ndarray | int: ...

    def downloaded(self, clients: np.ndarray) -> None: ...


class Dispatch:
    """Without a `fleet`, every client is always on and a job takes no time."""

    def __init__(
        self, work: Work, sizes: Sizes, downloads: Downloads, fleet: Fleet | None, seed: int, number: int, clock: int
    ) -> None:
        self._work, self._sizes, self._downloads, self._fleet, self._seed = work, sizes, downloads, fleet, seed
        self.number, self.clock = number, clock
        self.bytes_down = self.bytes_up = 0
        self._sent: dict[int, list[np.ndarray]] = {}  # by the round of their jobs, the clients that were sent one
        self._probed = np.zeros(0, int)  # the clients that have the model already
        self._ended: list[tuple[Jobs, Fate, int]] = []

    def rng(self, purpose: str) -> np.random.Generator:
        return _random.generator(self._seed, f"protocol: {purpose}", self.number)

    def on(self) -> np.ndarray:
        return self._fleet.on(self.clock) if self._fleet else np.ones(len(self._work.sizes), bool)

    def next_on(self, among: np.ndarray) -> int | None:
        if self._fleet:
            return self._fleet.next_on(self.clock, among)
        return self.clock if among.any() else None

    def wait(self) -> None:
        if self._fleet and not self.on().any():
            if (time := self.next_on(~self.on())) is None:
                self.halt(f"no client is ever on after {self.clock / MICROSECONDS:,.6g} simulated seconds")
            self.clock = time

    def halt(self, reason: str) -> NoReturn:
        raise Halt(reason)

    def send(
        self,
        clients: np.ndarray,
        model: Variables | Sequence[Variables],
        *,
        round: int | None = None,
        epochs: np.ndarray | None = None,
        models_down: int | np.ndarray = 1,
        models_up: int | np.ndarray = 1,
        forward_passes: int = 0,
    ) -> Jobs:
        work, clients, round = self._work, self._ids(clients), round or self.number
        zeros, steps = np.zeros(len(clients), int), np.zeros(len(clients), int)
        if epochs is not None:
            most = np.maximum(epochs, 1) * work.steps_per_epoch(clients)
            steps = np.where(most < work.steps(clients, zeros), most, 0)
        if len(self._probed):
            models_down, self._probed = models_down - np.isin(clients, self._probed), self._probed[:0]
        jobs = Jobs(
            client=clients,
            model=(model,) * len(clients) if isinstance(model, dict) else tuple(model),
            round=zeros + round,
            repeat=self._repeats(clients, round),
            steps=steps,
            rows=work.rows(clients, steps) + forward_passes * FORWARD_SHARE * work.sizes[clients],
            bytes_down=zeros + models_down * self._downloads.download_bytes(clients) + self._sizes.more_down,
            bytes_up=zeros + models_up * self._sizes.update + self._sizes.more_up,
            start=zeros + self.clock,
            end=zeros + self.clock,
            lost=zeros > 0,
        )
        if len(jobs.model) != jobs.size:
            raise InputError(f"the protocol sent {len(jobs.model)} models to {jobs.size} clients")
        if self._fleet:
            jobs = self._timed(jobs if (on := self.on()[clients]).all() else jobs.take(on))
        self._sent.setdefault(round, []).append(jobs.client)
        self.bytes_down += int(jobs.bytes_down.sum())
        self._downloads.downloaded(jobs.client)
        return jobs

    def gather(
        self, jobs: Jobs, *, first: int | None = None, deadline: float | None = None, late: Late = "drop"
    ) -> Jobs:
        if not jobs.size or not (self._fleet or first):
            return jobs
        last = jobs.end.max() if deadline is None else self.clock + round(deadline * MICROSECONDS)
        if late == "partial" and (jobs.end > last).any():
            jobs = self._shortened(jobs, last)
        used, finish = ~jobs.lost & (jobs.end <= last), min(jobs.end.max(), last)
        if first and used.sum() >= first:
            arrivals = self.rng("ties").permutation(np.flatnonzero(used))
            arrivals = arrivals[np.argsort(jobs.end[arrivals], kind="stable")]
            used[arrivals[first:]], finish = False, jobs.end[arrivals[first - 1]]
        self.clock = max(self.clock, int(finish))
        if used.all():
            return jobs
        lost, is_late = jobs.lost & (jobs.end <= finish), (jobs.end > last) & (finish == last)
        self.discard(jobs.take(lost), "lost")
        self.discard(jobs.take(is_late), "late")
        self.discard(jobs.take(~(used | lost | is_late)), "surplus")
        return jobs.take(used)

    def discard(self, jobs: Jobs, fate: Fate) -> None:
        self._end(jobs, fate)

    def count(self, *, models_down: int = 0, models_up: int = 0) -> float:
        self.bytes_down += models_down * self._sizes.model
        self.bytes_up += models_up * self._sizes.model
        return (models_down + models_up) * self._sizes.model / 1e6

    def job_log(self) -> dict[str, np.ndarray]:
        """The jobs that have ended, in that order. One that was given up on ends when the server stopped waiting."""
        ended = self._ended or [(self.send(self._probed[:0], {}), "accepted", 0)]
        entries = [
            {
                "client": jobs.client,
                "start": jobs.start,
                "end": np.minimum(jobs.end, given_up if given_up > jobs.start.max(initial=0) else self.clock),
                "staleness": np.maximum(self.number - jobs.round, 0),
                "steps": self._work.steps(jobs.client, jobs.steps),
                "rows": jobs.rows,
                "fate": np.where((jobs.steps > 0) & (fate == "accepted"), "partial", fate),
            }
            for jobs, fate, given_up in ended
        ]
        log = {name: np.concatenate([entry[name] for entry in entries]) for name in entries[0]}
        order = np.lexsort((log["client"], log["start"], log["end"]))
        seconds = {name: log[name] / MICROSECONDS if self._fleet else log[name] * np.nan for name in ("start", "end")}
        return {name: values[order] for name, values in (log | seconds).items()}

    def _end(self, jobs: Jobs, fate: Fate) -> None:
        if jobs.size:
            self._ended.append((jobs, fate, self.clock))
            self.bytes_up += int(jobs.bytes_up.sum()) if fate in _ARRIVE else 0

    def _charge_probe(self, clients: np.ndarray, rows: np.ndarray, values: int = 1) -> None:
        """Each client is sent the model once, does the work of training on `rows`, and answers with some values."""
        down = ~np.isin(clients, self._probed) * self._downloads.download_bytes(clients)
        self._probed = np.union1d(self._probed, clients)
        self._downloads.downloaded(clients)
        self.bytes_down += int(down[np.unique(clients, return_index=True)[1]].sum())
        self.bytes_up += len(clients) * values * VALUE_BYTES
        if self._fleet:
            self.clock += int(self._fleet.duration(clients, down, rows, values * VALUE_BYTES).max())

    def _timed(self, jobs: Jobs) -> Jobs:
        assert self._fleet
        end = jobs.start + self._fleet.duration(jobs.client, jobs.bytes_down, jobs.rows, jobs.bytes_up)
        return jobs._replace(end=end, lost=self._fleet.lost(jobs.client, jobs.start, end, jobs.round, jobs.repeat))

    def _shortened(self, jobs: Jobs, last: int) -> Jobs:
        """Give each late job the most whole steps that arrive by `last`, by bisection. With none, it stays late."""
        assert self._fleet
        work, clients = self._work, jobs.client
        other_rows = jobs.rows - work.rows(clients, jobs.steps)
        fitting, too_many = np.zeros(jobs.size, int), np.where(jobs.steps > 0, jobs.steps, work.longest_pass(clients))
        while (undecided := (jobs.end > last) & (too_many - fitting > 1)).any():
            middle = (fitting + too_many) // 2
            rows = other_rows + work.rows(clients, middle)
            fits = jobs.start + self._fleet.duration(clients, jobs.bytes_down, rows, jobs.bytes_up) <= last
            fitting, too_many = np.where(undecided & fits, middle, fitting), np.where(fits, too_many, middle)
        steps = np.where(fitting > 0, fitting, jobs.steps)
        return self._timed(jobs._replace(steps=steps, rows=other_rows + work.rows(clients, steps)))

    def _repeats(self, clients: np.ndarray, round: int) -> np.ndarray:
        if round not in self._sent:
            return np.zeros(len(clients), int)
        earlier = collections.Counter(np.concatenate(self._sent[round]).tolist())
        return np.array([earlier[client] for client in clients.tolist()], int)

    def _ids(self, clients: np.ndarray) -> np.ndarray:
        ids, count = np.asarray(clients), len(self._work.sizes)
        if ids.ndim != 1 or (len(ids) and (ids.dtype.kind not in "iu" or ids.min() < 0 or ids.max() >= count)):
            raise InputError(
                f"the protocol sent jobs to {clients!r:.80}, not a list of client ids from 0 to {count - 1}"
            )
        return ids.astype(int)
