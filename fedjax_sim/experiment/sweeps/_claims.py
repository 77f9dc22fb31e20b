"""The `claims` section of a config: reading it, and finding the methods and settings that each claim is about."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from fedjax_sim._errors import InputError, unknown
from fedjax_sim._options import NonNegative, Positive, Whole, check_value
from fedjax_sim.analysis.looks import FIRST_LOOK, look_sizes
from fedjax_sim.analysis.sweep_axes import assign_roles
from fedjax_sim.experiment._written import Written, listed
from fedjax_sim.experiment.sweeps.grid import Labels, Search, canonical, label_of, limit, part_names, searches

_MARGINS = {"beats": "by", "matches": "within"}
_EXAMPLE = "{method: scaffold, beats: fedavg, by: 0.01} or {method: fedprox, matches: fedavg, within: 0.01}"
MAX_SEEDS = 20


class Match(NamedTuple):
    """One claim in one setting.

    Attributes:
        sides: the positions, among the searches, of the method and of the reference.
        name: how messages refer to the claim.
    """

    kind: Literal["beats", "matches"]
    margin: float
    metric: str | None
    sides: tuple[int, int]
    setting: Labels
    name: str


class Claims(NamedTuple):
    """A sweep with claims.

    Attributes:
        raw: its config, which always has a `seed` axis.
        axis: the one that holds the methods.
        searches: each method in each setting, with its grid as it is written and with no seed.
        seeds: those on the `seed` axis.
    """

    raw: Written
    axes: list[str]
    tuned: list[str]
    axis: str
    searches: list[Search]
    seeds: list[int]
    matches: list[Match]
    max_seeds: int


def read_claims(raw: Written) -> Claims | None:
    if not (written := listed(raw.get("claims"))):
        if raw.get("max_seeds") is not None:
            raise InputError("max_seeds has no effect without claims; a plain sweep lists its seeds under sweep.seed")
        return None
    most = MAX_SEEDS if raw.get("max_seeds") is None else raw["max_seeds"]
    max_seeds = look_sizes(check_value(Annotated[int, Field(ge=FIRST_LOOK)], most, "max_seeds"))[-1]
    sweep = raw.get("sweep") or {}
    seeds = [check_value(Whole, seed, "sweep.seed") for seed in sweep.get("seed") or [raw.get("seed") or 0]]
    raw = raw | {"sweep": sweep | {"seed": seeds}}
    axes, tuned, with_seeds = searches(raw)
    found = [search for search in with_seeds if search.labels["seed"] == seeds[0]]
    claims = [_checked(claim, f"claims.{number}") for number, claim in enumerate(written)]
    axis = _method_axis(claims, axes, tuned, found)
    matches: list[Match] = []
    for number, claim in enumerate(claims):
        for match in _matches(claim, f"claims.{number}", axis, found):
            if twice := next((other for other in matches if other[:4] == match[:4]), None):
                raise InputError(f"{match.name} repeats {twice.name}; remove one, or keep them apart with `where`")
            matches.append(match)
    limit(max_seeds * len({side for match in matches for side in match.sides}))
    return Claims(raw, axes, tuned, axis, found, seeds, matches, max_seeds)


class _Claim(NamedTuple):
    names: tuple[Any, Any]
    kind: Literal["beats", "matches"]
    margin: float
    metric: str | None
    where: Mapping[str, Any]


def _checked(claim: Any, name: str) -> _Claim:
    if not isinstance(claim, dict):
        raise InputError(f"{name} should be like {_EXAMPLE}, but is {claim!r:.60}")
    claim = {key: value for key, value in claim.items() if value is not None}
    for key in claim:
        if key not in (known := ("method", *_MARGINS, *_MARGINS.values(), "metric", "where")):
            raise unknown("key", key, known, prefix=f"{name}.")
    if "method" not in claim or ("beats" in claim) == ("matches" in claim):
        raise InputError(f"{name} needs `method`, and either `beats` or `matches`, as in {_EXAMPLE}")
    kind: Literal["beats", "matches"] = "beats" if "beats" in claim else "matches"
    if wrong := set(_MARGINS.values()).intersection(claim) - {_MARGINS[kind]}:
        raise InputError(f"{name}: `{kind}` takes its margin as `{_MARGINS[kind]}`, not `{wrong.pop()}`")
    if kind == "matches" and "within" not in claim:
        raise InputError(f"{name}.within is required: no number of seeds can show that two methods are exactly equal")
    margin = check_value(
        NonNegative if kind == "beats" else Positive, claim.get(_MARGINS[kind], 0), f"{name}.{_MARGINS[kind]}"
    )
    metric = check_value(str | None, claim.get("metric"), f"{name}.metric")
    where = check_value(dict[str, Any], claim.get("where", {}), f"{name}.where")
    return _Claim((label_of(claim["method"]), label_of(claim[kind])), kind, margin, metric, where)


def _method_axis(claims: list[_Claim], axes: list[str], tuned: list[str], found: list[Search]) -> str:
    """The one on which the claims find the most of their methods. A name that is not there is then refused."""
    usual = assign_roles(axes, tuned, [(search.labels, search.written) for search in found]).method
    names = [name for claim in claims for name in claim.names]
    if not (candidates := [axis for axis in axes if axis != "seed"]):
        raise InputError("claims compare swept methods, and none are swept: add `sweep: {algorithm: [fedavg, ...]}`")
    return max(candidates, key=lambda axis: (sum(len(_meant(name, axis, found)) == 1 for name in names), axis == usual))


def _meant(name: Any, axis: str, found: Sequence[Search]) -> list[Any]:
    """The label `name`, or else the labels that always stand for an algorithm or another part of that name."""
    labels = {canonical(search.labels[axis]): search.labels[axis] for search in found}
    if canonical(name) in labels:
        return [labels[canonical(name)]]
    others = {canonical(search.labels[axis]) for search in found if name not in part_names(search.written)}
    return [label for key, label in labels.items() if key not in others]


def _matches(claim: _Claim, name: str, axis: str, found: list[Search]) -> list[Match]:
    labels = []
    for method in claim.names:
        if not (meant := _meant(method, axis, found)):
            raise unknown(f"swept method in {name}:", method, dict.fromkeys(search.labels[axis] for search in found))
        if len(meant) > 1:
            raise InputError(f"{name}: {method} could be any of {', '.join(map(str, meant))}; name one by its label")
        labels.append(canonical(meant[0]))
    if labels[0] == labels[1]:
        raise InputError(f"{name} compares {claim.names[0]} with itself")

    keys = [key for key in found[0].labels if key not in (axis, "seed")]
    allowed = {}
    for key, values in claim.where.items():
        if key not in keys:
            raise unknown(f"axis for {name}.where", key, keys)
        known = {canonical(search.labels[key]): search.labels[key] for search in found}
        allowed[key] = {
            canonical(label): label for label in map(label_of, values if isinstance(values, list) else [values])
        }
        for label in allowed[key].keys() - known.keys():
            raise unknown(f"value of {key} for {name}.where", allowed[key][label], known.values())

    settings: dict[tuple[str, ...], dict[str, int]] = {}
    for position, search in enumerate(found):
        if all(canonical(search.labels[key]) in wanted for key, wanted in allowed.items()):
            setting = tuple(canonical(search.labels[key]) for key in keys)
            settings.setdefault(setting, {})[canonical(search.labels[axis])] = position
    if not settings:
        raise InputError(f"{name}.where leaves no setting")
    sides = [(methods[labels[0]], methods[labels[1]]) for methods in settings.values()]
    return [
        Match(claim.kind, claim.margin, claim.metric, pair, {key: found[pair[0]].labels[key] for key in keys}, name)
        for pair in sides
    ]
