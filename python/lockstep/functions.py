"""The program's subcommands as functions.

A keyword is a flag's long name with `_` for `-`, and `lockstep SUBCOMMAND --help` lists them all;
the signatures here name the usual ones. A flag that takes nothing is True, one that takes a list or
may be repeated is a list, and a Machine, Table, Dataset or Workload may stand for its file.

Every function also takes these:
    settings: NCCL_, RCCL_ and LOCKSTEP_ variables. There are none unless you give them, and
        `from_environment()` has those that the program would read.
    progress: Called ten times a second with the stage, and how far it has got or None.

Bad input raises ValueError. A failed proof or a stalled job raises RuntimeError with the diagnosis.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any

from lockstep._native import Dataset, Machine, Table, Workload
from lockstep.results import Calibration, Imported, Plan, Replay, Result, Step, Tuning
from lockstep.running import Progress, run

Path = str | PathLike[str]
Size = int | str
"""As nccl-tests' size column: 50331648, or "48M". The suffixes are binary."""
Names = str | Iterable[str]
Settings = Mapping[str, str | int]
Data = Path | Dataset | Imported


def _options(arguments: dict[str, Any], *operands: str) -> dict[str, Any]:
    """A function's arguments, as the options of its task."""
    not_options = ("options", "progress", *operands)
    given = {name: value for name, value in arguments.items() if name not in not_options}
    if given.get("bytes", 0) is None:  # the task would take its default, which is a sweep
        raise ValueError("bytes cannot be None")
    given |= arguments["options"]
    faults = [given.pop(name, None) for name in ("fault", "faults")]
    if faults := [fault for fault in faults if fault is not None]:
        given["fault"] = faults
    return given


def simulate(
    collective: str,
    *,
    machine: Path | Machine,
    bytes: Size,
    nodes: int | None = None,
    ranks_per_node: int | None = None,
    algo: Names | None = None,
    proto: Names | None = None,
    channels: int | None = None,
    table: Path | Table | None = None,
    faults: Names | None = None,
    stock: bool = False,
    settings: Settings | None = None,
    progress: Progress | None = None,
    **options: object,
) -> Result:
    """Simulates one collective on a cluster, as `lockstep sim` does.

    The result has one row: `time_us`, `busbw_gb_per_s`, `algo`, `time_low_us`, `time_high_us` and
    more.

    Args:
        collective: Such as "allreduce", "allgather" or "alltoall".
        machine: A preset such as "mi355x", a machine file, or an RCCL/NCCL topology file.
        bytes: As nccl-tests' size column: a number, or text such as "48M".
        nodes: By default one.
        ranks_per_node: By default one for each GPU.
        algo: Select among these algorithms only. `proto` is the same for protocols.
        faults: Such as ["slow-nic:0:3:0.25"].
        stock: Predict RCCL or NCCL rather than Lockstep.
        options: Any other flag, such as dtype="bf16", layout=[7, 8] or report=True.
    """
    return Result(run("sim", collective, _options(locals(), "collective"), progress))


def sweep(
    collective: str,
    *,
    machine: Path | Machine | Iterable[Path | Machine],
    nodes: int | Iterable[int] | None = None,
    minbytes: Size | None = None,
    maxbytes: Size | None = None,
    stepfactor: float | None = None,
    faults: Names | None = None,
    measured: Data | Iterable[Data] | None = None,
    report: bool | Path = True,
    settings: Settings | None = None,
    progress: Progress | None = None,
    **options: object,
) -> Result:
    """As `simulate`, with a row for each machine, node count and size.

    Args:
        minbytes: The first size, by default 1 KiB. `maxbytes` is the last, by default 1 GiB.
        stepfactor: The ratio of each size to the one before, by default 2.
        measured: Timings to put beside the predictions, as `measured_us` and `error_percent`.
        report: Whether the result has a page of plots, or a file to write it to as well.
    """
    return Result(run("sim", collective, _options(locals(), "collective"), progress))


def explain(
    collective: str,
    *,
    machine: Path | Machine,
    bytes: Size,
    nodes: int | None = None,
    table: Path | Table | None = None,
    stock: bool = False,
    settings: Settings | None = None,
    progress: Progress | None = None,
    **options: object,
) -> Result:
    """Says which algorithm, protocol and channels a call gets, and why.

    The arguments are as for `simulate`. There is a row for each candidate, with its `verdict`. The
    answer is the one chosen: `algo`, `proto`, `channels`, `predicted_us`, `reason` and more.
    """
    return Result(run("explain", collective, _options(locals(), "collective"), progress))


