"""Federated algorithms, and the parts that they are made of.

Every recipe takes `selection`, `preaggregator`, `aggregator`, `server`, `weighting`, `local` and `keep_optimizer`
to replace that part. Give a selector or an aggregator its options with `functools.partial`.
"""

from fedjax_sim.algorithms._aggregators import (
    StatefulAggregator,
    flatten,
    geometric_median,
    krum,
    mean,
    median,
    multi_krum,
    trimmed_mean,
)
from fedjax_sim.algorithms._algorithm import Algorithm
from fedjax_sim.algorithms._attacks import Attack, alie, gaussian, ipm, label_flip, no_attack, sign_flip
from fedjax_sim.algorithms._fedavg import centralised, fedavg, local, poc, rand
from fedjax_sim.algorithms._feddyn import feddyn
from fedjax_sim.algorithms._fednova import fednova
from fedjax_sim.algorithms._fedopt import fedadagrad, fedadam, fedavgm, fedyogi
from fedjax_sim.algorithms._fedprox import fedprox
from fedjax_sim.algorithms._jobs import Jobs as Jobs
from fedjax_sim.algorithms._local_rule import Client, Fit, LocalRule
from fedjax_sim.algorithms._moon import moon
from fedjax_sim.algorithms._personalised import ditto, fedbn, fedper
from fedjax_sim.algorithms._properties import AggregatorProperties, check_aggregator
from fedjax_sim.algorithms._qfedavg import qfedavg
from fedjax_sim.algorithms._scaffold import scaffold
from fedjax_sim.algorithms._selectors import by_size, cpow_d, everyone, pow_d, rpow_d, uniform

__all__ = [
    "AggregatorProperties",
    "Algorithm",
    "Attack",
    "Client",
    "Fit",
    "LocalRule",
    "StatefulAggregator",
    "alie",
    "by_size",
    "centralised",
    "check_aggregator",
    "cpow_d",
    "ditto",
    "everyone",
    "fedadagrad",
    "fedadam",
    "fedavg",
    "fedavgm",
    "fedbn",
    "feddyn",
    "fednova",
    "fedper",
    "fedprox",
    "fedyogi",
    "flatten",
    "gaussian",
    "geometric_median",
    "ipm",
    "krum",
    "label_flip",
    "local",
    "mean",
    "median",
    "moon",
    "multi_krum",
    "no_attack",
    "poc",
    "pow_d",
    "qfedavg",
    "rand",
    "rpow_d",
    "scaffold",
    "sign_flip",
    "trimmed_mean",
    "uniform",
]
