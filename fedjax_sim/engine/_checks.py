"""Checking a simulation's arguments, and its parts against each other, before any training."""

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from fedjax_sim._calling import TO_ATTACKS, TO_BROADCAST, TO_FINISH
from fedjax_sim._errors import InputError
from fedjax_sim._options import Count, Probability, check_value
from fedjax_sim.algorithms import Algorithm, Attack, Client, LocalRule, Protocol, ServerRule
from fedjax_sim.algorithms.local_rule import Variables
from fedjax_sim.algorithms.optimizers import is_optimizer
from fedjax_sim.engine import _moving, _rehearsal
from fedjax_sim.engine.server._desk import Ledger
from fedjax_sim.engine.server._server import Uploads, needs_stack
from fedjax_sim.partition import Clients

if TYPE_CHECKING:
    from fedjax_sim.engine._setup import Settings, Setup


def check_arguments(clients: Any, algorithm: Any, settings: "Settings") -> None:
    optimizer, attack = settings.optimizer, settings.attack
    if not isinstance(clients, Clients):
        raise InputError(f"clients must come from a partitioner, such as partition.iid(data), not {clients!r:.80}")
    if not len(clients.data.y_test):
        raise InputError("these clients were split from labels alone, or without test rows; training needs a dataset")
    if not isinstance(algorithm, Algorithm):
        raise InputError(f"algorithm must be a recipe's result, such as algorithms.fedavg(), not {algorithm!r:.80}")
    if not isinstance(algorithm.local, LocalRule):
        raise InputError(f"local must be an algorithms.LocalRule, not {algorithm.local!r:.80}")
    if not isinstance(algorithm.protocol, Protocol):
        raise InputError(f"protocol must be an algorithms.Protocol, such as buffered(), not {algorithm.protocol!r:.80}")
    if not isinstance(algorithm.server_rule, ServerRule | None):
        raise InputError(f"server_rule must be an algorithms.ServerRule, not {algorithm.server_rule!r:.80}")
    members = sorted(name for name in (*Client.__annotations__, *vars(Client)) if not name.startswith("_"))
    on_offer = f". The client has these on offer: {', '.join(members)}"
    _check_call(algorithm.local.run, "a local rule's run", ("client", "w", "memory", "total"), on_offer)
    if algorithm.server_rule and algorithm.server_rule.start:
        _check_call(algorithm.server_rule.start, "a server rule's start", ("w", "state"))
    if not is_optimizer(algorithm.server):
        raise InputError(f"server must be an Optax optimiser, not {algorithm.server!r:.80}")
    bare = getattr(optimizer, "__module__", "").startswith("optax.") and callable(optimizer)
    if bare or not is_optimizer(optimizer(1) if callable(optimizer) else optimizer):
        raise InputError("optimizer must be an Optax optimiser, such as optax.sgd(0.1), or map the round to one")
    if not isinstance(attack, Attack):
        raise InputError(f"attack must be an algorithms.Attack, such as algorithms.sign_flip(), not {attack!r:.80}")
    check_value(Probability, attack.fraction, "attack.fraction")
    if check_value(Count, attack.start, "attack.start") > (
        check_value(Count | None, attack.stop, "attack.stop") or np.inf
    ):
        raise InputError(f"the attack would never act: attack.stop, {attack.stop}, is before its start, {attack.start}")
    if attack.relabel and (attack.start > 1 or attack.stop):
        raise InputError("an attack's relabel acts for the whole run; with a start or a stop, use its poison")
    if attack.send:
        TO_ATTACKS.checked(attack.send, 3)
    if settings.epochs and settings.steps:
        raise InputError("give epochs or steps, not both")
    if settings.keep_optimizer and "keep_optimizer" in algorithm.fixed:
        raise InputError(f"keep_optimizer cannot be changed here: {algorithm.fixed['keep_optimizer']}")
    if algorithm.baseline == "pooled" and (attack.send or settings.devices is not None):
        what = "sends no updates, so there are none to attack" if attack.send else "has no devices; set devices to null"
        raise InputError(f"centralised training {what}")


def _check_call(function: Callable[..., Any], who: str, arguments: tuple[str, ...], hint: str = "") -> None:
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError as error:
        raise InputError(f"{who} is called with ({', '.join(arguments)}), and cannot be: {error}{hint}") from error


