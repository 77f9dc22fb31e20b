"""One run in memory, from Python objects."""

import functools
import logging
from collections.abc import Callable
from typing import Any, Literal

import pandas as pd

from fedjax_sim.algorithms import Algorithm
from fedjax_sim.algorithms.local_rule import Variables
from fedjax_sim.engine import State
from fedjax_sim.engine.variable_trees import without
from fedjax_sim.experiment._standing import Progress
from fedjax_sim.experiment._training import Monitor, Training, describe, fairness_of
from fedjax_sim.experiment.progress import display
from fedjax_sim.partition import Clients


class Result:
    """What `simulate` returns.

    Attributes:
        history: a row per round from 0, with the columns of history.csv.
        variables: the trained global model, batch statistics included. Layers that stay on the clients are left out:
            `simulation.client_variables(state, client)` has them.
        status: "done", or "diverged", in which case the rest describes the last finite round.
        diverged_round: the round in which it diverged, or None.
        halted: why it could not go on to its last round, such as that no device will ever be on again, or None.
        state: the last state or, under early stopping, the best. `simulation.round` can go on from it.
        simulation: the stepping API of this run.
        aggregator_log: what the parts logged per client, by round and client.
    """

    def __init__(self, training: Training, progress: Progress) -> None:
        self._training, self._progress = training, progress
        self.history = training.history(progress)
        self.state, self.simulation = training.kept(progress), training.simulation
        self.variables: Variables = without(self.state.variables, self.simulation.setup.executor.program.private_layers)
        self.diverged_round = progress.diverged_round
        self.halted = progress.halted
        self.status: Literal["done", "diverged"] = "diverged" if self.diverged_round else "done"
        self.aggregator_log = progress.aggregator_log()

    @functools.cached_property
    def clients(self) -> pd.DataFrame:
        """A row per client, with the columns of clients.csv."""
        return self._training.client_table(self._progress, scored=True)

    @functools.cached_property
    def jobs(self) -> pd.DataFrame:
        """A row per job, with the columns of jobs.csv. Empty for a plain run, which logs none."""
        return self._progress.jobs()

    @property
    def fairness(self) -> dict[str, Any]:
        """How the clients' own scores are spread."""
        return fairness_of(self.clients)

    @property
    def durability(self) -> dict[str, Any] | None:
        """For how many `rounds` an attack's success outlived its stop, and whether `at_least`; None if it had none."""
        return self._training.durability(self._progress)

    @functools.cached_property
    def privacy(self) -> dict[str, Any] | None:
        """The guarantee, what it does not cover and any audit, as summary.json has them; None without `privacy`."""
        return self._training.privacy(self._progress)

    def __repr__(self) -> str:
        return f"Result({self.status}, {describe(self._progress, self._training.rounds)})"


def simulate(
    clients: Clients,
    model: Any,
    algorithm: Algorithm | None = None,
    *,
    rounds: int,
    evaluate_every: int = 1,
    patience: int | None = None,
    min_delta: float = 0.0,
    monitor: Monitor = "score",
    finetune_epochs: int = 0,
    finetune_layers: Literal["all", "head"] = "all",
    finetune_when: Literal["end", "always"] = "end",
    callback: Callable[[dict[str, Any], State], Any] | None = None,
    progress: bool | None = None,
    **settings: Any,
) -> Result:
    """Train `model` on `clients` for some rounds.

    Args:
        clients: from a partitioner.
        model: any Linen or NNX module that maps a batch to outputs.
        algorithm: from `fedjax_sim.algorithms`; FedAvg by default.
        rounds: how many.
        evaluate_every: score every this many rounds, and after the last.
        patience: stop after this many evaluations without a gain on the validation rows, and keep the best model.
        min_delta: the least gain that counts.
        monitor: whether a gain is in the "score" (accuracy, NMAE or MAE) or in the "loss".
        finetune_epochs: afterwards, also score each client with the model fine-tuned on its own rows.
        finetune_layers: "head" fine-tunes only the last dense layer.
        finetune_when: "always" also does it at each evaluation, for the history. It works on copies.
        callback: `(row, state)`, called with each row of the history.
        progress: show progress on stderr; by default only on a terminal or in a notebook.
        settings: those of `Simulation`, such as `optimizer`, `epochs`, `batch_size` and `seed`.
    """
    training = Training(
        clients,
        model,
        algorithm,
        rounds=rounds,
        evaluate_every=evaluate_every,
        finetune_epochs=finetune_epochs,
        finetune_layers=finetune_layers,
        finetune_when=finetune_when,
        callback=callback,
        patience=patience,
        min_delta=min_delta,
        monitor=monitor,
        **settings,
    )
    with display(rounds, progress) as show:
        for reached in training.run():
            show(reached.state.round, describe(reached, rounds))
    if reached.diverged_round:
        logging.getLogger("fedjax_sim").warning(
            "the run diverged in round %d: %s", reached.diverged_round, reached.fault
        )
    elif reached.halted:
        logging.getLogger("fedjax_sim").warning("the run halted in round %d: %s", reached.state.round, reached.halted)
    return Result(training, reached)
