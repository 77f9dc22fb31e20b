"""What a run carries from round to round, and what it logs."""

from typing import Any, NamedTuple

import numpy as np

from fedjax_sim.algorithms._local_rule import Tree, Variables
from fedjax_sim.engine._program import Memory


class State(NamedTuple):
    """All that a run carries. A round returns a new state, and leaves the old one usable.

    Attributes:
        round: the number of rounds done.
        variables: the global model.
        server: the server optimiser's state.
        aggregator: the aggregator's state, if it has one.
        total: the running sum of the local rule's tallies, such as SCAFFOLD's server control.
        memories: by client id, for those that have trained: `.rule` (the local rule's memory), `.private` (the
            layers that it keeps) and `.optimizers`.
        last_loss: (K,) each client's training loss when it last took part; infinite before that.
        selected: (K,) how many rounds each client has taken part in.
    """

    round: int
    variables: Variables
    server: Tree
    aggregator: Tree
    total: Tree
    memories: dict[int, Memory]
    last_loss: np.ndarray
    selected: np.ndarray
    protocol: Any = None


class RoundInfo(NamedTuple):
    """What happened in one round.

    Attributes:
        cohort: the ids of the selected clients, ascending.
        train_loss: their training losses, averaged by size.
        seconds: wall time, without compilation.
        mb: megabytes sent, down and up.
        logs: what the aggregator logged.
        diverged: an honest client's model, or the new global one, is not finite or has a negative variance.
        fault: if it diverged, a sentence that names the array that went bad, and why.
    """

    cohort: np.ndarray
    train_loss: float
    seconds: float
    mb: float
    logs: dict[str, Any]
    diverged: bool
    fault: str | None = None
    mb_up: float = 0.0
    mb_down: float = 0.0
    clock: float | None = None
    jobs: dict[str, np.ndarray] | None = None
    halted: str | None = None
