"""A worker process: reads requests from its standard input and answers on its standard output, a line each."""

import json
import os
import queue
import signal
import sys
import threading
import time

_SECONDS_TO_SAVE = 4


def main() -> None:
    cores = json.loads(sys.argv[1])
    if hasattr(os, "sched_setaffinity"):  # first of all, so that every later thread inherits it
        os.sched_setaffinity(0, cores)
    # Whatever a plug-in prints goes to stderr, and whatever it reads is empty.
    incoming, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    requests: queue.SimpleQueue[str] = queue.SimpleQueue()

    def listen() -> None:
        for line in incoming:
            requests.put(line)
        # The sweep has ended or was killed. A run under way gets a moment to save itself.
        if hasattr(signal, "pthread_kill"):  # to the main thread itself, which wakes it from any wait
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
        else:
            signal.raise_signal(signal.SIGTERM)
        time.sleep(_SECONDS_TO_SAVE)
        os._exit(1)

    threading.Thread(target=listen, daemon=True).start()

    from fedjax_sim.experiment.environment import set_up_own_process

    set_up_own_process()
    import fedjax_sim.experiment._run  # noqa: F401 (while the sweep is still reading its config)
    from fedjax_sim.experiment._build import Builder
    from fedjax_sim.experiment.sweeps._requests import Request, perform

    builder, reported = Builder(threads=len(cores)), 0.0

    def on_round(round: int) -> None:
        nonlocal reported
        if time.monotonic() > reported + 0.5:
            reported = time.monotonic()
            print(json.dumps({"progress": round}), file=replies)

    while True:
        print(json.dumps(perform(Request.from_line(requests.get()), builder, on_round)), file=replies)


if __name__ == "__main__":
    try:
        main()
    except (KeyboardInterrupt, BrokenPipeError):
        os._exit(1)
