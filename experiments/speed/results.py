"""Redraw the benchmark's table and chart from saved times. Exits 1 if a contestant did not learn."""

import argparse
import json
import math
import sys
from pathlib import Path
from statistics import geometric_mean, median
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes

OURS = "fedjax_sim"
RIVALS = {"flower": "Flower", "pfl": "pfl", "fedjax": "FedJAX"}
BLUE, GREY = "#2f6fb0", "#b4b9c0"


def faults(outcomes: dict[str, dict]) -> list[str]:
    """Why the times cannot be compared: the models differ, or a contestant did not learn."""
    found = []
    for name, outcome in outcomes.items():
        last = {contestant: turns[-1] for contestant, turns in outcome["turns"].items()}
        if len({turn["parameters"] for turn in last.values()}) > 1:
            found.append(f"{name}: the models differ in size")
        # To have learned is to beat the commonest class by three standard errors, and by half as much as the best does.
        majority, best = outcome["majority"], max(turn["accuracy"] for turn in last.values())
        floor = majority + max(3 * math.sqrt(majority * (1 - majority) / outcome["rows_tested"]), (best - majority) / 2)
        found += [
            f"{name}: {contestant} did not learn (accuracy {turn['accuracy']:.3f}, below {floor:.3f})"
            for contestant, turn in last.items()
            if not turn["accuracy"] >= floor
        ]
    return found


def seconds(outcome: dict) -> dict[str, list[float]]:
    return {contestant: [turn["seconds"] for turn in turns[1:]] for contestant, turns in outcome["turns"].items()}


def tuned(times: dict[str, list[float]]) -> list[float]:
    """The times of the fastest PyTorch loop. Empty if none took part."""
    return min((each for contestant, each in times.items() if contestant.startswith("pytorch")), key=median, default=[])


def ratios(above: list[float], below: list[float]) -> list[float]:
    """Turn by turn. Empty if either did not take part."""
    return [a / b for a, b in zip(above, below, strict=True)] if above and below else []


def _spread(values: list[float], form: str) -> str:
    return f"{median(values):{form}} ({min(values):{form}}–{max(values):{form}})" if values else ""


def _recorded(outcomes: dict[str, dict], key: str) -> str:
    return " and ".join(sorted({outcome.get(key, f"({key} not recorded)") for outcome in outcomes.values()}))


def _gigaflops(outcome: dict) -> float:
    """In a round, by the layers' definitions: three passes for a training row, and one for a test row."""
    multiply_adds = max(turns[-1].get("multiply_adds", 0) for turns in outcome["turns"].values())
    return 2 * multiply_adds * (3 * outcome["rows_trained"] + outcome["rows_tested"]) / 1e9


def summary(outcomes: dict[str, dict]) -> str:
    """A row for each workload on which we met PyTorch, and the geometric mean of the speed-ups."""
    others = {f"{OURS}-xla": "Ours without a compiler"} | RIVALS
    heads = [
        "Workload",
        "Ours, s",
        "PyTorch, s",
        "Speed-up",
        "Our GFLOP/s",
        *(f"{name}, s" for name in others.values()),
    ]
    lines = [f"| {' | '.join(heads)} |", "|---" + "|--:" * (len(heads) - 1) + "|"]
    gains = {}
    for name, outcome in outcomes.items():
        times = seconds(outcome)
        if not (by_turn := ratios(tuned(times), times.get(OURS, []))):
            continue
        gains[name], ours = median(by_turn), median(times[OURS])
        variant = next(contestant for contestant in times if times[contestant] is tuned(times)).partition("-")[2]
        cells = [f"`{name}`", f"{ours:#.3g}", f"{median(tuned(times)):#.3g}" + f" ({variant})" * bool(variant)]
        cells += [_spread(by_turn, ".2f"), f"{_gigaflops(outcome) / ours:.0f}"]
        cells += [f"{median(times[other]):#.3g}" if other in times else "" for other in others]
        lines.append(f"| {' | '.join(cells)} |")
    if not gains:
        return ""
    best, worst = max(gains, key=gains.get), min(gains, key=gains.get)
    mean = f"The geometric mean of the speed-ups is {geometric_mean(gains.values()):.2f}"
    return "\n".join(
        [*lines, "", f"{mean}, from {gains[worst]:.2f} on `{worst}` to {gains[best]:.2f} on `{best}`.", "", ""]
    )


