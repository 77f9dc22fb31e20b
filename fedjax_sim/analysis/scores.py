"""The columns that hold scores: which way is better, and how to print it."""

import functools
import math
import re
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import pandas as pd

from fedjax_sim._errors import InputError
from fedjax_sim._scores import main_score
from fedjax_sim.runs.records import Numbers

History: TypeAlias = pd.DataFrame | Numbers

TIME, TARGET = "time_to_accuracy", "target_score"
TOTALS = ("seconds", "mb", "mb_up", "mb_down", "clock", "updates", "discarded", "epsilon", "simulated_epsilon")
"""What a whole run spent, whichever of its models it kept."""
TO_TARGET = (TIME, "rounds_to_shared_accuracy")
"""These are empty for a run that never reaches its target."""

_SHARES = ("accuracy", "balanced_accuracy", "macro_f1", "auroc", "auprc")
_AUDITS = ("audit_estimate", "audit_lower_bound")
_RATES = {"attack_success": False, "rejected_attackers": True, "rejected_honest": False}
_ERRORS = ("nmae", "raw_nmae", "mae", "rmse", "loss", "train_loss")
_COSTS = (*TOTALS, *TO_TARGET, "rounds_run", "rounds_to_accuracy", "best_round")
_HIGHER_IS_BETTER = dict.fromkeys((*_SHARES, "r2", "client_jain"), True) | dict.fromkeys((*_ERRORS, *_COSTS), False)
_HIGHER_IS_BETTER |= _RATES | dict.fromkeys(_AUDITS, False)
_PREFIXES = re.compile(r"^((best|val|own|finetuned|global)_)+")
_SUMMARIES = ("auc", "client_mean", "client_weighted_mean", "client_worst", "client_worst_tenth", "client_best_tenth")
_SPREADS = ("client_sd", "fluctuation")
_CAPITALS = ("nmae", "mae", "rmse", "auroc", "auprc", "auc", "f1", "mb", "hd", "jsd", "emd", "qhd")
_WORDS = {word: word.upper() for word in _CAPITALS} | {"val": "validation", "finetuned": "fine-tuned", "r2": "R²"}
_WORDS |= {"own": "clients' own"}


class Score(NamedTuple):
    """A column of `history.csv` or `results.csv`."""

    column: str
    higher_is_better: bool | None
    """None if nobody has stated it."""
    scale: int
    """100 for a share that is stored in [0, 1] and shown in percent."""
    percent: bool

    @property
    def sign(self) -> int:
        if self.higher_is_better is None:
            raise InputError(
                f"nothing says which way {self.column!r} is better: pass higher_is_better, or set that attribute on "
                "the metric's function"
            )
        return 1 if self.higher_is_better else -1

    @property
    def name(self) -> str:
        return " ".join(_WORDS.get(word, word) for word in self.column.split("_"))

    @property
    def unit(self) -> str:
        return " (%)" if self.percent else " (simulated s)" if self.column in (TIME, "clock") else ""

    @property
    def label(self) -> str:
        return self.name[:1].upper() + self.name[1:] + self.unit

    def text(self, value: float, *, signed: bool = False) -> str:
        shown = value * self.scale
        return number(shown, ".2f" if self.percent and abs(shown) < 1e6 else ".4g", signed=signed)


@functools.lru_cache(maxsize=1024)
def score_named(column: str) -> Score:
    """One of our own columns. Any other has no direction, whatever it is called."""
    name = column if column in _HIGHER_IS_BETTER else _PREFIXES.sub("", column)
    is_share = name in (*_SHARES, *_RATES, "discarded")
    return Score(column, _HIGHER_IS_BETTER.get(name), 100 if is_share else 1, is_share or name in ("nmae", "raw_nmae"))


def score_in(table: History, column: str | None = None, higher_is_better: bool | None = None) -> Score:
    """A column of a history or of results; by default the main score.

    The direction of a user's own is `higher_is_better`, or else the one that its run left in `table.attrs`.
    """
    column, stated = column or main_score(table), table.attrs.get("higher_is_better", {})
    score = score_named(column)
    if own := [name for name in (column, column.removeprefix("val_")) if name in stated]:
        score = Score(column, stated[own[0]], 1, False)
    elif column in (*_SUMMARIES, *_SPREADS):  # of the main score, and in its units
        main = score_named(main_score(table))
        score = main._replace(column=column, higher_is_better=main.higher_is_better and column in _SUMMARIES)
    return score if higher_is_better is None else score._replace(higher_is_better=higher_is_better)


def claimable(main: str, own: Mapping[str, bool | None]) -> dict[str, Score]:
    """The columns of the results that a run with this main score and these metrics of its own can be judged by.

    None depends on which other runs there are.
    """
    of_the_task = _SHARES if main in _SHARES else ("nmae", "raw_nmae", "mae", "rmse", "r2")
    costs = (*TOTALS, TIME, "rounds_run", "rounds_to_accuracy")
    of_the_main = (f"best_{main}", f"own_{main}", f"finetuned_{main}", *_SUMMARIES, *_SPREADS, "client_jain")
    table = pd.DataFrame(columns=[main])
    table.attrs["higher_is_better"] = own
    return {
        name: score_in(table, name)
        for name in (*of_the_task, "loss", "train_loss", *of_the_main, *_RATES, *costs, *own)
    }


def number(value: float, form: str, *, signed: bool = False) -> str:
    """`value` with a real minus sign, no exponent for thousands, and a dash where it is undefined."""
    if not math.isfinite(value):
        return "–"
    if form.endswith("g") and 999 <= abs(value) < 1e9:
        form = ",.0f"
    text = format(value, f"{'+' if signed else ''}z{form}")
    return "−" + text[1:] if text.startswith("-") else text