def check_setup(setup: "Setup") -> None:
    """Try the parts together, on made-up values."""
    algorithm, executor, cohort = setup.algorithm, setup.executor, setup.usual_cohort
    _check_protocol(setup)
    seen_at_once = len(setup.selector.trial) if algorithm.protocol.peer_to_peer else len(set(cohort))
    _check_attack(setup.settings.attack, setup.federation.attackers, max(seen_at_once, 1))
    setup.require_memory(rounds=1)
    _moving.check_client(executor, carried=executor.program.keep_optimizer)
    if params := setup.shared(setup.network.shapes).get("params"):
        _moving.check_server(algorithm.server, params)
    _check_guard(setup)
    if needs_stack(algorithm, setup.settings.attack) or algorithm.replaces("protocol") or algorithm.server_rule:
        _rehearse(setup, cohort)


def _check_protocol(setup: "Setup") -> None:
    algorithm, shapes = setup.algorithm, setup.executor.shapes
    reason = algorithm.needs_one_start
    if not reason and jax.tree.leaves(shapes.tally):
        reason = "its local rule keeps a total over clients that share a start, as SCAFFOLD's does"
    if not reason and algorithm.server_rule:
        reason = "its server rule acts once a round, on the server's one model"
    if reason and not algorithm.protocol.one_start:
        raise InputError(f"this algorithm needs the synchronous protocol: {reason}")
    if algorithm.protocol.check:
        algorithm.protocol.check(algorithm)
    if setup.fleet and not shapes.passes.known:
        raise InputError(
            "a job's time must be known before it runs, and this algorithm's work is not. A rule must give train "
            "`epochs` as a number; fedala does so with first_epochs: 1"
        )


def _check_guard(setup: "Setup") -> None:
    """Refuse an attack that would get past the defence by what is sent beside the updates."""
    rule = setup.algorithm.server_rule or ServerRule()
    hooks = (TO_BROADCAST, rule.broadcast), (TO_FINISH, rule.finish)
    averages = any(hook and "average" in offer.checked(hook, 2) for offer, hook in hooks)
    attack = setup.settings.attack
    is_attacked = (attack.send or attack.poison or attack.relabel) and setup.federation.attackers.any()
    if is_attacked and (averages or jax.tree.leaves(setup.executor.shapes.tally)) and setup.server.unguarded_for:
        raise InputError(
            "this algorithm's server also averages what clients send beside their updates, and an aggregator that "
            f"needs {min(setup.server.unguarded_for)} cannot judge that, so the attackers would get past it. "
            "Choose another aggregator or algorithm"
        )


def _rehearse(setup: "Setup", cohort: np.ndarray) -> None:
    """Make the first state and aggregate once, so that a wrong result is named at once."""
    state, attack = setup.state_from(_rehearsal.made_up_variables(setup.server)), setup.settings.attack
    setup.require_memory(rounds=1, state=state)
    ledger = Ledger(*(getattr(state, name) for name in Ledger._fields))
    uploads = Uploads(cohort, (1,), setup.work.steps(cohort, np.zeros_like(cohort)))
    _rehearsal.rehearse(
        setup.server, attack, ledger, uploads, setup.executor.shapes, needs_stack(setup.algorithm, attack)
    )
    if setup.side_jobs.most_measured:
        setup.require_memory(rounds=1, state=state)


def _check_attack(attack: Attack, attackers: np.ndarray, cohort: int) -> None:
    """Refuse an attack that could not be what was asked for in any cohort of this size."""
    count, honest = int(attackers.sum()), int((~attackers).sum())
    if not count or not (attack.send or attack.relabel or attack.poison):
        return
    if len(attackers) == 1 and attack.fraction < 1:
        raise InputError(f"an attack.fraction of {attack.fraction} needs at least 2 clients, and there is 1")
    possible = range(max(cohort - honest, 1), min(count, cohort) + 1)
    if attack.can_forge and not any(attack.can_forge(f, cohort - f) for f in possible):
        raise InputError(
            f"this attack would never act, with {count} of {len(attackers)} clients attacking and {cohort} in a round: "
            "it forges its update from those of at least 2 honest clients, alie without z needs an honest "
            "majority, and fang_krum 3 more honest clients than attackers. "
            "Use more clients a round, or lower attack.fraction"
        )


def fitting(variables: Any, shapes: Variables) -> Variables:
    """`variables` in the model's types, if they have its layers and shapes."""
    given, wanted = (
        {jax.tree_util.keystr(p): leaf for p, leaf in jax.tree.leaves_with_path(t)} for t in (variables, shapes)
    )
    for path in wanted | given:
        found, needed = (f"shape {np.shape(tree[path])}" if path in tree else "nothing" for tree in (given, wanted))
        if found != needed:
            raise InputError(
                f"the initial weights do not fit the model: at {path} they have {found}, and it has {needed}"
            )
    leaves = (np.asarray(given[path], leaf.dtype) for path, leaf in wanted.items())
    return jax.tree.unflatten(jax.tree.structure(shapes), leaves)
