"""What a sweep's axes mean: which one lists the methods that are compared, and which one the skew."""

import itertools
import json
from typing import Any

from fedjax_sim._part_names import METHOD_KEYS
from fedjax_sim.runs.sweep_records import SweepRecord

BASELINE = "centralised"
_LIKELIEST_SUBJECTS = ("algorithm", "protocol", "aggregator", "preaggregator")


def label_text(label: Any) -> str:
    if label is None or isinstance(label, bool):
        return str(label).lower()
    return f"{label:.12g}" if isinstance(label, float) else str(label)


def setting_of(config: dict[str, Any], section: str, key: str = "name") -> Any:
    """One option of a config's section; None if either is absent."""
    options = config.get(section)
    return options.get(key) if isinstance(options, dict) else options if key == "name" else None


def varied(sweep: SweepRecord) -> list[str]:
    """The axes, other than the seed, that take more than one value."""
    return [axis for axis in sweep.axes if axis != "seed" and len(_configs_by_label(sweep, axis)) > 1]


def method_axes(sweep: SweepRecord) -> list[str]:
    """The axes that change how clients are trained or combined, the likeliest subject of the sweep first."""
    sections = dict.fromkeys((*_LIKELIEST_SUBJECTS, *METHOD_KEYS))
    axes = [axis for section in sections for axis in varied(sweep) if changes(sweep, axis, section)]
    return sorted(dict.fromkeys(axes), key=lambda axis: "." in axis.removesuffix(".name"))


def method_axis(sweep: SweepRecord) -> str | None:
    """The axis whose values are compared. With no method swept, it is the last that leaves the problem as it is."""
    problem = ("data", "partition", "attack", "corrupt", "devices")
    others = [axis for axis in varied(sweep)[::-1] if not any(changes(sweep, axis, section) for section in problem)]
    return next(iter(method_axes(sweep) + others), None)


def skew_axis(sweep: SweepRecord) -> str | None:
    """The axis that changes how the data is split; one that sets a level comes before one that names a kind."""
    axes = [axis for axis in varied(sweep) if axis != "partition.clients" and changes(sweep, axis, "partition")]
    return min(axes, key=lambda axis: axis not in ("partition.hd", "partition.alpha"), default=None)


def changes(sweep: SweepRecord, axis: str, section: str) -> bool:
    """Whether `axis` sets a section of the config. What a bundle sets is read from the configs of its runs."""
    configs = list(_configs_by_label(sweep, axis).values())
    if axis.split(".")[0] == section:
        return True
    if "." in axis or any(axis in config for group in configs for config in group):
        return False
    # A dataset that brings its own partition or settings along is still a dataset. A method that only prepares the
    # same data in its own way is still a method.
    sources = [
        [{"source": [setting_of(one, "data", key) for key in ("name", "path")]} for one in group] for group in configs
    ]
    return _separates(configs, section) and (section == "data" or not _separates(sources, "source"))


def centralised_cells(sweep: SweepRecord) -> list[bool]:
    """Which cells are the centralised baseline, those that have not started included."""
    axis = next(iter(method_axes(sweep)), None)
    groups = _configs_by_label(sweep, axis) if axis else {}
    labels = {label for label, configs in groups.items() if configs and all(map(_is_centralised, configs))}
    flags = [
        _is_centralised(cell.run.config)
        if cell.run
        else BASELINE in cell.labels.values() or (axis in cell.labels and label_text(cell.labels[axis]) in labels)
        for cell in sweep.cells
    ]
    return [False] * len(flags) if all(flags) else flags  # alone, it is the subject and no baseline


def _is_centralised(config: dict[str, Any]) -> bool:
    return bool(setting_of(config, "algorithm") == BASELINE)


def _configs_by_label(sweep: SweepRecord, axis: str) -> dict[str, list[dict[str, Any]]]:
    groups: dict[str, list[dict[str, Any]]] = {}
    for cell in sweep.cells:
        if axis in cell.labels:
            groups.setdefault(label_text(cell.labels[axis]), []).extend([cell.run.config] if cell.run else [])
    return groups


def _separates(groups: list[list[dict[str, Any]]], section: str) -> bool:
    seen = [{json.dumps(config.get(section), sort_keys=True, default=str) for config in group} for group in groups]
    return any(one and other and one.isdisjoint(other) for one, other in itertools.combinations(seen, 2))
