"""What a run carries from round to round, and what it logs."""

from typing import Any, NamedTuple

import numpy as np

from fedjax_sim.algorithms.local_rule import Tree, Variables
from fedjax_sim.engine.channels._channels import ChannelState
from fedjax_sim.engine.executor._program import Memory


class State(NamedTuple):
    """All that a run carries. A round returns a new state, and leaves the old one usable.

    Attributes:
        round: the number of rounds done.
        clock: the simulated time, in microseconds; 0 without devices.
        variables: the global model.
        protocol: the protocol's state, such as the jobs in flight or each node's model.
        selector: the selector's state, if it has one.
        preaggregator: for each step before the aggregator, its state if it has one.
        aggregator: the aggregator's state, if it has one.
        server: the server optimiser's state.
        server_rule: the state of the algorithm's `ServerRule`, such as FedProto's prototypes.
        total: the running sum of the local rule's tallies, such as SCAFFOLD's server control.
        tallies: under a defence, each client's part of that sum.
        memories: by client id, for those that have trained: `.rule` (the local rule's memory), `.private` (the
            layers that it keeps), `.optimizers` and `.uplink` (a compressor's feedback).
        selected: (K,) how many of each client's jobs have been accepted.
        last_round: (K,) the round of the last of them; 0 before the first.
        last_loss: (K,) its training loss; infinite before the first.
        last_squared_loss: (K,) the mean of its rows' squared losses, if the selector asks for that.
        channels: what the server keeps for privacy and compression, such as the clipping norm.
    """

    round: int
    clock: int
    variables: Variables
    protocol: Tree
    selector: Tree
    preaggregator: tuple[Tree, ...]
    aggregator: Tree
    server: Tree
    server_rule: Tree
    total: Tree
    tallies: Tree
    memories: dict[int, Memory]
    selected: np.ndarray
    last_round: np.ndarray
    last_loss: np.ndarray
    last_squared_loss: np.ndarray
    channels: ChannelState = ChannelState()


class RoundInfo(NamedTuple):
    """What happened in one round.

    Attributes:
        cohort: the clients whose jobs were accepted, ascending. It may be empty, or hold a client twice.
        train_loss: their training losses, averaged by size.
        seconds: wall time, without compilation.
        mb_down: megabytes sent to clients.
        mb_up: megabytes that arrived from them.
        logs: what the parts logged, and any diagnostics: numbers, or arrays in the order of `cohort`.
        clock: the simulated seconds at its end; None without devices.
        jobs: for each job that ended, in that order, its `client`, `start`, `end`, `staleness`, `steps`, `rows` and
            `fate`. None under the plain protocol without devices, where every job is accepted.
        fault: if it diverged, a sentence that names the array that went bad, and why.
        halted: if no further round can be played, a sentence that says why.
    """

    cohort: np.ndarray
    train_loss: float
    seconds: float
    mb_down: float
    mb_up: float
    logs: dict[str, Any]
    clock: float | None = None
    jobs: dict[str, np.ndarray] | None = None
    fault: str | None = None
    halted: str | None = None

    @property
    def mb(self) -> float:
        """Megabytes in both directions."""
        return round(self.mb_down + self.mb_up, 6)

    @property
    def diverged(self) -> bool:
        """An honest client's model, or the new global one, is not finite or has a negative variance."""
        return self.fault is not None
