import numpy as np
import pytest

import fedjax_sim as fs


@pytest.fixture(scope="session")
def federation():
    """Makes `count` clients with one row each, or clients with the given names."""
    data = fs.data.from_arrays(np.eye(4), np.arange(4) % 2, np.eye(4), np.arange(4) % 2)

    def make(count):
        names = tuple(map(str, range(count))) if isinstance(count, int) else tuple(count)
        return fs.partition.Clients(data, np.arange(len(names)), names)

    return make


@pytest.fixture(scope="session")
def fleet(federation):
    return lambda count, seed=0, **options: fs.devices.as_devices(options).fleet(federation(count), seed)