def table(outcomes: dict[str, dict]) -> str:
    lines = [
        f"| Workload | Contestant | Seconds a round | Speed-up | Time ÷ {OURS}'s | GFLOP/s | Accuracy | Peak MB |",
        "|---|---|--:|--:|--:|--:|--:|--:|",
    ]
    versions, counts = set(), set()
    for name, outcome in outcomes.items():
        last, times = {contestant: turns[-1] for contestant, turns in outcome["turns"].items()}, seconds(outcome)
        work = _gigaflops(outcome)
        for contestant, own in times.items():
            over_ours = ratios(own, times.get(OURS, []))
            cells = [
                f"`{name}`",
                contestant,
                _spread(own, "#.3g"),
                _spread(ratios(tuned(times), own), ".2f"),
                f"{median(over_ours):.1f}" if over_ours else "",
                f"{work / median(own):.{0 if work >= median(own) else 1}f}" if work else "",
                f"{last[contestant]['accuracy']:.3f}",
                f"{last[contestant]['peak_bytes'] / 1e6:.0f}",
            ]
            lines.append(f"| {' | '.join(cells)} |")
            versions.add(last[contestant]["version"])
            counts.add(len(own))
    peak = max(outcome["peak_gflops"] for outcome in outcomes.values())
    lines += [
        "",
        f"Median and range over {' or '.join(map(str, sorted(counts)))} timed turns, evaluation included. The speed-up "
        f"is over the fastest PyTorch loop. {_recorded(outcomes, 'machine')}, on which NumPy's matrix product peaks at "
        f"{peak:.0f} GFLOP/s. Python {_recorded(outcomes, 'python')}; {'; '.join(sorted(versions))}.",
        *(f"\n**Not valid.** {fault}." for fault in faults(outcomes)),
    ]
    return "\n".join(lines) + "\n"


def _bars(axes: "Axes", rows: dict[str, list[float]], labels: list[str], colours: list[str], room: float) -> None:
    """A bar to each median, with a whisker over the range. `room` leaves space for the labels."""
    spans = [(median(each) - min(each), max(each) - median(each)) for each in rows.values()]
    whiskers = {"xerr": list(zip(*spans, strict=True)), "error_kw": {"linewidth": 0.8}}
    bars = axes.barh(list(rows), [median(each) for each in rows.values()], 0.7, color=colours, **whiskers)
    axes.bar_label(bars, labels, padding=4, backgroundcolor="white")
    for label in axes.texts:
        label.get_bbox_patch().set_boxstyle("square", pad=0.05)
    axes.set(xlim=(0, room * max(map(max, rows.values()))), xticks=[])
    axes.yaxis.set_inverted(True)
    axes.tick_params(left=False)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def _race(axes: "Axes", name: str, times: dict[str, list[float]]) -> None:
    rows = {OURS: times[OURS], "Tuned PyTorch": tuned(times)} | {RIVALS[key]: times.get(key) for key in RIVALS}
    rows = {label: each for label, each in rows.items() if each}
    labels = [
        f"{median(each):#.3g}".rstrip(".") + ("" if label == OURS else f" ({median(ratios(each, times[OURS])):.1f}×)")
        for label, each in rows.items()
    ]
    _bars(axes, rows, labels, [BLUE] + [GREY] * (len(rows) - 1), room=1.65)
    axes.set_title(name, loc="left", fontsize="medium")


def chart(outcomes: dict[str, dict], file: Path) -> None:
    from matplotlib.figure import Figure

    timed = {name: seconds(outcome) for name, outcome in outcomes.items() if OURS in outcome["turns"]}
    gains = {name: ratios(tuned(times), times[OURS]) for name, times in timed.items() if tuned(times)}
    races = {name: times for name, times in timed.items() if times.keys() & RIVALS}
    heights = [2.0] * bool(races) + [0.75 + 0.26 * len(gains)] * bool(gains)
    if not heights:
        return file.unlink(missing_ok=True)
    figure = Figure(figsize=(9, sum(heights) + 0.3), layout="constrained")
    panels = figure.subfigures(len(heights), height_ratios=heights, squeeze=False)[:, 0]
    heading = {"x": 0.01, "ha": "left", "fontweight": "bold", "fontsize": 11}
    if races:
        panels[0].suptitle(f"Seconds a round, and as a multiple of {OURS}'s (shorter is faster)", **heading)
        for axes, name in zip(panels[0].subplots(1, len(races), sharey=True, squeeze=False)[0], races, strict=True):
            _race(axes, name, races[name])
    if gains:
        panels[-1].suptitle(f"{OURS}'s speed-up over a hand-tuned PyTorch loop (longer is faster)", **heading)
        axes = panels[-1].subplots()
        _bars(axes, gains, [f"{median(each):.1f}×" for each in gains.values()], [BLUE], room=1.1)
        axes.axvline(1, color="black", linestyle=":", linewidth=1)
        axes.set_xticks([1], ["1×: level"])
    note = f"Median and range over the timed turns, evaluation included. {_recorded(outcomes, 'machine')}."
    figure.supxlabel(f"Not valid: see the table. {note}" if faults(outcomes) else note, x=0.01, ha="left", fontsize=9)
    figure.savefig(file, dpi=110)


def write(outcomes: dict[str, dict], folder: Path) -> None:
    (folder / "table.md").write_text(summary(outcomes) + table(outcomes), encoding="utf-8")
    chart(outcomes, folder / "chart.png")


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("times", nargs="+", type=Path, help="times.json files; a workload comes from the last with it")
    parser.add_argument("--out", type=Path, help="folder for table.md and chart.png (default: the first file's)")
    options = parser.parse_args(arguments)
    outcomes = {}
    for file in options.times:
        try:
            outcomes |= json.loads(file.read_text())
        except (OSError, ValueError) as error:
            parser.error(f"cannot read {file}: {error}")
    folder = options.out or options.times[0].parent
    folder.mkdir(parents=True, exist_ok=True)
    write(outcomes, folder)
    print(table(outcomes))
    return 1 if faults(outcomes) else 0


if __name__ == "__main__":
    sys.exit(main())
