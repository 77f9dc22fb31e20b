"""The named methods that have no server, or several models on it."""

from typing import Unpack

from fedjax_sim._options import Count, Fraction, checked
from fedjax_sim.algorithms.algorithm import Algorithm, Parts, with_parts
from fedjax_sim.algorithms.protocols._clustered import Models, clustered
from fedjax_sim.algorithms.protocols._gossip import gossip
from fedjax_sim.algorithms.protocols._graphs import Graph

_FIXED = {"protocol": "this method is its protocol; give the protocol's options to the algorithm"}


@checked
def dfedavg(
    *, graph: Graph = "ring", degree: Count | None = None, probability: Fraction | None = None, **parts: Unpack[Parts]
) -> Algorithm:
    """FedAvg without a server: each node averages its model with its neighbours' on a graph (Sun et al. 2021)."""
    protocol = gossip(graph=graph, degree=degree, probability=probability)
    fixed = _FIXED | {"weighting": "the mixing weights keep the plain mean, so clients weigh equally"}
    return with_parts(Algorithm(protocol=protocol, weighting="uniform", fixed=fixed), **parts)


@checked
def ifca(*, models: Models = 2, **parts: Unpack[Parts]) -> Algorithm:
    """FedAvg on several models, of which each client takes the one with its lowest loss (Ghosh et al. 2020)."""
    return with_parts(Algorithm(protocol=clustered(models=models), weighting="uniform", fixed=_FIXED), **parts)
