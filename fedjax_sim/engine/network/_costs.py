"""What a job costs in rows and bytes. It follows from shapes, so it is known before the job runs."""

from typing import NamedTuple

import numpy as np

from fedjax_sim.algorithms.local_rule import Tree
from fedjax_sim.engine.executor._batches import MOST_STEPS, Batching
from fedjax_sim.engine.executor._passes import FORWARD, ROUNDING, TRAINING, Pass, Passes
from fedjax_sim.engine.executor._program import Results
from fedjax_sim.engine.variable_trees import count

VALUE_BYTES = 4
FORWARD_SHARE = FORWARD / TRAINING  # of the work of training on a row


class Sizes(NamedTuple):
    """In bytes: the shared layers, an update of them as it is encoded, and what goes down and up beside those."""

    model: int = 0
    update: int = 0
    more_down: int = 0
    more_up: int = 0

    @classmethod
    def of(cls, results: Results, broadcast: Tree, reported_losses: int, encoded: int | None) -> "Sizes":
        """The tally goes up, and the total that it adds to comes down. `encoded` is a compressed update's size."""
        down, up = count((results.tally, broadcast)), count((results.tally, results.report)) + reported_losses
        model = VALUE_BYTES * count(results.update)
        return cls(model, model if encoded is None else encoded, VALUE_BYTES * down, VALUE_BYTES * up)


class Work(NamedTuple):
    """The local rule's passes over a client's rows. A `limit` is on the steps of each pass; 0 is none."""

    passes: Passes
    batching: Batching
    sizes: np.ndarray

    def steps_per_epoch(self, clients: np.ndarray) -> np.ndarray:
        return -(-self.sizes[clients] // self.batching.size)

    def steps(self, clients: np.ndarray, limit: np.ndarray) -> np.ndarray:
        """Of a plain call of `client.train`."""
        return np.minimum(self.batching.steps_of(self.sizes[clients]), np.where(limit > 0, limit, MOST_STEPS))

    def noised_steps(self, clients: np.ndarray, limit: np.ndarray) -> np.ndarray:
        """Of all the passes that are DP-SGD."""
        limit, noised = np.where(limit > 0, limit, MOST_STEPS), (one for one in self.passes.training if one.is_noised)
        return sum((np.minimum(self._whole_steps(one, clients), limit) for one in noised), np.zeros_like(clients))

    def longest_pass(self, clients: np.ndarray) -> np.ndarray:
        return np.max([self._whole_steps(one, clients) for one in self.passes.training], axis=0)

    def rows(self, clients: np.ndarray, limit: np.ndarray) -> np.ndarray:
        """Every real row of every training pass, and a share of those of each forward pass."""
        sizes, per_epoch = self.sizes[clients], self.steps_per_epoch(clients)
        rows = self.passes.forward * FORWARD_SHARE * sizes
        for one in self.passes.training:
            steps = self._whole_steps(one, clients)
            epochs, rest = np.divmod(np.where(limit > 0, np.minimum(steps, limit), steps), per_epoch)
            rows = rows + one.work * epochs * sizes + one.work * rest * self.batching.size
        return rows

    def _whole_steps(self, one: Pass, clients: np.ndarray) -> np.ndarray:
        if one.epochs is not None:
            return np.ceil(one.epochs * self.steps_per_epoch(clients) - ROUNDING).astype(int)
        return self.batching.steps_of(self.sizes[clients]) if one.steps is None else np.full(len(clients), one.steps)
