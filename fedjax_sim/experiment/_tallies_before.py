"""Runs from the releases in which a local rule's tallies went past the defence, and attackers left them honest."""

from typing import TYPE_CHECKING, Any

from fedjax_sim.experiment._identity import Checksums

if TYPE_CHECKING:
    from fedjax_sim.experiment._training import Training

FINDING = "tallies_are_contested"
_LATER_CHECKSUM = "clients"  # which those releases did not take


def are_contested(training: "Training") -> bool:
    """Whether the run has tallies, and a defence or an attacker that acts on them."""
    import jax

    setup = training.simulation.setup
    forged = setup.settings.attack.send is not None and setup.federation.attackers.any()
    return bool(jax.tree.leaves(setup.executor.shapes.tally)) and bool(setup.server.guard or forged)


def staleness(before: Checksums, findings: dict[str, Any]) -> str | None:
    """Going on with such a run, or pooling it with new ones, would mix two algorithms."""
    if findings.get(FINDING) and _LATER_CHECKSUM not in before:
        return "it was made by an earlier release, in which tallies were neither defended nor attacked"
    return None
