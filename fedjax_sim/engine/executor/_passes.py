"""How a rule goes over a client's rows, as tracing it showed. A job's cost follows from that before it runs."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax

FORWARD, TRAINING = 1, 3  # the work of a pass over a row, in forward passes
ROUNDING = 1e-3  # of steps: 0.8 × 5 is 4, whatever the last bit


class Meter:
    """Counts the work of passes through the model as they are traced."""

    def __init__(self) -> None:
        self.work = 0


class Pass(NamedTuple):
    """One call of `train`.

    Attributes:
        epochs: its own, if it has any.
        steps: likewise.
        work: that of a step, over a plain step's.
        trained: the structure and the shapes of what the run's optimiser moved; None if it had one of its own.
        is_noised: whether it is DP-SGD.
    """

    epochs: float | None
    steps: int | None
    work: float
    trained: tuple[Any, tuple[jax.ShapeDtypeStruct, ...]] | None
    is_noised: bool = False


@jax.tree_util.register_static
@dataclass(frozen=True)
class Passes:
    """All that a rule does in a job.

    Attributes:
        forward: counts the passes that only measure.
        known: false if some call's length was computed.
        reads: what it does that may void a guarantee of privacy: it reads its "share" of all rows, or its "rows"
            beyond one gradient a step; draws its own "batches"; or takes an unknown number of "steps".
    """

    training: tuple[Pass, ...] = ()
    forward: int = 0
    known: bool = True
    reads: frozenset[str] = frozenset()
