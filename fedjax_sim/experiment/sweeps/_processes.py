"""Worker processes on this machine, each on cores of its own. One that dies is replaced, and its request tried again.

They are plain subprocesses: a standard pool fails every request when one worker dies, and imports the caller's script.
"""

import contextlib
import json
import os
import queue
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Self

from fedjax_sim._errors import InputError
from fedjax_sim.experiment.sweeps._requests import OnRound, Reply, Request

_ATTEMPTS = 3


def available_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(os.cpu_count() or 1))


class Processes:
    def __init__(self, workers: int) -> None:
        cores = available_cores()
        self.size = min(workers, len(cores))
        self._closing = threading.Event()
        self._slots = [_Slot(cores[i :: self.size], len(cores)) for i in range(self.size)]
        self._idle: queue.SimpleQueue[_Slot] = queue.SimpleQueue()
        for slot in self._slots:
            self._idle.put(slot)
        self._threads = ThreadPoolExecutor(self.size)

    def map(self, requests: Sequence[Request], on_round: OnRound) -> Iterator[tuple[int, Reply]]:
        """Each request's position and reply, as they finish."""
        futures = {self._threads.submit(self._perform, request, on_round): i for i, request in enumerate(requests)}
        for future in as_completed(futures):
            yield futures[future], future.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._threads.shutdown(wait=False, cancel_futures=True)
        for slot in self._slots:
            slot.dismiss()
        self._threads.shutdown()
        for slot in self._slots:
            slot.close()

    def _perform(self, request: Request, on_round: OnRound) -> Reply:
        slot = self._idle.get()
        try:
            for _ in range(_ATTEMPTS):
                if (reply := slot.perform(request, on_round)) is not None:
                    return reply
                status = slot.close()
                if self._closing.is_set():
                    break
                slot.start()
            hint = ", which usually means that memory ran out" if status == -9 else ""
            return {"error": f"its worker died {_ATTEMPTS} times, the last with status {status}{hint}"}
        finally:
            self._idle.put(slot)


class _Slot:
    def __init__(self, cores: list[int], all_cores: int) -> None:
        self._command = [sys.executable, "-P", "-m", "fedjax_sim.experiment.sweeps._worker", json.dumps(cores)]
        # XLA's bits can depend on the size of its thread pool, so that is the machine's, however many workers share it.
        inherited = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), "PYTHONUNBUFFERED": "1"}
        self._environment = {
            "PJRT_NPROC": str(all_cores),
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            **os.environ,
            **inherited,
        }
        self.start()

    def start(self) -> None:
        pipe = subprocess.PIPE
        try:  # in a session of its own: Ctrl-C goes to the sweep, which then dismisses its workers
            self._process = subprocess.Popen(
                self._command, stdin=pipe, stdout=pipe, text=True, env=self._environment, start_new_session=True
            )
        except OSError as error:
            raise InputError(f"cannot start a worker process: {error}") from None

    def perform(self, request: Request, on_round: OnRound) -> Reply | None:
        """None if the worker died."""
        assert self._process.stdin and self._process.stdout
        with contextlib.suppress(OSError, ValueError):
            print(request.to_line(), file=self._process.stdin, flush=True)
            for line in self._process.stdout:
                if "progress" not in (message := json.loads(line)):
                    return message
                on_round(request, message["progress"])
        return None

    def dismiss(self) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError):
            self._process.stdin.close()

    def close(self) -> int:
        assert self._process.stdout
        self.dismiss()
        status = self._process.wait()
        self._process.stdout.close()
        return status
