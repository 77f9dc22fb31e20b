"""From a simulation's `privacy`, `compression` and `downlink` to its channels, or to a refusal."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from fedjax_sim._calling import TO_FINISH
from fedjax_sim._errors import InputError
from fedjax_sim.algorithms import Algorithm
from fedjax_sim.algorithms.local_rule import Variables
from fedjax_sim.compression import Compressor
from fedjax_sim.engine.channels import _review
from fedjax_sim.engine.channels._channels import Channels
from fedjax_sim.engine.channels._downlink import Downlink
from fedjax_sim.engine.channels._receivers import Auditing, NoisySum, RunningMean, WithCanaries
from fedjax_sim.engine.channels._uplink import Channel, Clip, Compress, Dials, Noise
from fedjax_sim.engine.network._costs import VALUE_BYTES
from fedjax_sim.engine.variable_trees import count
from fedjax_sim.privacy import Privacy
from fedjax_sim.privacy.auditing import Canaries
from fedjax_sim.privacy.guarantee import CentralGuarantee, ClientGuarantee, Exposure
from fedjax_sim.privacy.sampling import Sampling

if TYPE_CHECKING:
    from fedjax_sim.engine._setup import Settings, Setup


def uplink_of(settings: "Settings", summed: bool) -> tuple[Channel, ...]:
    """Local noise comes before compression. Central clipping comes last, since rounding can lengthen an update."""
    kind = settings.privacy and settings.privacy.kind
    before: list[Channel] = [Clip(), Noise()] if kind == "local" else []
    after: list[Channel] = [Clip()] if kind == "central" and summed else []  # a stack is clipped by the server
    if not (compressor := settings.compression):
        return (*before, *after)
    feedback = _feedback_of(compressor)
    return (*before, Compress(compressor, feedback, shrinks=feedback != "none"), *after)


def made_up_dials(privacy: Privacy | None, clients: int) -> Dials | None:
    """They have the shapes of the real ones, which are known only once the local rule has been traced."""
    if privacy is None:
        return None
    return Dials(np.float32(1), None if privacy.kind == "central" else np.ones(clients, np.float32))


def weighted_for(privacy: Privacy | None, algorithm: Algorithm) -> Algorithm:
    """Sizes are part of a user's data, so a recipe's own weighting by size gives way."""
    if not (privacy and privacy.is_user_level):
        return algorithm
    if privacy.size_cap and algorithm.asked_weighting == "uniform":
        raise InputError("privacy.size_cap weighs clients by their sizes, and weighting is uniform; drop one of them")
    return algorithm._replace(weighting="size" if privacy.size_cap else algorithm.asked_weighting or "uniform")


def require_messages(settings: "Settings", algorithm: Algorithm, shared: Variables) -> None:
    """Refuse a channel for which the algorithm has nothing to send."""
    privacy, protocol = settings.privacy, algorithm.protocol
    used = {
        "compression": settings.compression,
        "downlink": settings.downlink,
        f"{privacy and privacy.kind} privacy": privacy and privacy.is_user_level,
    }
    for what in (what for what, is_used in used.items() if is_used):
        if algorithm.baseline == "pooled" or "params" not in shared:
            raise InputError(f"{what} acts on the weights that are sent, and this algorithm sends none")
        if protocol.peer_to_peer and what != "local privacy":
            raise InputError(f"{what} needs a server, and under this protocol nodes send each other whole models")


def message_bytes(compressor: Compressor, shared: Variables, shrinks: bool) -> int:
    """Batch statistics go as they are."""
    others = count(shared) - count(shared["params"])
    return -(-compressor.bits(shared["params"], shrinks) // 8) + VALUE_BYTES * others


def upload_bytes(compressor: Compressor | None, shared: Variables) -> int | None:
    return message_bytes(compressor, shared, _feedback_of(compressor) != "none") if compressor else None


def compressed(setup: "Setup") -> Channels:
    """The channels of `compression` and `downlink`."""
    channels, compressor = Channels(downlink=_downlink(setup)), setup.settings.compression
    if compressor is None:
        return channels
    # Shrunk, a message that could have been sent goes through as it is.
    channels = replace(channels, feedback=_feedback_of(compressor), of_attackers=(Compress(compressor, "none", True),))
    if channels.feedback != "ef21":
        return channels
    _require_plain_mean(setup, "compression.feedback: ef21")
    return replace(channels, receiver=RunningMean(setup.federation.weights))


def with_privacy(setup: "Setup") -> Channels:
    """`setup.channels`, and what the run's privacy adds to them."""
    if (privacy := setup.settings.privacy) is None:
        return setup.channels
    sampling = Sampling.of(setup.algorithm.selection, len(setup.federation.sizes), len(setup.selector.trial))
    if (reasons := _review.voiding(setup, privacy, sampling)) and not privacy.unaccounted:
        raise InputError(
            f"this run would void its {privacy.kind} privacy: {'; and '.join(reasons)}. "
            "To run it all the same, with no ε, set privacy.unaccounted to true"
        )
    if privacy.needs_rounds and not setup.settings.rounds:
        raise InputError("a target ε and correlated noise depend on the length of the run: give Simulation `rounds`")
    values = count(setup.shared(setup.network.shapes).get("params"))
    channels = replace(
        setup.channels,
        canaries=Canaries(privacy.canaries, values, setup.seed) if privacy.canaries else None,
        rounds=setup.settings.rounds if privacy.needs_rounds else None,
        voided_by=tuple(reasons),
        not_covered=tuple(_review.not_covered(setup, privacy, sampling)),
    )
    auditing = Auditing(channels.canaries, sampling, setup.seed) if channels.canaries else None
    if privacy.kind == "central":
        return _central(setup, channels, CentralGuarantee.of(privacy, sampling, setup.settings.rounds), auditing)
    return _on_clients(setup, channels, privacy, sampling, auditing)


