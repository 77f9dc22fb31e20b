"""The global model's loss on chosen clients, for a selector that asks."""

from dataclasses import dataclass

import numpy as np

from fedjax_sim import _random
from fedjax_sim.engine import _variables
from fedjax_sim.engine._cohort import Trainer
from fedjax_sim.engine._inference import infer
from fedjax_sim.engine._program import Memory
from fedjax_sim.engine._state import State
from fedjax_sim.engine._stopwatch import untimed


@dataclass(frozen=True)
class Probe:
    trainer: Trainer
    state: State
    fresh: Memory
    compiled: set[int | None]  # the sizes of chunk that have been used in any round

    def __call__(self, ids: np.ndarray, one_batch: bool) -> np.ndarray:
        """Each client's mean loss, on all its training rows or on one batch of them."""
        trainer, state, federation = self.trainer, self.state, self.trainer.federation
        rows = [federation.rows[federation.starts[k] :][: federation.sizes[k]] for k in ids]
        if one_batch:
            draws = (_random.generator(trainer.seed, "probe", state.round + 1, int(k)) for k in ids)
            rows = [
                np.sort(rng.permutation(own)[: trainer.batching.size]) for rng, own in zip(draws, rows, strict=True)
            ]
        jobs = [(state.variables, np.concatenate(rows))]
        if self.fresh.private:  # there is no complete global model
            held = (state.memories.get(int(k), self.fresh).private for k in ids)
            jobs = [(_variables.overlay(state.variables, own), part) for own, part in zip(held, rows, strict=True)]
        objective, store, y = trainer.program.objective, federation.store, federation.labels
        most = 256 if one_batch or self.fresh.private else None  # a few rows should not be padded to a large chunk
        if most not in self.compiled:
            with untimed():
                infer(objective, jobs[0][0], store.x, y, rows[0][:1], 1, most)
            self.compiled.add(most)
        losses = np.concatenate([infer(objective, v, store.x, y, part, trainer.threads, most)[1] for v, part in jobs])
        if store.class_weights is not None:
            losses = losses * np.asarray(store.class_weights)[y[np.concatenate(rows)]]
        counts = [len(part) for part in rows]
        return np.bincount(np.repeat(np.arange(len(ids)), counts), losses) / counts
