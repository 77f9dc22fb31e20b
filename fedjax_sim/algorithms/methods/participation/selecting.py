"""FedAvg on a part of the clients."""

from functools import partial
from typing import Any, Literal, Unpack

from fedjax_sim._options import Count, Fraction, checked
from fedjax_sim.algorithms.algorithm import Algorithm, Parts, with_parts
from fedjax_sim.algorithms.selectors import by_size, cpow_d, pow_d, rpow_d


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
