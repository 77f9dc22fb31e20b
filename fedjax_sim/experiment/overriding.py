"""Changing a config by dotted keys, from the command line or from a sweep's axes."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

from fedjax_sim import _yaml
from fedjax_sim._errors import InputError
from fedjax_sim._options import options_of
from fedjax_sim.experiment.sections import SECTIONS

# Setting one of a pair clears the other.
_EXCLUSIVE = {"partition.alpha": "hd", "partition.hd": "alpha", "client.epochs": "steps", "client.steps": "epochs"}
_EXCLUSIVE |= {"privacy.epsilon": "noise_multiplier", "privacy.noise_multiplier": "epsilon"}


def parse(arguments: Iterable[str]) -> dict[str, Any]:
    """`key.path=value` arguments, each value read as YAML."""
    overrides = {}
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if not (equals and key.strip() and value.strip()):
            raise InputError(f"{argument!r} should be key.path=value, such as partition.hd=0.5 or attack=null")
        overrides[key.strip()] = _yaml.parse(value, f"the value of {key}")
    return overrides


def parse_choices(arguments: Iterable[str]) -> dict[str, list[Any]]:
    """`axis=label` or `axis=[label, ...]` arguments. Naming an axis again adds to its labels."""
    choices: dict[str, list[Any]] = {}
    for argument in arguments:
        ((axis, labels),) = parse([argument]).items()
        choices.setdefault(axis, []).extend(labels if isinstance(labels, list) else [labels])
    return choices


def apply(raw: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """A changed copy. Whole sections and names go first, so that the order of the overrides does not matter."""
    raw = copy.deepcopy(raw)
    for key in sorted(overrides, key=lambda key: (key.removesuffix(".name").count("."), key.endswith(".name"))):
        _set(raw, key, copy.deepcopy(overrides[key]), overrides)
    return raw


def holds(raw: Any, key: str, value: Any) -> bool:
    """Whether `raw` still has `value` at `key`; for a mapping, any part of it."""
    for step in key.split("."):
        raw = (
            {"name": raw}
            if isinstance(raw, str)
            else dict(zip(map(str, range(len(raw))), raw, strict=True))
            if isinstance(raw, list)
            else raw
        )
        raw = raw.get(step) if isinstance(raw, dict) else None
    if isinstance(raw, dict) and isinstance(value, dict | str):
        parts = {"name": value} if isinstance(value, str) else value
        return not parts or any(
            raw.get(name) == part for name, part in parts.items() if name == "name" or "name" not in parts
        )
    return bool(raw == value)


def _set(raw: dict[str, Any], key: str, value: Any, others: Mapping[str, Any]) -> None:
    # An axis has dots in its own name.
    *path, last = (
        key.split(".", 1)
        if key.startswith("sweep.")
        else key.split(".", 2)
        if key.startswith("tune.")
        else key.split(".")
    )
    section = ".".join(path)
    holder: Any = raw
    for depth, step in enumerate(path, 1):
        step_key = _index(holder, step, key)
        inner = holder[step_key] if isinstance(holder, list) else holder.get(step)
        if isinstance(inner, str) and ".".join(path[:depth]) in SECTIONS:
            inner = {"name": inner}
        if not isinstance(inner, dict | list | None):
            raise InputError(f"cannot set {key}: {'.'.join(path[:depth])} is {inner!r}, which has no keys")
        holder[step_key] = {} if inner is None else inner
        holder = holder[step_key]

    if last == "name" and section in SECTIONS and isinstance(holder, dict):
        if holder.get("name", value) != value:
            replaced = _replacement(section, holder, {"name": value})
            holder.clear()
            holder.update(replaced)
        holder["name"] = value
        return
    if key in _EXCLUSIVE and value is not None and f"{section}.{_EXCLUSIVE[key]}" not in others:
        holder.pop(_EXCLUSIVE[key], None)
    if key == "partition.clients" and value is None:  # the way to drop it for a plug-in that takes none
        holder.pop(last, None)
        return
    at = _index(holder, last, key)
    holder[at] = _replacement(key, raw.get(key), value) if key == "partition" else value


def _replacement(key: str, old: Any, new: Any) -> Any:
    """A new section keeps only the number of clients, where it takes one."""
    new = {"name": new} if isinstance(new, str) else new
    if key != "partition" or not (isinstance(old, dict) and isinstance(new, dict) and "clients" in old):
        return new
    function = SECTIONS[key].catalogue.get(str(new.get("name")))
    return (
        new
        if function and "clients" not in options_of(function)
        else new | {"clients": new.get("clients", old["clients"])}
    )


def _index(holder: Any, step: str, key: str) -> Any:
    if not isinstance(holder, list):
        return step
    if not (step.isdecimal() and int(step) < len(holder)):
        raise InputError(f"cannot set {key}: {step!r} is not a position in a list of {len(holder)}")
    return int(step)
