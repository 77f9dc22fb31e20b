"""The server's side of one round: all that clients send passes here, through any attackers and then any defence."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from fedjax_sim._calling import TO_BROADCAST, TO_FINISH, Offer
from fedjax_sim._errors import InputError
from fedjax_sim.algorithms import Attack, aggregation
from fedjax_sim.algorithms.aggregation import DefenceState, Logs
from fedjax_sim.algorithms.local_rule import Tree, Variables
from fedjax_sim.engine._side_jobs import Measuring
from fedjax_sim.engine.server import _attacking, _tallies
from fedjax_sim.engine.server._selection import random_key
from fedjax_sim.engine.server._server import Server, Uploads

Measure = Callable[[Measuring, Variables, np.ndarray | None], tuple[np.ndarray, Tree]]
"""`(function, model, clients) -> (clients, rows)`. Without clients, it is all those that are on."""


class Ledger(NamedTuple):
    """The fields of `State` that are kept here."""

    preaggregator: tuple[Tree, ...]
    aggregator: Tree
    server_rule: Tree
    total: Tree
    tallies: Tree


@dataclass
class Desk:
    """It replaces its `ledger` as the round goes on, and never alters one.

    Attributes:
        whole: the whole global model; None in a rehearsal, which trains nothing.
        log: takes numbers, and arrays with a value for each client of the latest uploads.
    """

    server: Server
    attack: Attack
    ledger: Ledger
    whole: Variables | None
    measure: Measure
    log: Callable[[Logs], None]

    def receive(self, model: Variables, uploads: Uploads) -> Uploads:
        """Stacked uploads as they arrive, once any attackers have replaced theirs."""
        if jax.tree.leaves(uploads.tallies):
            weights = self.server.federation.weights[uploads.clients]
            uploads = uploads._replace(tallies=_tallies.per_weight(uploads.tallies, weights))
        return uploads._replace(
            updates=self._forged("update", uploads.updates, model, uploads),
            tallies=self._forged("tally", uploads.tallies, model, uploads),
            reports=self._forged("report", uploads.reports, model, uploads),
        )

    def add_sum(self, tally: Tree) -> None:
        """Add tallies that were summed as their groups finished."""
        if tally is not None:
            self.ledger = self.ledger._replace(total=jax.tree.map(np.add, self.ledger.total, tally))

    def add_tallies(self, model: Variables, received: Uploads) -> None:
        total, parts, federation = self.ledger.total, self.ledger.tallies, self.server.federation
        if not jax.tree.leaves(total):
            return
        if parts is None:
            total = _tallies.plain_total(total, received.tallies, federation.weights[received.clients])
        else:
            everyone = Uploads(np.arange(len(federation.sizes)), received.nonce)
            total, parts = _tallies.defended_total(
                total,
                parts,
                received.tallies,
                received.clients,
                lambda rows: self.server.average(rows, model, everyone),
            )
        self.ledger = self.ledger._replace(total=total, tallies=parts)

    def aggregate(self, model: Variables, received: Uploads) -> Variables:
        offered = self.server.offers(model, received, self.whole, "aggregator")
        update, state, logs = self.server.aggregate(received.updates, received.clients, self._defence_state, offered)
        self.ledger = self.ledger._replace(preaggregator=state.steps, aggregator=state.rule)
        self.log(logs)
        return update

    def broadcast(self, model: Variables, cohort: Uploads) -> Tree:
        """The message that this cohort's jobs are sent."""
        rule = self.server.algorithm.server_rule
        return self._hook(TO_BROADCAST, rule.broadcast, model, model, cohort) if rule and rule.broadcast else None

    def finish(self, start: Variables, stepped: Variables, received: Uploads) -> Variables:
        """The model that is scored."""
        rule = self.server.algorithm.server_rule
        return self._hook(TO_FINISH, rule.finish, stepped, start, received) if rule and rule.finish else stepped

    @property
    def _defence_state(self) -> DefenceState:
        return DefenceState(self.ledger.preaggregator, self.ledger.aggregator)

    def _hook(self, offer: Offer, hook: Callable[..., Any], model: Variables, start: Variables, cohort: Uploads) -> Any:
        def measure(function: Measuring, w: Variables, *, everyone: bool = False) -> Tree:
            clients, rows = self.measure(function, w, None if everyone else cohort.clients)
            return self._forged("measurement", rows, start, Uploads(clients, cohort.nonce, np.zeros_like(clients)))

        logs: dict[str, Any] = {}
        offered = self.server.offers(start, cohort, self.whole, offer.part) | {
            "measure": lambda: measure,
            "average": lambda: lambda rows: self.server.average(rows, start, cohort),
            "log": lambda: logs.update,
        }
        result = offer.call(hook, offered, model, aggregation.copied(self.ledger.server_rule))
        if not (isinstance(result, tuple) and len(result) == 2):
            first = "message" if offer is TO_BROADCAST else "model"
            raise InputError(f"a server rule's {offer.part} must return ({first}, state)")
        state = aggregation.next_state(self.ledger.server_rule, result[1], "the server rule")
        self.ledger = self.ledger._replace(server_rule=state)
        if offer is TO_BROADCAST and any(map(np.ndim, logs.values())):
            raise InputError("a server rule's broadcast can log only single numbers, as no client has trained yet")
        self.log(aggregation.checked_logs(logs, len(cohort.clients), "the server rule"))
        return result[0]

    def _forged(self, message: str, sent: Tree, model: Variables, uploads: Uploads) -> Tree:
        server = self.server
        if not (self.attack.send and jax.tree.leaves(sent) and self.attack.acts_in(uploads.nonce[0])):
            return sent
        if not (malicious := server.federation.attackers[uploads.clients]).any():
            return sent
        offered = server.offers(model, uploads, self.whole, "trial")

        def defence(trial: Tree) -> Tree:
            """Its key is fixed, and is not the server's. It leaves no state and no log."""
            if message == "update":
                return server.aggregate(trial, uploads.clients, self._defence_state, offered)[0]
            return server.average(trial, model, uploads)

        logs: dict[str, Any] = {}
        purpose = "attack" if message == "update" else f"attack on a {message}"
        more = {"defence": lambda: defence, "log": lambda: logs.update}
        key = random_key(server.seed, purpose, *uploads.nonce)
        sent = _attacking.forged(self.attack, message, sent, malicious, key, model, offered | more)
        if message == "update":
            self.log(aggregation.checked_logs(logs, len(malicious), "the attack"))
        return sent
