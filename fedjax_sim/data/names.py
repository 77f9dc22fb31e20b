"""Matching column names and categories as people type them."""

import fnmatch
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from fedjax_sim._errors import InputError, unknown

_STRAIGHT = str.maketrans("‘’“”–—", "''\"\"--")


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


# In YAML a column called 2024 arrives as a number, and one name may stand for a list of one.
Name = Annotated[str, Field(coerce_numbers_to_str=True)]
Names = Annotated[Sequence[Name], BeforeValidator(_listed)]


def tidy(name: str) -> str:
    """`name` without stray spaces, and with its accents composed."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def folded(name: str) -> str:
    """What two spellings of one name share: `Body Mass` and `body_mass` fold alike."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def loosely(word: str) -> str:
    """What two spellings of one category share. Letter case, curly punctuation and a full stop after a word differ."""
    word = unicodedata.normalize("NFKC", word).lower().translate(_STRAIGHT)
    return word[:-1] if word[-1:] == "." and "a" <= word[-2:-1] <= "z" else word


def pair_up(names: Iterable[str], available: Collection[str]) -> dict[str, str]:
    """Each of `names` that is available, and its spelling there. Exact matches go first, so `t` and `T` can coexist."""
    names = list(names)
    pairs = {name: tidy(name) for name in names if tidy(name) in available}
    taken = set(pairs.values())
    left: dict[str, list[str]] = {}
    for candidate in available:
        if candidate not in taken:
            left.setdefault(folded(candidate), []).append(candidate)
    for name in names:
        if name not in pairs and (candidates := left.pop(folded(name), None)):
            if len(candidates) > 1:
                raise InputError(f"the column {name!r} could be {' or '.join(map(repr, candidates))}; spell it exactly")
            pairs[name] = candidates[0]
    return pairs


def find(name: str, available: Collection[str], option: str) -> str:
    """The column that `name` means, or an error that names the option and the nearest column."""
    if found := pair_up([name], available):
        return found[name]
    raise InputError(f"{option}: {unknown('column', name, available)}")


def matching(pattern: str, available: Collection[str]) -> list[str]:
    """The column that `pattern` names, or else all that it matches with `*`."""
    if exact := pair_up([pattern], available):
        return [exact[pattern]]
    wildcard = folded(pattern).replace("[", "[[]").replace("?", "[?]")
    return [name for name in available if fnmatch.fnmatchcase(folded(name), wildcard)] if "*" in pattern else []
