#!/usr/bin/env python3
"""What the scripts of this folder share: reading published logs, and simulating their rows.

A log is named GPU-NnRg-COLLECTIVE[-ALGO-PROTO]-CLUSTER, for N nodes and R ranks, and the name
supplies what the log lacks. `lockstep` must be on the PATH.
"""
import csv
import math
import re
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

Row = dict[str, str]

HERE = Path(__file__).resolve().parent
SWEEP = ("collective", "nodes", "ranks", "algo", "proto", "channels")


def lockstep(*arguments: object) -> list[Row]:
    command = ["lockstep", *map(str, arguments), "--format", "csv"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise ValueError(result.stderr)
    return list(csv.DictReader(result.stdout.splitlines()))


def read_log(path: Path) -> list[Row]:
    """The rows that time a collective between ranks. A file that has none gives none."""
    facts: list[str] = []
    if shape := re.search(r"-(\d+)n(\d+)g-", path.name):
        facts += ["--nodes", shape[1], "--ranks", shape[2]]
    elif trays := re.match(r"gb200-(\d+)g-", path.name):
        facts += ["--nodes", str(int(trays[1]) // 4), "--ranks", trays[1]]
    if (collective := path.name.split("-")[2]) not in ("multi", "failedrun"):
        facts += ["--collective", collective]
    if forced := re.search(r"-(ring|tree)-(?:(ll|ll128|simple)-)?", path.name):
        facts += ["--algo", forced[1]] + (["--proto", forced[2]] if forced[2] else [])
    try:
        rows = lockstep("import", path, *facts)
    except ValueError as error:
        print(f"passed over: {str(error).splitlines()[-1]}", file=sys.stderr)
        return []
    return [row for row in rows if int(row["bytes"]) > 0 and int(row["ranks"]) > 1]


def read_logs(folder: Path, *patterns: str) -> list[Row]:
    paths = sorted({path for pattern in patterns for path in folder.glob(pattern)})
    return [row for path in paths for row in read_log(path)]


def calibrate(rows: Sequence[Row], start: object, output: Path, *flags: str) -> None:
    data = output.with_suffix(".csv")
    with data.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    lockstep("calibrate", data, "--machine", start, "-o", output, *flags)


@dataclass
class Comparison:
    """A measured time, the quickest of its repeats, beside what `sim --stock` gives."""

    measured: float
    simulated: Row

    @property
    def error(self) -> float:
        return float(self.simulated["time_us"]) / self.measured - 1

    @property
    def bounds(self) -> tuple[float, float]:
        return float(self.simulated["time_low_us"]), float(self.simulated["time_high_us"])


def compare(rows: Iterable[Row], machine: object, *flags: str) -> Iterator[Comparison]:
    """Benchmarks round a power of two down to whole blocks, so sizes are matched by that power."""
    sweeps: dict[tuple[str, ...], dict[int, float]] = defaultdict(dict)
    for row in rows:
        times = sweeps[tuple(row[key] for key in SWEEP)]
        power = math.ceil(math.log2(int(row["bytes"])))
        times[power] = min(float(row["time_us"]), times.get(power, math.inf))
    for (collective, nodes, ranks, algo, proto, channels), times in sweeps.items():
        job = ["--machine", machine, "--nodes", nodes, "--ranks-per-node", int(ranks) // int(nodes)]
        for flag, value in ("--algo", algo), ("--proto", proto), ("--channels", channels):
            job += [flag, value] if value else []
        sizes = ["-b", 2 ** min(times), "-e", 2 ** max(times)]
        simulated = lockstep("sim", collective, "--stock", *job, *sizes, *flags)
        for power, row in enumerate(simulated, min(times)):
            if power in times and int(row["bytes"]) > 0:
                yield Comparison(times[power], row)


def summary(comparisons: Sequence[Comparison]) -> str:
    """Cells of a Markdown row: points, errors in percent, the share in range, and its width."""
    sizes = sorted(abs(each.error) for each in comparisons)
    errors = statistics.median(sizes), sizes[math.ceil(0.9 * len(sizes)) - 1], sizes[-1]
    inside = statistics.mean(
        each.bounds[0] <= each.measured <= each.bounds[1] for each in comparisons
    )
    width = statistics.median(each.bounds[1] / each.bounds[0] for each in comparisons)
    figures = " / ".join(f"{100 * error:.0f}" for error in errors)
    return f"{len(sizes)} | {figures} | {inside:.0%} | {width:.2f}"


SUMMARY_HEADINGS = "points | median / 90th / worst error, % | in range | range's width"
