"""What a client does in a round: the interface between a local rule and the training loop."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import optax

Tree = Any
Variables = dict[str, Any]
"""A model's arrays by collection: `params`, and `batch_stats` or others where it has them."""

Loss = Callable[[jax.Array, jax.Array], jax.Array]
Penalty = Callable[[Tree, jax.Array, Tree, jax.Array], jax.Array]


class Fit(NamedTuple):
    """The outcome of local training.

    Attributes:
        variables: the trained model.
        loss: the mean loss over the examples seen, without any penalty.
        steps: the number of optimiser steps.
        mean_grad: the mean of the gradients handed to the optimiser, penalty included.
    """

    variables: Variables
    loss: jax.Array
    steps: jax.Array
    mean_grad: Tree


Outcome = tuple[Fit, Tree, Tree, Tree]


class Client(Protocol):
    """What a local rule is handed. Its arrays are traced: one compiled program serves every client.

    Attributes:
        id: the client's number.
        size: its training rows.
        steps: its steps in one call of `train`.
        share: its part of all training rows, n_k / N.
        weight: `share`, or 1 / K under uniform weighting.
        population: K, the number of clients.
        round: the current round, from 1.
        key: a random key of this client and round.
        optimizer: the local optimiser of this round.
    """

    id: jax.Array
    size: jax.Array
    steps: jax.Array
    share: jax.Array
    weight: jax.Array
    population: jax.Array
    round: jax.Array
    key: jax.Array
    optimizer: optax.GradientTransformation

    def train(
        self,
        start: Variables,
        penalty: Penalty | None = None,
        per_example: Tree = None,
        *,
        loss: Loss | None = None,
        epochs: int | None = None,
    ) -> Fit:
        """Run the local epochs from `start`.

        Args:
            start: the variables to start from.
            penalty: `(params, features, rows, mask) -> scalar`, added to each batch's loss. `features` is the batch's
                input to the last dense layer, `rows` its rows of `per_example`, and `mask` marks its real examples.
            per_example: arrays with a row per example of this client, as `features` returns them.
            loss: `(outputs, labels) -> (batch,)`, in place of the run's loss.
            epochs: whole passes over the client's rows, in place of the run's epochs or steps. Passes beyond the
                run's own repeat their order.
        """

    def loss(self, variables: Variables) -> jax.Array:
        """The mean loss on all of this client's training rows, in inference mode."""

    def features(self, variables: Variables) -> jax.Array:
        """The input of the last dense layer for each of this client's rows, in inference mode, then padding."""

    def class_counts(self) -> jax.Array:
        """(classes,) how many training rows of each class this client has."""


def _nothing(w: Variables) -> None:
    return None


def _train(client: Client, w: Variables, memory: Tree, total: Tree) -> Outcome:
    return client.train(w), memory, None, None


class LocalRule(NamedTuple):
    """A client's side of an algorithm. With no arguments it is FedAvg's: train from the global model.

    Attributes:
        init: `(initial variables) -> memory`, what a client holds before it first trains.
        run: `(client, w, memory, total) -> (fit, memory, report, tally)`. The aggregator may ask for the reports.
            The server adds the tallies to `total`, which it sends to every selected client.
        personal: `(w, memory) -> variables`, the model on which this client is scored.
        init_total: `(initial variables) -> total`, shaped like a tally.
    """

    init: Callable[[Variables], Tree] = _nothing
    run: Callable[[Client, Variables, Tree, Tree], Outcome] = _train
    personal: Callable[[Variables, Tree], Variables] | None = None
    init_total: Callable[[Variables], Tree] = _nothing
