import random

import pytest

from fedjax_sim.experiment._build import Builder
from fedjax_sim.experiment.sweeps._requests import perform


class InProcess:
    """Stands in for the worker processes, which take seconds to start. It answers in a shuffled order.

    Attributes:
        trained: the config of each run that it was sent.
    """

    size = 1

    def __init__(self):
        self.trained, self.order = [], random.Random(0)

    def __call__(self, *_):
        self.trained, self._builder = [], Builder(threads=1)
        return self

    def __exit__(self, *_):
        pass

    def map(self, requests, on_round):
        for at in self.order.sample(range(len(requests)), len(requests)):
            self.trained += [requests[at].config] * (requests[at].kind == "run")
            yield at, perform(requests[at], self._builder, lambda round: None)


@pytest.fixture
def workers(monkeypatch):
    """Sweeps run in this process, and `workers.trained` is what the latest one trained."""
    monkeypatch.setattr("fedjax_sim.experiment.sweeps.sweep._start", pool := InProcess())
    return pool
