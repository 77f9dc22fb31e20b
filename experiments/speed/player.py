"""A contestant's processes, which run only during its own turn."""

import contextlib
import json
import os
import subprocess
from collections.abc import Callable, Iterator

import psutil


def loopback_only(command: list) -> list:
    """The command, in a new network namespace. Anyone but root needs a user namespace to make one."""
    return ["unshare", "-n", *["-r"] * (os.geteuid() != 0), "sh", "-c", 'ip link set lo up && exec "$@"', "-", *command]


@contextlib.contextmanager
def started(command: list) -> Iterator[Callable[[int], dict | None]]:
    """Yields a function that plays so many rounds and returns the answer, or None if the contestant has failed.

    Between turns it is suspended with all its descendants, because Flower and Ray keep polling while they wait.
    """
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        root, family = psutil.Process(process.pid), []

        def play(rounds: int) -> dict | None:
            _tell(family, psutil.Process.resume)
            with contextlib.suppress(BrokenPipeError):
                process.stdin.write(b"%d\n" % rounds)
            if not (line := process.stdout.readline()):
                return None
            family[:] = [root, *root.children(recursive=True)]
            _tell(family, psutil.Process.suspend)
            return json.loads(line)

        try:
            yield play
        finally:
            _tell(family, psutil.Process.resume)


def _tell(family: list[psutil.Process], action: Callable[[psutil.Process], None]) -> None:
    for member in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            action(member)
