"""FedAvg, its partial-participation variants, and the two baselines that bracket it."""

from functools import partial
from typing import Any, Literal, Unpack

from fedjax_sim._options import Count, Fraction, checked
from fedjax_sim.algorithms.algorithm import Algorithm, Parts, with_parts
from fedjax_sim.algorithms.selectors import by_size, cpow_d, pow_d, rpow_d

_SERVER_PARTS = ("preaggregator", "aggregator", "server")


def fedavg(**parts: Unpack[Parts]) -> Algorithm:
    """The size-weighted mean of locally trained models (McMahan et al. 2017)."""
    return with_parts(Algorithm(), **parts)


@checked
def rand(*, fraction: Fraction = 0.7, **parts: Unpack[Parts]) -> Algorithm:
    """FedAvg on a fraction of the clients, drawn in proportion to their size."""
    return with_parts(Algorithm(selection=partial(by_size, fraction=fraction)), **parts)


@checked
def poc(
    *,
    fraction: Fraction = 0.5,
    d: Count | None = None,
    variant: Literal["pow_d", "cpow_d", "rpow_d"] = "pow_d",
    **parts: Unpack[Parts],
) -> Algorithm:
    """Power-of-Choice: FedAvg on the highest-loss clients among d candidates (Cho, Wang and Joshi 2022)."""
    selector: Any = {"pow_d": pow_d, "cpow_d": cpow_d, "rpow_d": rpow_d}[variant]
    return with_parts(Algorithm(selection=partial(selector, fraction=fraction, d=d)), **parts)


def centralised(**parts: Unpack[Parts]) -> Algorithm:
    """One model on the pooled data, with as much work a round as all the clients do, and its optimiser state kept."""
    fixed = dict.fromkeys(
        ("protocol", "selection", *_SERVER_PARTS), "centralised training has no clients and no server"
    )
    return with_parts(Algorithm(baseline="pooled", fixed=fixed), **parts)


def local(**parts: Unpack[Parts]) -> Algorithm:
    """Each client trains alone, with its optimiser state kept."""
    fixed = dict.fromkeys(_SERVER_PARTS, "local training sends nothing to a server")
    alone = "local training shares no model"
    return with_parts(Algorithm(private=tuple, baseline="alone", fixed=fixed, needs_one_start=alone), **parts)
