"""`--dry-run`: how long the runs that are left would take, from short trials on these very workers."""

import json
from collections.abc import Callable, Sequence

from fedjax_sim._part_names import METHOD_KEYS
from fedjax_sim.experiment._config import Config, as_plain
from fedjax_sim.experiment.sweeps._requests import Reply, Request


def estimate(
    configs: Sequence[Config], rounds_left: Sequence[int], perform: Callable[[list[Request]], list[Reply]]
) -> list[float]:
    """Seconds of one worker for each run; NaN where its trial failed."""
    kinds = [_kind(config) for config in configs]
    examples = dict(zip(kinds, configs, strict=True))
    timings = dict(zip(examples, perform([Request("time", config) for config in examples.values()]), strict=True))
    compiled: set[str] = set()
    seconds = []
    for kind, rounds in zip(kinds, rounds_left, strict=True):
        timing = timings[kind]
        if "round" in timing:
            seconds.append(timing["run"] + rounds * timing["round"] + (0 if kind in compiled else timing["compile"]))
        else:
            seconds.append(float("nan"))
        compiled.add(kind)
    return seconds


def _kind(config: Config) -> str:
    """Runs of one kind cost about the same: they differ only in seed, skew, attack, or a rate."""

    def without_rates(section: object) -> object:
        if not isinstance(section, dict):
            return section
        return {k: without_rates(v) for k, v in section.items() if k == "fraction" or not isinstance(v, float)}

    sizes = [config.data, config.model, config.partition.options.get("clients"), config.holdout]
    work = [*(getattr(config, key) for key in METHOD_KEYS), config.client, config.evaluation, config.engine]
    work += [config.privacy, config.compression, config.downlink]
    return json.dumps([*as_plain(sizes), *map(without_rates, as_plain(work))])
