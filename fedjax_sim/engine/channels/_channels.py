"""A simulation's channels: which there are, and the state that the server keeps for them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fedjax_sim.algorithms.local_rule import Tree, Variables
from fedjax_sim.engine.channels._downlink import Copies, Downlink
from fedjax_sim.engine.channels._receivers import Receiver, as_vector
from fedjax_sim.engine.channels._uplink import Channel, Dials
from fedjax_sim.privacy import Audit, Privacy, audit
from fedjax_sim.privacy.auditing import Canaries
from fedjax_sim.privacy.guarantee import CentralGuarantee, ClientGuarantee, Guarantee, statement_of, summary_of


class ChannelState(NamedTuple):
    """Each field is None in a run that has no use for it.

    Attributes:
        rounds: those for which the noise was set, by a target ε or for its correlation.
        sums: (K,) how many noised sums each client has made: its turns, or under DP-SGD its steps.
        latest: (K, 2) the round and the repeat of each client's latest such job, from which its noise followed.
        receiver: that of the server's end of the uplink, such as the clipping norm.
        downlink: the model as the clients have it.
    """

    rounds: int | None = None
    sums: np.ndarray | None = None
    latest: np.ndarray | None = None
    receiver: Tree = None
    downlink: Copies | None = None


@dataclass(frozen=True)
class Channels:
    """With no arguments, every message arrives as it was sent.

    Attributes:
        feedback: that of the uplink's compressor, if there is one.
        of_attackers: the chain that turns what an attacker has forged into a message that could have been sent.
        on_the_server: the chain that a stack of updates goes through once it has arrived.
        rounds: those for which the noise was set, if it depends on them.
        voided_by: what an unaccounted run has been let off.
    """

    feedback: str | None = None
    of_attackers: tuple[Channel, ...] = ()
    on_the_server: tuple[Channel, ...] = ()
    receiver: Receiver | None = None
    downlink: Downlink | None = None
    guarantee: Guarantee | None = None
    canaries: Canaries | None = None
    rounds: int | None = None
    voided_by: tuple[str, ...] = ()
    not_covered: tuple[str, ...] = ()

    @property
    def privacy(self) -> Privacy | None:
        return self.guarantee.privacy if self.guarantee else None

    def init(self, model: Variables, clients: int) -> ChannelState:
        clients_add_noise = isinstance(self.guarantee, ClientGuarantee)
        return ChannelState(
            self.rounds,
            np.zeros(clients, np.int64) if clients_add_noise else None,
            np.zeros((clients, 2), np.int64) if clients_add_noise else None,
            self.receiver.init(model["params"]) if self.receiver else None,
            self.downlink.init(model, clients) if self.downlink else None,
        )

    def dials(self, state: ChannelState) -> Dials | None:
        if isinstance(self.guarantee, CentralGuarantee):
            return Dials(np.float32(state.receiver["clip"]))
        if isinstance(self.guarantee, ClientGuarantee):
            return Dials(np.float32(self.guarantee.privacy.clip), self.guarantee.noise.astype(np.float32))
        return None

    def spent(self, round: int, state: ChannelState) -> dict[str, float]:
        """The ε so far, for the history."""
        guarantee = self.guarantee
        return guarantee.spent(round, state.sums) if guarantee and not guarantee.privacy.unaccounted else {}

    def spent_by_client(self, state: ChannelState) -> dict[str, np.ndarray]:
        guarantee = self.guarantee
        return guarantee.by_client(state.sums) if guarantee and not guarantee.privacy.unaccounted else {}

    def summary(self, round: int, sums: np.ndarray | None) -> dict[str, Any] | None:
        """Without the clients' `sums`, it is for clients that take every turn that they can."""
        if self.guarantee is None:
            return None
        summary = summary_of(self.guarantee, round, sums)
        lists = {"voided_by": list(self.voided_by), "not_covered": list(self.not_covered)}
        return {"statement": statement_of(summary)} | summary | lists

    def audit(self, first: Variables, last: Variables) -> Audit:
        """Of the shared layers before and after training."""
        assert self.canaries and self.guarantee
        scores = self.canaries.scores(as_vector(last["params"])[0] - as_vector(first["params"])[0])
        delta, fit_spread = self.guarantee.accountant.delta, self.guarantee.privacy.audit_spread
        return audit(scores, delta=delta, fit_spread=fit_spread)
