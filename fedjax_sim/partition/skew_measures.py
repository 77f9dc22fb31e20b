"""How far apart clients are. Every client counts equally, and nothing is computed pair by pair.

HD, JSD, QHD and `emd_fedartml` are those of FedArtML (Jimenez et al. 2024).
"""

from typing import Any

import numpy as np

from fedjax_sim._errors import InputError
from fedjax_sim.partition._labels import encode

MAX_CELLS = 20_000_000
_NAMES = ("hd", "jsd", "emd", "emd_fedartml", "qhd", "qhd_scaled")


def measures(counts: Any) -> dict[str, float | None]:
    """Label and quantity skew of a (clients, classes) count matrix. With one client, all are `None`.

    Returns `hd`, `jsd`, `emd`, `emd_fedartml`, `qhd`, and `qhd_scaled` = √K · `qhd`.
    """
    counts = _checked_counts(counts)
    if len(counts) < 2:
        return dict.fromkeys(_NAMES)
    shares = counts / counts.sum(axis=1, keepdims=True)
    return {
        "hd": _root_spread(shares),
        "jsd": _jensen_shannon(shares),
        "emd": _mean_pair_gap(shares) / 2,
        "emd_fedartml": float(np.sqrt(_mean_pair_gap(np.sort(shares, axis=1)) / shares.shape[1])),
    } | _size_measures(counts)


def quantity_measures(sizes: np.ndarray) -> dict[str, float | None]:
    """`measures` without labels: only the quantity skew is defined."""
    return dict.fromkeys(_NAMES) | (_size_measures(sizes[:, None]) if len(sizes) > 1 else {})


def class_counts(labels: Any, owners: Any) -> np.ndarray:
    """The (clients, classes) count matrix, from each row's label and owner. Both axes are in sorted order."""
    (label, classes), (owner, clients) = encode(labels, "labels"), encode(owners, "owners")
    if len(label) != len(owner):
        raise InputError(f"there are {len(label)} labels but {len(owner)} owners")
    return tally(owner, label, len(clients), len(classes))


def tally(owner: np.ndarray, codes: np.ndarray, clients: int, kinds: int) -> np.ndarray:
    """(clients, kinds) how many rows of each kind each client owns."""
    check_cells(clients, kinds)
    return np.bincount(owner.astype(np.int64) * kinds + codes, minlength=clients * kinds).reshape(clients, kinds)


def check_cells(clients: int, kinds: int, what: str = "classes") -> None:
    if clients * kinds > MAX_CELLS:
        raise InputError(f"{clients:,} clients × {kinds:,} {what} is past the limit of {MAX_CELLS:,} counts")


def hellinger(counts: np.ndarray) -> float:
    """The root mean square of the Hellinger distances between all pairs of rows."""
    return _root_spread(counts / counts.sum(axis=1, keepdims=True))


def quantity_hellinger(counts: np.ndarray) -> float:
    """The same formula on each client's share of all rows. It stays below 1/√K."""
    return _root_spread(counts.sum(axis=1, keepdims=True) / counts.sum())


def hellinger_of_codes(owner: np.ndarray, codes: np.ndarray, sizes: np.ndarray) -> float:
    """`hellinger` from the occupied cells alone, for when there may be as many codes as rows."""
    clients, kinds = len(sizes), int(codes.max(initial=0)) + 1
    if clients * kinds <= 4 * len(codes):
        counts = np.bincount(owner * kinds + codes, minlength=clients * kinds)
        return _root_spread(counts.reshape(clients, kinds) / sizes[:, None])
    cells, counts = np.unique(owner * kinds + codes, return_counts=True)
    shares = counts / sizes[cells // kinds]
    root_sums = np.bincount(cells % kinds, np.sqrt(shares))
    return float(np.sqrt(np.clip((shares.sum() - (root_sums**2).sum() / clients) / (clients - 1), 0, 1)))


def _size_measures(counts: np.ndarray) -> dict[str, float | None]:
    qhd = quantity_hellinger(counts)
    return {"qhd": qhd, "qhd_scaled": qhd * len(counts) ** 0.5}


def _root_spread(shares: np.ndarray) -> float:
    # Half the mean squared distance between pairs is the sample variance about the mean.
    roots = np.sqrt(shares)
    roots -= roots[0].copy()  # so that identical clients give exactly 0
    return min(1.0, float(np.sqrt(roots.var(axis=0, ddof=1).sum())))


def _jensen_shannon(shares: np.ndarray) -> float:
    gap = _entropy(shares.mean(axis=0)) - _entropy(shares) / len(shares)
    return float(np.sqrt(np.clip(gap / np.log2(len(shares)), 0, 1)))


def _entropy(shares: np.ndarray) -> float:
    present = shares[shares > 0]
    return float(-(present * np.log2(present)).sum())


def _mean_pair_gap(rows: np.ndarray) -> float:
    """The mean L1 distance between pairs: in a sorted column, the step after i values separates i(K − i) pairs."""
    clients = len(rows)
    below = np.arange(1.0, clients)
    steps = np.diff(np.sort(rows, axis=0), axis=0).sum(axis=1)
    return float((steps * below * (clients - below)).sum() / (clients * (clients - 1) / 2))


def _checked_counts(counts: Any) -> np.ndarray:
    try:
        matrix = np.asarray(counts, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"counts should be a (clients, classes) matrix of numbers ({error})") from None
    if matrix.ndim != 2 or not matrix.size:
        raise InputError(f"counts should be a (clients, classes) matrix (got shape {matrix.shape})")
    if not np.isfinite(matrix).all() or (matrix < 0).any():
        raise InputError("counts should be finite and not negative")
    if (empty := np.flatnonzero(matrix.sum(axis=1) == 0)).size:
        raise InputError(f"client {empty[0]} is empty, so it has no class shares to compare")
    return matrix
