"""The channels during one round."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import optax

from fedjax_sim._errors import InputError
from fedjax_sim.algorithms import Jobs
from fedjax_sim.algorithms.local_rule import Variables
from fedjax_sim.engine.channels._channels import ChannelState
from fedjax_sim.engine.channels._receivers import Arrived
from fedjax_sim.engine.channels._uplink import Channel, Sender, first_states, through
from fedjax_sim.engine.compiling import jit
from fedjax_sim.engine.executor._batches import nonce
from fedjax_sim.engine.executor._client import sender_key, training_words
from fedjax_sim.engine.network._dispatch import Halt
from fedjax_sim.privacy.guarantee import CentralGuarantee, ClientGuarantee
from fedjax_sim.privacy.sampling import Sampling

if TYPE_CHECKING:
    from fedjax_sim.engine._setup import Setup


class Passage:
    """It replaces its `state` as the round goes on, and never alters the one that it was given."""

    def __init__(self, setup: "Setup", state: ChannelState, round: int) -> None:
        self._setup, self._channels, self._round = setup, setup.channels, round
        self.state, self.dials = state, setup.channels.dials(state)
        self._central = guarantee if isinstance(guarantee := setup.channels.guarantee, CentralGuarantee) else None
        self._norms: list[np.ndarray] = []  # of each set of updates, before it was clipped
        self._sums = 0
        self._drawn = np.zeros(0, int)  # the cohort that a central guarantee accounts for
        self._model = self._copy = None  # the server's and the clients', once a downlink has been opened

    @property
    def zeroes_failures(self) -> bool:
        """Whether an update that is not finite counts as zero. Ending the run would tell on its client."""
        return bool(self._channels.privacy and self._channels.privacy.is_user_level)

    @property
    def expected_cohort(self) -> float | None:
        """What the server's optimiser is told in place of the cohort's real size, where that must stay secret."""
        return self._central.sampling.cohort if self._central else None

    def open(self, model: Any) -> None:
        """Begin the round, whose jobs start from `model`."""
        if self.state.rounds and self._round > self.state.rounds:
            raise InputError(f"the noise was set for {self.state.rounds} rounds, so there can be no round after those")
        if (downlink := self._channels.downlink) and self.state.downlink:
            copies = downlink.advanced(self.state.downlink, model, self._round)
            self.state, self._model = self.state._replace(downlink=copies), model
            self._copy = model | {"params": optax.tree.cast_like(copies.params, model["params"])}

    def as_received(self, model: Any) -> Any:
        """The model that clients get when they are sent this one."""
        if self._copy is None:
            return model
        if model is not self._model:
            raise InputError("downlink keeps one copy of the server's model, and the protocol sent another model")
        return self._copy

    def download_bytes(self, clients: np.ndarray) -> np.ndarray | int:
        if self._channels.downlink and self.state.downlink:
            return self._channels.downlink.bytes_for(self.state.downlink, clients, self._round)
        return self._setup.sizes.model

    def downloaded(self, clients: np.ndarray) -> None:
        if self._copy is not None and self.state.downlink:
            self.state.downlink.download[clients] = self._round  # this round's own array

    def selected(self, cohort: np.ndarray, round: int, over_selection: float) -> None:
        if round == self._round and over_selection == 1:
            self._drawn = cohort

    def charge(self, jobs: Jobs) -> None:
        """Count the noised sums that these jobs are about to make."""
        if self._central and not self._central.privacy.unaccounted:
            self._require_drawn(jobs, self._central.sampling)
        if not isinstance(guarantee := self._channels.guarantee, ClientGuarantee):
            return
        sums, is_local = np.array(self.state.sums), guarantee.privacy.kind == "local"
        np.add.at(sums, jobs.client, 1 if is_local else self._setup.work.noised_steps(jobs.client, jobs.steps))
        if guarantee.privacy.epsilon and (over := sums > guarantee.exposure.most).any():
            raise Halt(
                f"client {over.argmax()} would pass its target ε, with more turns than the protocol's most_turns"
            )
        latest = self.state.latest if guarantee.privacy.unaccounted else self._with_fresh_noise(jobs)
        self.state = self.state._replace(sums=sums, latest=latest)

    def note(self, norms: np.ndarray | None) -> None:
        if norms is not None:
            self._norms.append(norms)

    def receive(self, honest: Variables, forged: Variables, jobs: Jobs) -> Variables:
        """A stack as the server uses it, from the one that was trained and the one that any attackers have left."""
        channels = self._channels
        if channels.of_attackers and forged is not honest:
            pairs = zip(jax.tree.leaves(honest), jax.tree.leaves(forged), strict=True)
            changed = np.any([np.not_equal(*pair).reshape(jobs.size, -1).any(axis=1) for pair in pairs], axis=0)
            forged = self._each(channels.of_attackers, forged, jobs, np.flatnonzero(changed))[0]
        if channels.on_the_server:
            forged, norms = self._each(channels.on_the_server, forged, jobs, np.arange(jobs.size))
            self.note(np.array(norms))
        return forged

    def require_plain_sum(self, is_plain: bool) -> None:
        """Hold a protocol that has vouched for central privacy to its word."""
        if self._central and not self._central.privacy.unaccounted and (self._sums or not is_plain):
            raise InputError("central privacy accounts for one plain sum a round, and the protocol asked for another")

    def finish(self, model: Variables, mean: Variables | None, clients: np.ndarray) -> Variables | None:
        """The update that the server steps by. Under central privacy, a round with nobody in it has one too."""
        if mean is None and self._central:
            mean = jax.tree.map(lambda leaf: np.zeros(leaf.shape, np.float32), model)
        if mean is None or self._channels.receiver is None:
            return mean
        norms = self._norms[-1] if self._norms and len(clients) else np.zeros(0)
        arrived = Arrived(mean["params"], clients, norms, nonce(self._round, self._sums))
        update, state = self._channels.receiver.finish(arrived, self.state.receiver)
        self.state, self._sums = self.state._replace(receiver=state), self._sums + 1
        return mean | {"params": update}

    def logs(self) -> dict[str, np.ndarray]:
        if not (self.zeroes_failures and self.dials):
            return {}
        norms = np.concatenate([np.zeros(0), *self._norms])
        finite = np.isfinite(norms)
        clipped = np.mean(norms[finite] > self.dials.clip) if finite.any() else np.nan
        logs = {"clip": self.dials.clip.item(), "clipped": clipped, "non_finite": np.sum(~finite)}
        return {name: np.asarray(value) for name, value in logs.items()}

    def _require_drawn(self, jobs: Jobs, sampling: Sampling) -> None:
        """Hold a protocol to the cohort that is accounted. Unless that may be everyone, the selector must draw it."""
        if len(np.unique(jobs.client)) < jobs.size:
            raise InputError("central privacy accounts for one update of a client in a sum, and the protocol took two")
        is_drawn = np.isin(jobs.client, self._drawn) & (jobs.round == self._round)
        if sampling.name not in ("all", "unknown") and not is_drawn.all():
            raise InputError(
                "central privacy accounts for the cohort that round.select(model) draws in each round, and the "
                f"protocol took an update of client {jobs.client[is_drawn.argmin()]} from outside it"
            )

    def _with_fresh_noise(self, jobs: Jobs) -> np.ndarray:
        """`state.latest` after these jobs. Two messages with the same noise would show their exact difference."""
        latest = np.array(self.state.latest)
        for client, *job in sorted(zip(jobs.client.tolist(), jobs.round.tolist(), jobs.repeat.tolist(), strict=True)):
            if job <= latest[client].tolist():
                raise InputError(
                    f"the protocol could make client {client} use its noise of round {job[0]} twice. Under privacy, "
                    "send a client each job in a call of its own, and train its jobs once each, in that order"
                )
            latest[client] = job
        return latest

    def _each(self, chain: tuple[Any, ...], stack: Variables, jobs: Jobs, rows: np.ndarray) -> tuple[Any, list]:
        """A row at a time, so that cohorts of every size share one compiled call."""
        setup, stack, norms = self._setup, jax.tree.map(np.array, stack), []
        send = _compiled(chain, setup.executor.program.objective.scope)
        for at in rows.tolist():
            words = training_words(setup.seed, int(jobs.round[at]), int(jobs.repeat[at]))
            update, norm = send(jax.tree.map(lambda leaf, at=at: leaf[at], stack), words, jobs.client[at], self.dials)
            for leaf, row in zip(jax.tree.leaves(stack), jax.tree.leaves(update), strict=True):
                leaf[at] = row
            norms.append(norm)
        return stack, norms


@functools.lru_cache(maxsize=16)
def _compiled(chain: tuple[Channel, ...], scope: object) -> Callable[..., Any]:
    def send(update: Variables, words: jax.Array, client: jax.Array, dials: Any) -> tuple[Variables, Any]:
        sent = through(chain, update, first_states(chain, update), Sender(client, sender_key(words, client), dials))
        return sent.update, sent.norm

    return jit(send, quick=True)
