"""What a sweep's axes mean: which one lists the methods that are compared, and which one the skew.

A sweep works this out from the configs of all its cells, and states it in sweep.json.
"""

import itertools
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fedjax_sim._part_names import METHOD_KEYS
from fedjax_sim.runs.sweep_records import SweepRecord

BASELINE = "centralised"
_LIKELIEST_SUBJECTS = ("algorithm", "protocol", "aggregator", "preaggregator")
_PROBLEM = ("data", "partition", "attack", "corrupt", "devices")

Config = Mapping[str, Any]
Groups = list[list[Config]]
"""For each label of an axis, the configs of the cells that have it."""


class Roles(NamedTuple):
    """Each axis is the `method`, one of the `settings`, or the `trials`. The other fields say more of some of them.

    Attributes:
        tuning: the keys that are tuned, which are no axes.
        training: the axes that change how clients are trained or combined, the likeliest subject of the sweep first.
        skew: the axis that changes how the data is split; one that sets a level comes before one that names a kind.
        splitting: the axes that change the data or its partition.
        attacking: those that change the attack.
    """

    method: str | None
    settings: list[str]
    trials: str | None
    tuning: list[str]
    training: list[str]
    skew: str | None
    splitting: list[str]
    attacking: list[str]


def label_text(label: Any) -> str:
    if label is None or isinstance(label, bool):
        return str(label).lower()
    return f"{label:.12g}" if isinstance(label, float) else str(label)


def setting_of(config: Config, section: str, key: str = "name") -> Any:
    """One option of a config's section; None if either is absent."""
    options = config.get(section)
    return options.get(key) if isinstance(options, dict) else options if key == "name" else None


def algorithm_of(config: Config) -> str:
    return str(setting_of(config, "algorithm") or "fedavg")


def assign_roles(
    axes: list[str],
    tuned: list[str],
    cells: Sequence[tuple[Mapping[str, Any], Config | None]],
    method: str | None = None,
) -> Roles:
    """From each cell's labels and config. With no method swept, the last axis that leaves the problem alone is it."""
    groups = {axis: _configs_by_label(cells, axis) for axis in axes if axis != "seed"}
    sections = list(dict.fromkeys((*_LIKELIEST_SUBJECTS, *METHOD_KEYS)))
    changed = {axis: _sections_changed(axis, groups[axis], [*sections, *_PROBLEM]) for axis in groups}
    varied = [axis for axis in groups if len(groups[axis]) > 1]
    training = list(dict.fromkeys(axis for section in sections for axis in varied if section in changed[axis]))
    training.sort(key=lambda axis: "." in axis.removesuffix(".name"))
    others = [axis for axis in varied[::-1] if changed[axis].isdisjoint(_PROBLEM)]
    method = method or next(iter(training + others), None)
    skews = [axis for axis in varied if axis != "partition.clients" and "partition" in changed[axis]]
    return Roles(
        method,
        settings=[axis for axis in groups if axis != method],
        trials="seed" if "seed" in axes else None,
        tuning=tuned,
        training=training,
        skew=min(skews, key=lambda axis: axis not in ("partition.hd", "partition.alpha"), default=None),
        splitting=[axis for axis in groups if changed[axis] & {"data", "partition"}],
        attacking=[axis for axis in groups if "attack" in changed[axis]],
    )


def roles_of(sweep: SweepRecord) -> Roles:
    """As its sweep.json states them. Where that states none, they follow from the runs that have started."""
    if sweep.roles:
        return Roles(**sweep.roles)
    return assign_roles(
        sweep.axes, sweep.tuned, [(cell.labels, cell.run.config if cell.run else None) for cell in sweep.cells]
    )


def algorithms_of(sweep: SweepRecord) -> list[str]:
    """Each cell's. Where sweep.json states none, a cell that has not started takes that of a cell like it."""
    known = [cell.algorithm or (algorithm_of(cell.run.config) if cell.run else None) for cell in sweep.cells]
    if all(known):
        return list(map(str, known))
    deciding = roles_of(sweep).training[:1] or [axis for axis in sweep.axes if axis != "seed"]
    kinds = [tuple(label_text(cell.labels.get(axis)) for axis in deciding) for cell in sweep.cells]
    by_kind = {kind: name for kind, name in zip(kinds, known, strict=True) if name}
    if deciding in (["algorithm"], ["algorithm.name"]):
        by_kind.setdefault((BASELINE,), BASELINE)
    usual = next((name for name in known if name and name != BASELINE), algorithm_of(sweep.config))
    return [name or by_kind.get(kind, usual) for kind, name in zip(kinds, known, strict=True)]


def centralised_cells(sweep: SweepRecord) -> list[bool]:
    """Which cells are the centralised baseline, those that have not started included."""
    flags = [name == BASELINE for name in algorithms_of(sweep)]
    return [False] * len(flags) if all(flags) else flags  # alone, it is the subject and no baseline


def _sections_changed(axis: str, groups: Groups, sections: list[str]) -> set[str]:
    """The sections of the config that an axis sets. Those of a bundle are the ones that tell its labels apart."""
    own = {axis.split(".")[0]}
    if "." in axis or any(axis in config for group in groups for config in group):
        return own
    # A dataset that brings its own partition or settings along is still a dataset. A method that only prepares the
    # same data in its own way is still a method.
    sources: Groups = [
        [{"source": [setting_of(one, "data", key) for key in ("name", "path")]} for one in group] for group in groups
    ]
    possible = ["data"] if _separates(sources, "source") else sections
    return own | {section for section in possible if _separates(groups, section)}


def _configs_by_label(cells: Sequence[tuple[Mapping[str, Any], Config | None]], axis: str) -> Groups:
    groups: dict[str, list[Config]] = {}
    for labels, config in cells:
        if axis in labels:
            groups.setdefault(label_text(labels[axis]), []).extend([config] if config else [])
    return list(groups.values())


def _separates(groups: Groups, section: str) -> bool:
    def text(value: Any) -> str:
        return json.dumps({"name": value} if isinstance(value, str) else value, sort_keys=True, default=str)

    seen = [{text(config.get(section)) for config in group} for group in groups]
    return any(one and other and one.isdisjoint(other) for one, other in itertools.combinations(seen, 2))
