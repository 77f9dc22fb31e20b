"""Progress on stderr, with the time remaining: a bar on a terminal, and a line now and then in a log."""

import contextlib
import datetime
import sys
import time
from collections.abc import Callable, Iterator

Show = Callable[[int, str], None]

_LOG_SECONDS = 10


def duration(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(seconds)))


@contextlib.contextmanager
def display(total: int, shown: bool | None, transient: bool = False) -> Iterator[Show]:
    """Yields `show(done, text)`. With `shown=None`, it shows only on a terminal or in a notebook."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    console = Console(stderr=True)
    live = console.is_terminal or console.is_jupyter
    if shown is False or not (shown or live):
        yield lambda done, text: None
        return
    columns = BarColumn(20), TextColumn("{task.description}", markup=False)
    marks: list[tuple[int, float]] = []
    logged = time.monotonic()
    with (
        Progress(*columns, console=console, refresh_per_second=2, transient=transient)
        if live
        else contextlib.nullcontext() as bar
    ):
        task = bar.add_task("starting", total=total) if bar else None

        def show(done: int, text: str) -> None:
            nonlocal logged
            now = time.monotonic()
            # The pace leaves out work from before a resume and, once it can, the first advance with its compilation.
            if len(marks) < 2 and (not marks or done > marks[0][0]):
                marks.append((done, now))
            since = [mark for mark in marks if mark[0] < done]
            if since:
                text += f", {duration((now - since[-1][1]) * (total - done) / (done - since[-1][0]))} remaining"
            if bar and task is not None:
                bar.update(task, completed=done, description=text)
            elif since and (now - logged >= _LOG_SECONDS or done == total):
                print(text, file=sys.stderr, flush=True)
                logged = now

        yield show
