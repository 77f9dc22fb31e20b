"""FedScale's device traces (Lai et al. 2022), once its two pickled dictionaries have been saved as JSON."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import pydantic

from fedjax_sim._errors import InputError
from fedjax_sim._options import NonNegative, Positive, checked
from fedjax_sim.data.folder import reading
from fedjax_sim.data.limits import DOCUMENT_BYTES, refuse_above
from fedjax_sim.devices._intervals import Intervals
from fedjax_sim.devices._presence import Availability
from fedjax_sim.devices._quantities import FromFile
from fedjax_sim.devices._time import LONGEST_SECONDS, Span, microseconds
from fedjax_sim.partition import Clients

_Time = Annotated[float, pydantic.Field(ge=0, le=LONGEST_SECONDS)]


class _Capacity(pydantic.BaseModel):
    computation: NonNegative  # milliseconds to infer one row
    communication: Positive  # in 1,024 bit/s


class _Behaviour(pydantic.BaseModel):
    active: list[_Time]
    inactive: list[_Time]
    finish_time: Span

    @pydantic.model_validator(mode="after")
    def _in_pairs(self) -> "_Behaviour":
        if len(self.active) != len(self.inactive):
            raise ValueError("active and inactive should be equally long")
        return self


@checked
def fedscale_capacity(*, path: Path) -> FromFile:
    """`seconds_per_row`, `down` or `up` from FedScale's client_device_capacity, saved as JSON.

    Args:
        path: client k takes entry k, counted in the file's order and from the top again if the entries run out.
    """

    def read(clients: Clients, key: str) -> np.ndarray:
        if key not in ("devices.seconds_per_row", "devices.down", "devices.up"):
            raise InputError(f"{key}: fedscale_capacity gives only seconds_per_row, down and up")
        entries = _entries(path, _Capacity, key)
        if key == "devices.seconds_per_row":
            values = [3 * entry.computation / 1000 for entry in entries]  # training costs three forward passes
        else:
            values = [entry.communication * 1024 / 10**6 for entry in entries]
        return np.resize(values, len(clients))

    return FromFile(read)


@checked
def fedscale_behaviour(*, path: Path) -> Availability:
    """Clients are on as in FedScale's client_behave_trace, saved as JSON.

    Args:
        path: client k takes entry k, counted in the file's order and from the top again if the entries run out.
    """

    def presence(clients: Clients, seed: int) -> Intervals:
        entries = _entries(path, _Behaviour, "devices.availability")[: len(clients)]
        periods = microseconds([entry.finish_time for entry in entries])
        trace = np.repeat(np.arange(len(entries)), [len(entry.active) for entry in entries])
        start = microseconds([time for entry in entries for time in entry.active])
        end = microseconds([time for entry in entries for time in entry.inactive]) + 1  # FedScale includes the end
        intervals = pd.DataFrame({"trace": trace, "start": start, "end": np.minimum(end, periods[trace])})
        return Intervals(intervals, periods, np.arange(len(clients)) % len(entries))

    return Availability(presence, interrupts=True)


def _entries(path: Path, layout: Any, key: str) -> list[Any]:
    path = path.expanduser()
    with reading(path):
        refuse_above(DOCUMENT_BYTES, path.stat().st_size, f"bytes in {path}", "Save only as many entries as clients")
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    try:
        entries = pydantic.TypeAdapter(dict[str, layout]).validate_json(text)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        if first["type"] == "json_invalid":
            cause = "is not JSON. A pickle is never loaded: docs/devices.md shows how to convert FedScale's"
            raise InputError(f"{key}: {path} {cause}") from None
        place = "".join(f", {'entry ' * (depth == 0)}{part}" for depth, part in enumerate(first["loc"]))
        raise InputError(f"{key}: {path}{place}: {first['msg'].removeprefix('Value error, ')}") from None
    if not entries:
        raise InputError(f"{key}: {path} has no entries")
    return list(entries.values())
