"""Dates as people and programs write them."""

import datetime

import numpy as np
import pandas as pd

from fedjax_sim.data.tables.options import DateOrder

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"(?:[ T,]+\d{1,2}:\d\d.*)?"
_DAY_AND_MONTH_NAME = rf"(?:[a-z]+, )?\d\d?[ -]{_MONTH},?[ -]"
_YEAR_FIRST = rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?{_TIME}|\d{{4}}-(?:0[1-9]|1[0-2])"
_YEAR_LAST = rf"(?:\d\d?[-/.]\d\d?[-/.]\d{{4}}|\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d){_TIME}"
_MONTH_NAME = rf"(?i:{_DAY_AND_MONTH_NAME}(?:\d\d)?\d\d|(?:[a-z]+, )?{_MONTH} (?:\d\d?,? )?\d{{4}}){_TIME}"
_SHORT_YEAR = rf"(\d\d?[/.]\d\d?[/.]|(?i:{_DAY_AND_MONTH_NAME}))(\d\d)({_TIME})"


def matches(cells: pd.Series, pattern: str) -> np.ndarray:
    return cells.str.fullmatch(f"(?:{pattern})").to_numpy(bool, na_value=False)


def look_like_dates(cells: pd.Series) -> np.ndarray:
    return matches(cells, f"{_YEAR_FIRST}|{_YEAR_LAST}|{_MONTH_NAME}")


def year_last(cells: pd.Series) -> np.ndarray:
    """The cells whose day and month could stand in either order."""
    return matches(cells, _YEAR_LAST)


def short_year(cells: pd.Series) -> np.ndarray:
    return matches(cells, _SHORT_YEAR)


def order_shown(cells: pd.Series) -> DateOrder | None:
    """The order that these year-last dates prove, by a number above 12 or by dots, which no month-first style uses."""
    parts = cells.str.extract(r"^(\d+)(\D)(\d+)")
    first, second = (parts[0].astype(int) > 12).sum(), (parts[2].astype(int) > 12).sum()
    if first or second:
        return "day_first" if first >= second else "month_first"
    return "day_first" if (parts[1] == ".").all() else None


def last_year_shown(cells: pd.Series) -> int | None:
    """The last of these two-digit years: the one before their longest gap, if its century is beyond doubt."""
    years = np.unique(cells.str.extract(f"^{_SHORT_YEAR}$")[1].astype(int))
    gaps = np.diff(years, append=years[0] + 100)
    last = int(years[gaps.argmax()])
    if last >= 69 and gaps.max() >= 10:
        return 1900 + last
    # Plans reach a few years ahead. Further on, 45 could as well be a birth in 1945.
    return 2000 + last if 2000 + last <= datetime.date.today().year + 3 and gaps.max() >= 10 else None


def from_text(cells: pd.Series, order: DateOrder | None, last_year: int) -> np.ndarray:
    """datetime64[us], in UTC where a cell has an offset, and NaT where a cell is no date."""
    cells = cells.where(look_like_dates(cells))
    if (short := short_year(cells)).any():
        parts = cells[short].str.extract(f"^{_SHORT_YEAR}$")
        years = last_year - (last_year - parts[1].astype(int)) % 100
        cells[short] = parts[0] + years.astype(cells.dtype) + parts[2].fillna("")
    swapped = r"\3-\2-\1" if order == "day_first" else r"\3-\1-\2"
    cells = cells.str.replace(r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4}),?", swapped, regex=True)
    cells = cells.str.replace(r"^(\d{4})[/.](\d+)[/.]", r"\1-\2-", regex=True).str.removesuffix(" UTC")

    dates, named = np.full(len(cells), np.datetime64("NaT", "us")), matches(cells, _MONTH_NAME)
    # Only named months are left to pandas' guessing, which would read 2024-13-01 as 13 January.
    for form in ("ISO8601", "%Y-%m-%d %I:%M:%S %p", "%Y-%m-%d %I:%M %p", "mixed"):
        if (left := np.isnat(dates) & cells.notna().to_numpy() & (named == (form == "mixed"))).any():
            parsed = pd.to_datetime(cells[left], format=form, utc=True, errors="coerce")
            dates[left] = parsed.dt.tz_localize(None).to_numpy("datetime64[us]")
    return dates


def from_numbers(numbers: np.ndarray) -> np.ndarray:
    """Spreadsheet day numbers, YYYYMMDD, or Unix time in s, ms, µs or ns. Since 1973 their sizes do not overlap."""
    numbers = numbers.astype(np.float64)
    size = np.nanmax(np.abs(numbers), initial=0)
    if 1e7 <= size < 1e8:
        text = pd.Series(numbers).map("{:.0f}".format)
        return pd.to_datetime(text, format="%Y%m%d", errors="coerce").to_numpy("datetime64[us]")
    if size < 1e5:
        micro = (numbers - 25_569) * 86_400e6  # day 25,569 is 1 January 1970
    else:
        micro = numbers * (1e6 if size < 1e11 else 1e3 if size < 1e14 else 1 if size < 1e17 else 1e-3)
    return np.where(np.abs(micro) < 2**62, micro.round(), np.nan).astype("datetime64[us]")


def seconds(times: np.ndarray) -> np.ndarray:
    """Dates as Unix seconds, with NaN for NaT. Numbers are returned as float64."""
    if times.dtype.kind != "M":
        return times.astype(np.float64)
    return (times - np.datetime64(0, "us")) / np.timedelta64(1, "s")
