"""Time fedjax_sim against a hand-tuned PyTorch loop, Flower, pfl and FedJAX, on the same rows, split, model and steps.

Each contestant is a process of its own. They take turns, a round each, so that a drift in the machine's speed falls
on all alike. The first turn, which compiles, is not counted. Run it on an idle machine.
"""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import player
import results
from workloads import USUAL, WORKLOADS


class Contestant(NamedTuple):
    script: str
    arguments: tuple[str, ...] = ()
    python: str | None = None  # names its option, as in --torch-python
    workloads: Collection[str] = WORKLOADS


HERE = Path(__file__).parent
MAIN_WORKLOADS = ["cnn", "dnn", "many"]
CONTESTANTS = {
    "pytorch": Contestant("torch_loop.py", ("default",), "torch"),
    # oneDNN's dense layers matter only where there are wide ones, and which is faster depends on the processor.
    "pytorch-onednn": Contestant("torch_loop.py", ("onednn",), "torch", ["dnn", "mlp", "cnn5", "transformer"]),
    "pytorch-compile": Contestant("torch_loop.py", ("compile",), "torch", USUAL),
    "fedjax_sim": Contestant("ours.py", ("native", "auto")),
    "fedjax_sim-xla": Contestant("ours.py", ("xla", "auto")),
    "fedjax_sim-width-all": Contestant("ours.py", ("native", "all")),
    "flower": Contestant("with_flower.py", (), "flower", MAIN_WORKLOADS),
    "pfl": Contestant("with_pfl.py", (), "pfl", MAIN_WORKLOADS),
    "fedjax": Contestant("with_fedjax.py", (), "fedjax", MAIN_WORKLOADS),
}
PACKAGES = {
    "torch": ("torch", "numpy"),
    "flower": ("flwr", "ray", "torch"),
    "pfl": ("pfl", "torch"),
    "fedjax": ("fedjax", "haiku"),
}


def python_of(contestant: str, options: argparse.Namespace) -> str | None:
    kind = CONTESTANTS[contestant].python
    return getattr(options, f"{kind}_python") if kind else sys.executable


def command(contestant: str, name: str, file: Path, options: argparse.Namespace) -> list:
    entry = CONTESTANTS[contestant]
    words = [python_of(contestant, options), HERE / entry.script, name, file, *entry.arguments]
    return player.loopback_only(words) if contestant == "flower" else words


def entrants(name: str, options: argparse.Namespace) -> list[str]:
    return [each for each in options.contestants if name in CONTESTANTS[each].workloads and python_of(each, options)]


def race(name: str, options: argparse.Namespace, file: Path) -> dict[str, list[dict]]:
    """Each contestant's answers, turn by turn."""
    turns: dict[str, list[dict]] = {contestant: [] for contestant in entrants(name, options)}
    with contextlib.ExitStack() as stack:
        play = {}
        for turn in range(1 + options.repeats):
            for contestant in list(turns)[:: -1 if turn % 2 else 1]:
                if not turn:
                    play[contestant] = stack.enter_context(player.started(command(contestant, name, file, options)))
                if not (answer := play[contestant](WORKLOADS[name].rounds_per_turn)):
                    sys.exit(f"{contestant} failed on {name}")
                turns[contestant].append(answer)
                progress = f"{answer['seconds']:.4f} s a round, accuracy {answer['accuracy']:.3f}"
                print(f"{name}, turn {turn}, {contestant}: {progress}", file=sys.stderr)
    return turns


def prepare(name: str, options: argparse.Namespace, file: Path) -> dict:
    root = [options.data_root] if options.data_root else []
    prepared = subprocess.run([sys.executable, HERE / "prepare.py", name, file, *root], stdout=subprocess.PIPE)
    if prepared.returncode:
        sys.exit(f"the data of {name} could not be prepared")
    return json.loads(prepared.stdout)


def succeeds(words: list) -> bool:
    try:
        return not subprocess.run(words, capture_output=True).returncode
    except OSError:
        return False


def parse(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=MAIN_WORKLOADS)
    parser.add_argument("--contestants", nargs="+", choices=CONTESTANTS, default=list(CONTESTANTS))
    parser.add_argument("--repeats", type=int, default=2, help="timed turns of each contestant (default: 2)")
    for kind, packages in PACKAGES.items():
        default, otherwise = (sys.executable, "this one") if kind == "torch" else (None, f"leave {kind} out")
        meaning = f"a Python that has {', '.join(packages)} (default: {otherwise})"
        parser.add_argument(f"--{kind}-python", default=default, help=meaning)
    parser.add_argument("--data-root", help="a folder with a subfolder for each dataset (default: download them)")
    parser.add_argument("--out", type=Path, default=HERE / "results", help="folder for the table, chart and times")
    options = parser.parse_args(arguments)
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    for name in options.workloads:
        if not entrants(name, options):
            parser.error(f"no contestant is left for {name}: a rival needs its Python, and runs only {MAIN_WORKLOADS}")
    entered = {contestant for name in options.workloads for contestant in entrants(name, options)}
    for contestant in sorted(entered):
        if kind := CONTESTANTS[contestant].python:
            # They are looked for and not imported, so that nothing of Flower or Ray runs outside its namespace.
            python, look = python_of(contestant, options), f"assert all(map(util.find_spec, {PACKAGES[kind]}))"
            if not succeeds([python, "-c", f"from importlib import util; {look}"]):
                parser.error(f"{python} lacks one of {', '.join(PACKAGES[kind])}; name another with --{kind}-python")
    if "flower" in entered and not succeeds(player.loopback_only(["true"])):
        parser.error("Flower needs a network namespace, but `unshare -n` or `ip link set lo up` failed here")
    return options


def main() -> None:
    options = parse()
    options.out.mkdir(parents=True, exist_ok=True)
    outcomes = {}
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "data.npz")
        for name in options.workloads:
            outcomes[name] = {**prepare(name, options, file), "turns": race(name, options, file)}
            (options.out / "times.json").write_text(json.dumps(outcomes, indent=1) + "\n")
            results.write(outcomes, options.out)
    print(results.table(outcomes))
    sys.exit(1 if results.faults(outcomes) else 0)


if __name__ == "__main__":
    main()
