"""Ghosh, Chung, Yin and Ramchandran (2020). An efficient framework for clustered federated learning."""

from typing import Annotated

import numpy as np
from pydantic import Field

from fedjax_sim._options import checked
from fedjax_sim.algorithms.local_rule import Variables
from fedjax_sim.algorithms.protocols.interface import Protocol, Round, refusing

Models = Annotated[int, Field(ge=1, le=1000)]


@checked
def clustered(*, models: Models = 2) -> Protocol:
    """The server keeps several models. Each client trains, and is scored with, the one that fits its rows best."""

    def init(round: Round, model: Variables) -> list[Variables]:
        return [model, *map(round.fresh_model, range(1, models))]

    def choices(round: Round, held: list[Variables], clients: np.ndarray) -> np.ndarray:
        return np.nan_to_num([round.losses(model, clients) for model in held], nan=np.inf).argmin(axis=0)

    def models_for(round: Round, held: list[Variables], clients: np.ndarray) -> list[Variables]:
        return [held[choice] for choice in choices(round, held, clients)]

    def run(round: Round, model: Variables, held: list[Variables]) -> tuple[Variables, list[Variables]]:
        round.wait()
        cohort = round.select(model)
        jobs = round.send(cohort, models_for(round, held, cohort), models_down=models, forward_passes=models)
        jobs = round.gather(jobs)
        takers = [jobs.take(np.array([start is model for start in jobs.model], bool)) for model in held]
        round.log(**{f"cluster_{number}": own.size for number, own in enumerate(takers)})
        held = [round.combine(model, own) for model, own in zip(held, takers, strict=True)]
        return held[np.argmax([own.size for own in takers])], held

    shared = "the clusters would share its state"
    check = refusing("clustered", server=shared, aggregator_state=shared, probe="there is no one model to probe with")
    return Protocol(
        run,
        init,
        models_for,
        has_global_model=False,
        check=check,
        aggregated=lambda selected: max(selected // models, 1),
    )
