"""Federated algorithms, and the parts that they are made of.

Every recipe takes `local`, `protocol`, `selection`, `preaggregator`, `aggregator`, `server` and `weighting`
to replace that part. Give a selector or an aggregator its options with `functools.partial`.
"""

from fedjax_sim.algorithms._asynchronous import fedasync, fedbuff
from fedjax_sim.algorithms._fedavg import centralised, fedavg, local, poc, rand
from fedjax_sim.algorithms._feddyn import feddyn
from fedjax_sim.algorithms._fednova import fednova
from fedjax_sim.algorithms._fedopt import fedadagrad, fedadam, fedavgm, fedyogi
from fedjax_sim.algorithms._fedprox import fedprox
from fedjax_sim.algorithms._moon import moon
from fedjax_sim.algorithms._oort import oort
from fedjax_sim.algorithms._personalised import ditto, fedbn, fedper
from fedjax_sim.algorithms._properties import AggregatorProperties, check_aggregator
from fedjax_sim.algorithms._qfedavg import qfedavg
from fedjax_sim.algorithms._remembering import fedvarp, mifa
from fedjax_sim.algorithms._scaffold import scaffold
from fedjax_sim.algorithms._topologies import dfedavg, ifca
from fedjax_sim.algorithms.aggregators import (
    StatefulAggregator,
    flatten,
    geometric_median,
    krum,
    mean,
    median,
    multi_krum,
    trimmed_mean,
)
from fedjax_sim.algorithms.algorithm import Algorithm
from fedjax_sim.algorithms.attacks import Attack, alie, gaussian, ipm, label_flip, no_attack, sign_flip
from fedjax_sim.algorithms.local_rule import Client, Fit, LocalRule
from fedjax_sim.algorithms.protocols._buffered import buffered
from fedjax_sim.algorithms.protocols._clustered import clustered
from fedjax_sim.algorithms.protocols._gossip import gossip
from fedjax_sim.algorithms.protocols._hierarchical import hierarchical
from fedjax_sim.algorithms.protocols.interface import Jobs, Protocol, Round
from fedjax_sim.algorithms.protocols.synchronous import synchronous
from fedjax_sim.algorithms.selectors import (
    StatefulSelector,
    by_size,
    cpow_d,
    everyone,
    poisson,
    pow_d,
    rpow_d,
    uniform,
)

__all__ = [
    "AggregatorProperties",
    "Algorithm",
    "Attack",
    "Client",
    "Fit",
    "Jobs",
    "LocalRule",
    "Protocol",
    "Round",
    "StatefulAggregator",
    "StatefulSelector",
    "alie",
    "buffered",
    "by_size",
    "centralised",
    "check_aggregator",
    "clustered",
    "cpow_d",
    "dfedavg",
    "ditto",
    "everyone",
    "fedadagrad",
    "fedadam",
    "fedasync",
    "fedavg",
    "fedavgm",
    "fedbn",
    "fedbuff",
    "feddyn",
    "fednova",
    "fedper",
    "fedprox",
    "fedvarp",
    "fedyogi",
    "flatten",
    "gaussian",
    "geometric_median",
    "gossip",
    "hierarchical",
    "ifca",
    "ipm",
    "krum",
    "label_flip",
    "local",
    "mean",
    "median",
    "mifa",
    "moon",
    "multi_krum",
    "no_attack",
    "oort",
    "poc",
    "poisson",
    "pow_d",
    "qfedavg",
    "rand",
    "rpow_d",
    "scaffold",
    "sign_flip",
    "synchronous",
    "trimmed_mean",
    "uniform",
]