def _central(setup: "Setup", channels: Channels, guarantee: CentralGuarantee, auditing: Auditing | None) -> Channels:
    if channels.receiver:
        raise InputError("compression.feedback: ef21 and central privacy each define the server's sum; use ef")
    sizes, cap = setup.federation.sizes, guarantee.privacy.size_cap
    weights = np.minimum(sizes / cap, 1) if cap else np.ones(len(sizes))
    on_sum, on_count = guarantee.deviations()
    if auditing:
        values = count(setup.shared(setup.network.shapes)["params"])
        auditing.warn_of(auditing.canaries.count * guarantee.sampling.rate / values, on_sum**2)
    receiver = NoisySum(guarantee, weights, on_sum, on_count, auditing, setup.seed)
    on_the_server = () if setup.executor.summed else (Clip(),)
    return replace(channels, guarantee=guarantee, receiver=receiver, on_the_server=on_the_server)


def _on_clients(
    setup: "Setup", channels: Channels, privacy: Privacy, sampling: Sampling, auditing: Auditing | None
) -> Channels:
    if auditing and channels.receiver:
        raise InputError("privacy.audit adds its canaries to the cohort's mean, and ef21 takes none; use ef")
    if auditing:
        _require_plain_mean(setup, "the audit of local privacy")
    sizes, rounds = setup.federation.sizes, setup.settings.rounds
    everyone, is_local = np.arange(len(sizes)), privacy.kind == "local"
    rates = np.ones(len(sizes)) if is_local else np.minimum(setup.work.batching.size / sizes, 1)
    each_turn = np.ones_like(everyone) if is_local else setup.work.noised_steps(everyone, np.zeros_like(everyone))
    most = each_turn * sampling.most_turns(rounds * setup.algorithm.protocol.most_turns) if rounds else None
    guarantee = ClientGuarantee.of(privacy, Exposure(rates, most), len(sizes) if is_local else int(sizes.sum()))
    if auditing is None:
        return replace(channels, guarantee=guarantee)
    auditing.warn_of(auditing.canaries.count, len(sizes))
    receiver = WithCanaries(Dials(np.float32(privacy.clip), guarantee.noise[:1].astype(np.float32)), auditing)
    return replace(channels, guarantee=guarantee, receiver=receiver)


def _feedback_of(compressor: Compressor) -> str:
    if compressor.feedback == "auto":
        return "ef" if compressor.biased else "none"
    return compressor.feedback


def _require_plain_mean(setup: "Setup", what: str) -> None:
    algorithm = setup.algorithm
    if algorithm.replaces("aggregator") or algorithm.replaces("preaggregator") or algorithm.server_rule:
        raise InputError(f"{what} is defined only for the plain mean, with no other aggregator and no server rule")
    if not algorithm.protocol.one_start:
        raise InputError(f"{what} needs the synchronous protocol, with its one mean a round")


def _downlink(setup: "Setup") -> Downlink | None:
    if (compressor := setup.settings.downlink) is None:
        return None
    protocol, rule = setup.algorithm.protocol, setup.algorithm.server_rule
    if protocol.models_for or not (protocol.one_start or protocol.models_in_flight):
        raise InputError("downlink keeps one copy of the server's model, and this protocol sends several models")
    if rule and rule.finish and "measure" in TO_FINISH.asked_by(rule.finish, 2):
        raise InputError("downlink sends one model a round, and this algorithm's server sends another after its step")
    shared, changes = setup.shared(setup.network.shapes), compressor.feedback != "none"
    size, scope = message_bytes(compressor, shared, changes), setup.executor.program.objective.scope
    return Downlink(compressor, changes, size, setup.sizes.model, setup.seed, scope)
