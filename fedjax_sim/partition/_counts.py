"""Splits as (clients, kinds) count matrices, which are cheap to draw and redraw. Rows are dealt once, at the end."""

import numpy as np

from fedjax_sim.data.cuts import sorted_shuffle


def log_dirichlet(alpha: float, shape: int | tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Logs of Gamma(α) draws, whose softmax is Dirichlet. The draws themselves underflow to 0 when α is small."""
    return np.log(rng.standard_gamma(alpha + 1, shape)) - rng.standard_exponential(shape) / max(alpha, 1e-300)


def cut(total: int, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Whole numbers that sum to `total`, each within 1 of its share.

    The boundaries are rounded down, as in FedArtML. With fewer rows than clients, that would deny the first client
    every such class and give the last a row of each, so then they share a random offset.
    """
    running = np.cumsum(weights, dtype=np.float64)
    offset = rng.random() if total < len(weights) else 0
    ends = np.minimum((running / running[-1] * total + offset).astype(np.int64), total)
    ends[1:] -= ends[:-1].copy()
    return ends


def dirichlet_counts(
    totals: np.ndarray, clients: int, balance: bool, alpha: float, rng: np.random.Generator
) -> np.ndarray:
    """Each kind in turn is shared by Dirichlet(α). With `balance`, a client that has its N/K rows gets no more."""
    counts = np.zeros((len(totals), clients), np.int64)
    held, fair_share = np.zeros(clients, np.int64), totals.sum() / clients
    logs = log_dirichlet(alpha, counts.shape, rng)
    for kind in np.flatnonzero(totals):
        row = np.where(held < fair_share, logs[kind], -np.inf) if balance else logs[kind]
        counts[kind] = cut(totals[kind], np.exp(row - row.max()), rng)
        held += counts[kind]
    return counts.T


def topped_up(counts: np.ndarray, min_size: int, rng: np.random.Generator) -> np.ndarray:
    """`counts` with small clients raised to `min_size`, from the others' spare rows of the kind they hold most."""
    counts, sizes = counts.copy(order="F"), counts.sum(axis=1)
    while (short := np.flatnonzero(sizes < min_size)).size:
        available = counts[sizes > min_size].any(axis=0)
        liking = counts[short] + rng.random((len(short), len(available)))
        wanted = np.where(available, liking, -1).argmax(axis=1)
        for kind in np.unique(wanted):
            takers = short[wanted == kind]
            need, spare = min_size - sizes[takers], np.clip(sizes - min_size, 0, counts[:, kind])
            if moved := min(need.sum(), spare.sum()):
                change = -_apportion(moved, spare)
                change[takers] += _apportion(moved, need)
                counts[:, kind] += change
                sizes += change
    return counts


def rounded(amounts: np.ndarray) -> np.ndarray:
    """Whole counts within 1 of `amounts`, whose columns sum to whole numbers.

    Column sums stay exact. Each client's rounding error carries on to the next kind, which keeps its size close.
    """
    columns = np.ascontiguousarray(amounts.T)
    counts = (columns + 1e-9).astype(np.int64)
    owed = np.zeros(len(amounts))
    for exact, whole in zip(columns, counts, strict=True):
        rest = exact - whole
        owed += rest
        if extra := round(rest.sum()):
            lucky = np.argpartition(np.where(rest > 1e-9, -owed, np.inf), extra - 1)[:extra]
            whole[lucky] += 1
            owed[lucky] -= 1
    return counts.T


def deal(codes: np.ndarray, counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(N,) owners, such that client k gets `counts[k, c]` random rows of those with code c."""
    owner = np.empty(len(codes), np.int64)
    kinds, clients = np.nonzero(counts.T)
    owner[sorted_shuffle(codes, rng)] = np.repeat(clients, counts[clients, kinds])
    return owner


def equal_blocks(rows: int, blocks: int) -> np.ndarray:
    """(rows,) ascending block numbers; the blocks' sizes differ by at most 1."""
    return np.arange(rows) * blocks // max(rows, 1)


def _apportion(total: int, limits: np.ndarray) -> np.ndarray:
    """`total` shared in proportion to `limits`, in integers so that rounding can exceed none of them."""
    return np.diff(np.cumsum(limits) * total // limits.sum(), prepend=0)
