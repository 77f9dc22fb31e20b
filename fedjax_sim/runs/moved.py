"""The paths in a run's config.yaml, after the project that holds the run has been renamed or moved."""

import os
from pathlib import Path
from typing import Any


def follow_move(config: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The config of the run in `folder`, in which each path that is gone leads to where it has moved with the run."""
    config = dict(config)
    now = Path(os.path.abspath(folder))  # noqa: PTH100 (links are kept as the user wrote them)
    before = Path(str(config.pop("written_in", now)))
    if before == now:
        return config
    while before.name == now.name != "":  # what is left of each is the folder that was moved, before and now
        before, now = before.parent, now.parent

    def moved(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: moved(item) for key, item in value.items()}
        if isinstance(value, list):
            return [*map(moved, value)]
        if not (isinstance(value, str) and os.path.isabs(value)) or os.path.exists(value):  # noqa: PTH110, PTH117
            return value
        return str(now / Path(value).relative_to(before)) if Path(value).is_relative_to(before) else value

    return moved(config)
