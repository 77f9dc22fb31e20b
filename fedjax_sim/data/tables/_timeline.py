"""Which rows make up a series, and their order in time. Training and a new table go through the same steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from fedjax_sim._errors import InputError
from fedjax_sim.data.cuts import rows_by_group
from fedjax_sim.data.tables._dates import seconds
from fedjax_sim.data.tables._merging import SPLIT_BY, Table, renamed
from fedjax_sim.data.tables.options import Options
from fedjax_sim.data.tables.values import categories, kind_of

_FEWEST_STEPS_BACK = 10  # fewer could be chance, in a column such as a date of birth


@dataclass(frozen=True)
class Timeline:
    """Each client has its own series, lags and scale.

    Attributes:
        keys: the columns whose values together name a client.
        clients: each row's client.
        runs: each series' rows, in time order. Those from test files are a series apart.
        times: seconds for dates, a number as it is, or else the row's place in its series.
    """

    keys: Sequence[str]
    clients: pd.Categorical
    runs: Sequence[np.ndarray]
    times: np.ndarray

    @classmethod
    def of(cls, table: Table, keys: Sequence[str], time: str | None) -> "Timeline":
        """Of rows that are in order already."""
        clients = clients_of(table, keys)
        runs, places = rows_by_group(clients.codes.astype(np.int64) * 2 + table.in_test_files), np.empty(len(table))
        for rows in runs:
            places[rows] = np.arange(len(rows))
        return cls(keys, clients, runs, places if time is None else seconds(table[time]))


def clients_of(table: Table, keys: Sequence[str]) -> pd.Categorical:
    """Each row's values of the `keys` columns, as one name."""
    codes = np.zeros(len(table), np.int64)
    if not keys:
        return categories(codes, ["all"])
    for key in keys:
        codes = pd.factorize(codes * (len(table) + 1) + pd.factorize(table[key])[0] + 1)[0]
    first_rows = np.unique(codes, return_index=True)[1]
    names = [" / ".join(map(str, values)) for values in zip(*(table[key][first_rows] for key in keys), strict=True)]
    return renamed(categories(codes, range(len(names))), names)


def refuse_gaps(table: Table, name: str, option: str, among: np.ndarray | bool = True) -> None:
    if (missing := np.asarray(pd.isna(table[name])) & among).any():
        raise InputError(
            f"{table.locate(missing)}, column {name!r}: {option} needs a value in every row. "
            "If this cell is one (such as NA), list the marks that do mean a gap in data.missing"
        )


def sort_by_time(table: Table, keys: Sequence[str], time: str | None) -> Timeline:
    """Sort each series within the places that it already occupies."""
    if time is not None:
        order = np.arange(len(table))
        for rows in Timeline.of(table, keys, None).runs:
            order[rows] = rows[np.argsort(table[time][rows], kind="stable")]
        table.take(order)
    return Timeline.of(table, keys, time)


def put_in_order(table: Table, keys: Sequence[str], options: Options) -> Timeline:
    timeline = sort_by_time(table, keys, options.time)
    # Taken in the file's order, a series saved newest first would be trained on its future and tested on its past.
    unnamed = table.columns if options.ordered and options.time is None else {}
    for name, times in ((name, seconds(values)) for name, values in unnamed.items() if kind_of(values) == "date"):
        for rows in timeline.runs:
            moves = np.diff(times[rows])
            if (moves < 0).sum() >= _FEWEST_STEPS_BACK and not (moves > 0).any():
                raise InputError(
                    f"{table.place(int(table.numbers[rows[0]]))}: the rows run from the newest {name!r} to the oldest. "
                    f"Set data.time to {name!r} to sort them, or add it to data.drop if it is not their time"
                )
    return timeline


def series_keys(table: Table, options: Options) -> list[str]:
    """The columns that name a series: `series_by`, or `group`, or else the file and the places that it is split by."""
    if options.series_by is not None:
        return [table.find(name, "data.series_by") for name in options.series_by]
    if options.group is not None:
        return [options.group]
    split_by = dict.fromkeys(table.find(name, SPLIT_BY) for name in options.split_by)
    places = [name for name in split_by if kind_of(table[name]) == "text" and name != table.file_key]
    if table.file_key is None:
        return places
    in_time = options.has_steps or (options.ordered and options.split in (None, "chronological"))
    are_clients = table.file_key in split_by or bool(options.train_on or options.test_on)
    if in_time and _files_follow_on(table, table.file_key, places, options.time, are_clients):
        table.notes.append("the files follow one another in time, so they are one series (data.series_by changes that)")
        return places
    return [table.file_key, *places]


def _files_follow_on(table: Table, file_key: str, places: Sequence[str], time: str | None, are_clients: bool) -> bool:
    """Whether each place's files are stretches of one series. Where they may or may not be, the user is asked."""
    rows = pd.DataFrame({"place": clients_of(table, places).codes, "file": table[file_key].codes})
    times = rows.assign(time=0.0 if time is None else seconds(table[time]))[~table.in_test_files]
    spans = times.groupby(["place", "file"])["time"].quantile([0, 0.9, 1]).unstack()
    spans = spans.set_axis(["first", "late", "last"], axis=1).sort_values(["first", "last"])
    if not spans.index.get_level_values("place").duplicated().any() or (time is None and are_clients):
        return False
    each_follows, any_follows = True, time is None
    for _, own in spans.groupby("place"):
        for earlier, later in pairwise(own.itertuples()):
            each_follows &= later.first >= earlier.late and later.last > earlier.last
        any_follows |= own["first"].max() >= own["late"].min() and own["last"].max() > own["last"].min()
    if any_follows and (are_clients or not each_follows):
        doubt = "nothing says when each file was recorded" if time is None else "some files begin where others end"
        raise InputError(
            f"{doubt}, so they may be parts of one series, whose future would then be trained on. Set data.series_by "
            f"to [{file_key}] if each file is a series of its own, to the columns that name a series, or to [] if all "
            "the rows are one"
        )
    return any_follows