def verify(
    collective: str,
    *,
    machine: Path | Machine,
    bytes: Size,
    nodes: int | None = None,
    schedule: Path | None = None,
    exact: bool = False,
    settings: Settings | None = None,
    progress: Progress | None = None,
    **options: object,
) -> Result:
    """Proves that the plans of all ranks give the right result and cannot deadlock.

    The arguments are as for `simulate`. If the plans are wrong, it raises RuntimeError.

    Args:
        schedule: An MSCCL XML file, in place of an algorithm.
        exact: Run every step, also those that provably repeat others.
    """
    return Result(run("verify", collective, _options(locals(), "collective"), progress))


def plan(
    collective: str,
    *,
    machine: Path | Machine,
    bytes: Size,
    nodes: int | None = None,
    rank: int = 0,
    settings: Settings | None = None,
    progress: Progress | None = None,
    **options: object,
) -> Plan:
    """The plan that one rank runs for a call. The arguments are as for `simulate`."""
    return Plan(run("plan", collective, _options(locals(), "collective"), progress))


def replay(
    source: Path | Workload | Iterable[Path | Workload],
    /,
    *,
    machine: Path | Machine | Iterable[Path | Machine],
    nodes: int | Iterable[int] | None = None,
    faults: Names | None = None,
    stock: bool = False,
    report: bool | Path = False,
    settings: Settings | None = None,
    progress: Progress | None = None,
    **options: object,
) -> Replay:
    """Simulates a training step from a workload, a log or a profiler's traces.

    For one job on one cluster, the answer is the `step` row: `time_us`, `exposed_us`, `limit`.

    Args:
        source: Workloads, one for each job; an NCCL_DEBUG=INFO log; or the traces of one job.
        nodes: By default as many as the source has ranks for.
        report: Whether the result has a page with the timeline, or a file to write it to as well.
    """
    return Replay(run("replay", source, _options(locals(), "source"), progress))


def step(
    model: Path | None = None,
    *,
    machine: Path | Machine | Iterable[Path | Machine],
    gpus: int | Iterable[int] | None = None,
    global_batch: int | None = None,
    tp: int | None = None,
    pp: int | None = None,
    search: bool = False,
    faults: Names | None = None,
    report: bool | Path = False,
    settings: Settings | None = None,
    progress: Progress | None = None,
    **options: object,
) -> Step:
    """Predicts a model's training step, or searches for its best layout.

    A row has `predicted_s`, `tokens_s`, `mfu_percent`, `memory_gib` and more. The answer of a
    search is its best layout, and it has no rows if none fits in memory.

    Args:
        model: A preset such as "llama3-70b", or a Hugging Face config.json.
        global_batch: The sequences in a step.
        tp: The tensor-parallel size. `pp` is the number of pipeline stages.
        search: Rank the layouts that fit in memory, varying what no argument gives.
        options: Any other flag, such as sharding="full", no_overlap=True or runs="runs.csv".
    """
    return Step(run("step", [], _options(locals()), progress))


def import_data(
    data: Data | Iterable[Data],
    *,
    collective: str | None = None,
    nodes: int | None = None,
    names: Names | None = None,
    progress: Progress | None = None,
    **options: object,
) -> Imported:
    """Reads benchmark logs, as `lockstep import` does.

    Args:
        data: The output of rccl-tests, nccl-tests or TransferBench, datasets, manifests, or traces;
            or a pandas DataFrame with a dataset's columns.
        collective: This, `nodes` and options such as `algo` supply or correct what the files say.
        names: Patterns for facts that the files' names hold, such as "{nodes}n".
    """
    return Imported(run("import", data, _options(locals(), "data"), progress))


def calibrate(
    data: Data | Iterable[Data],
    *,
    machine: Path | Machine,
    output: Path | None = None,
    leave_out_nodes: int | Iterable[int] | None = None,
    hold: Names | None = None,
    report: bool | Path = True,
    progress: Progress | None = None,
    **options: object,
) -> Calibration:
    """Fits a machine's latencies and rates to measurements. The result's `machine` is the fit.

    Args:
        data: Files as for `import_data`, or what it returned.
        machine: The one to start from.
        output: A machine file to write, which also gives the machine its name.
        leave_out_nodes: Predict the jobs of these node counts, and do not fit them.
        hold: Parameters that the fit must not move, such as "launch_us".
    """
    return Calibration(run("calibrate", data, _options(locals(), "data"), progress))


def tune(
    data: Data | Iterable[Data],
    *,
    machine: Path | Machine | None = None,
    nodes: int | Iterable[int] | None = None,
    stock: bool = False,
    output: Path | None = None,
    report: bool | Path = True,
    progress: Progress | None = None,
    **options: object,
) -> Tuning:
    """Fits a threshold table to measurements. The result's `table` is the fit.

    Args:
        data: Files as for `import_data`, or what it returned.
        machine: Its cost model fills in what was not measured.
        nodes: Node counts to predict rules for.
        stock: Keep to the choices that RCCL and NCCL have, so that they can load the table.
        output: A file to write: .toml, or .csv for RCCL and NCCL.
    """
    return Tuning(run("tune", data, _options(locals(), "data"), progress))
