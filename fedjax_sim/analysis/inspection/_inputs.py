"""Figures of what a few clients' inputs look like."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedjax_sim.analysis.inspection._names import evenly, short
from fedjax_sim.data.tables.encoding import input_names
from fedjax_sim.partition import Clients
from fedjax_sim.partition.skew_measures import hellinger

_CLIENTS = 6
_ROWS = 2000
_CANDIDATES = 100
_IMAGES = 12


def feature_histograms(clients: Clients) -> Figure | None:
    """The mean input, the target of a regression, and the single inputs that tell the shown clients apart best."""
    data = clients.data
    if not data.x_train.size:
        return None
    shown = _chosen(clients)
    most = min(_ROWS, max(20, 4_000_000 // data.x_train[0].size))
    rows = [clients.indices[k][evenly(clients.sizes[k], most)] for k in shown]
    inputs = [np.asarray(data.scaling(data.x_train[own]), np.float32).reshape(len(own), -1) for own in rows]
    panels = {"mean input of a row": [x.mean(axis=1) for x in inputs]}
    if data.task == "regression":
        panels["target"] = [data.y_train[own] for own in rows]
    names = list(input_names(data.preprocessing["inputs"])) if data.preprocessing else []
    candidates = {j: [x[:, j] for x in inputs] for j in evenly(inputs[0].shape[1], _CANDIDATES)}
    for j in sorted(candidates, key=lambda j: -_difference(candidates[j]))[: 4 - len(panels)]:
        panels[f"input {j}" + (f": {short(names[j], 30)}" if names else "")] = candidates[j]

    figure = Figure(figsize=(7.2, 4.6 if len(panels) > 2 else 2.6))
    for place, (name, samples) in enumerate(panels.items(), 1):
        ax = figure.add_subplot(1 + (len(panels) > 2), 2, place)
        edges, counts = _histograms(samples)
        lines = [ax.stairs(count / count.sum(), edges, linewidth=1.2) for count in counts]
        ax.set(xlabel=name, ylabel="share of rows" if place % 2 else "")
        ax.locator_params(axis="x", nbins=5)
    figure.legend(lines, [short(clients.names[k]) for k in shown], title="client", loc="outside right center")
    figure.suptitle(f"Inputs as the model sees them{_sampled(shown, clients)}: the mean, and those that differ most")
    return figure


def sample_images(clients: Clients) -> Figure | None:
    """A strip of images per client, spread over its rows in class order."""
    data = clients.data
    if data.x_train.ndim != 4:
        return None
    shown = _chosen(clients)
    figure = Figure(figsize=(7.2, 0.5 + 0.6 * len(shown)))
    # One grey scale for everyone, from the clean test images, so that noise shows as noise.
    clean = (data.x_test if len(data.x_test) else data.x_train)[:200]
    low, high = float(clean.min()), float(clean.max())
    for ax, k in zip(figure.subplots(len(shown), squeeze=False)[:, 0], shown, strict=True):
        own = clients.indices[k][np.argsort(data.y_train[clients.indices[k]], kind="stable")]
        images = data.x_train[own[evenly(len(own), _IMAGES)]].astype(np.float32)
        _strip(ax, ((images - low) / (high - low or 1)).clip(0, 1))
        ax.set_ylabel(short(clients.names[k]), rotation=0, ha="right", va="center")
    figure.suptitle(f"Sample images of each client{_sampled(shown, clients)}")
    return figure


def _chosen(clients: Clients) -> list[int]:
    """Corrupted clients first, leaving room for clean ones, then an even spread from the first to the last."""
    corrupted = list(dict.fromkeys(client for client, _ in clients.corruptions))[: _CLIENTS - 2]
    others = np.setdiff1d(np.arange(len(clients)), corrupted)
    return sorted([*corrupted, *others[evenly(len(others), _CLIENTS - len(corrupted))].tolist()])


def _sampled(shown: list[int], clients: Clients) -> str:
    return f" ({len(shown)} of {len(clients):,} clients)" if len(shown) < len(clients) else ""


def _histograms(samples: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Shared edges, and (clients, bins) counts. The outer half percents fall into the end bins."""
    pooled = np.concatenate(samples).astype(np.float64)
    low, high = np.quantile(pooled, [0.005, 0.995])
    if low == high:
        low, high = min(pooled.min(), low - 0.5), max(pooled.max(), high + 0.5)
    edges = np.linspace(low, high, int(np.clip(np.sqrt(len(pooled) / len(samples)), 8, 30)) + 1)
    return edges, np.array([np.histogram(sample.astype(np.float64).clip(low, high), edges)[0] for sample in samples])


def _difference(samples: list[np.ndarray]) -> float:
    return hellinger(_histograms(samples)[1]) if len(samples) > 1 else 0.0


def _strip(ax: Axes, images: np.ndarray) -> None:
    _, height, width, channels = images.shape
    gap = max(1, width // 12)
    strip = np.ones((height, _IMAGES, width + gap, 3), np.float32)
    pixels = images if channels == 3 else images.mean(axis=-1, keepdims=True)
    strip[:, : len(images), :width] = pixels.transpose(1, 0, 2, 3)
    ax.imshow(strip.reshape(height, -1, 3), interpolation="nearest")
    ax.set(xticks=[], yticks=[], frame_on=False)
