"""Simulated time is a whole number of microseconds, so that ties are exact."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field

SECOND = 10**6
LONGEST_SECONDS = 10**11  # of one job, slot or trace: about 3,000 years
NEVER = 2**62  # later than any time or slot, with room to add one more in 64 bits

Span = Annotated[float, Field(ge=1 / SECOND, le=LONGEST_SECONDS)]


def microseconds(seconds: Any) -> np.ndarray:
    return np.rint(np.asarray(seconds, np.float64) * SECOND).astype(np.int64)
