"""How long an attack lasts, and how well a rule tells attackers from honest clients."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fedjax_sim.analysis.run_metrics import History, evaluated

REJECTION_RATES = ("rejected_attackers", "rejected_honest")


class Durability(NamedTuple):
    """Attributes: `at_least` says that the run ended before the attack's success fell."""

    rounds: int
    at_least: bool


def durability(history: History, stop: int) -> Durability:
    """For how many rounds after `stop` the attack's success was seen to stay at a half or more."""
    rounds, success = evaluated(history, "attack_success")
    rounds, success = rounds[rounds > stop], success[rounds > stop]
    lasting = rounds[np.cumsum(success < 0.5) == 0]
    return Durability(int(lasting[-1] - stop) if len(lasting) else 0, len(lasting) == len(rounds))


class Rejections(NamedTuple):
    """Counts of updates, pooled over the rounds so far: the attackers', and then the honest clients'."""

    rejected: tuple[int, ...] = (0, 0)
    judged: tuple[int, ...] = (0, 0)

    def after(self, by_client: Mapping[str, np.ndarray] | None) -> "Rejections":
        """With one more round's log, if a rule has said there whom it `rejected`."""
        if not by_client or "rejected" not in by_client:
            return self
        rejected, attacker = np.asarray(by_client["rejected"], float), np.asarray(by_client["attacker"], bool)
        sides = [rejected[side & ~np.isnan(rejected)] for side in (attacker, ~attacker)]
        return Rejections(
            tuple(count + int(np.count_nonzero(side)) for count, side in zip(self.rejected, sides, strict=True)),
            tuple(count + len(side) for count, side in zip(self.judged, sides, strict=True)),
        )

    def rates(self) -> dict[str, float]:
        """Nothing, until some update has been judged."""
        counts = zip(REJECTION_RATES, self.rejected, self.judged, strict=True) if any(self.judged) else ()
        return {name: float(rejected / judged) if judged else math.nan for name, rejected, judged in counts}
