"""The steps of a few ranks, as the workload of a whole job.

The ranks that were run form a pattern, such as the first rank of each stage. The job is that
pattern repeated, so a rank stands for itself moved by each of the same *offsets*, and its process
groups move with it.
"""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import lockstep
from lockstep.files import write_file
from lockstep.torch.recording.timeline import Call, Group, Kernel, Operation, calls_in


class RecordedCalls(NamedTuple):
    """Equal calls of one rank. `bytes` is of each, as in nccl-tests' size column."""

    rank: int
    group: str
    group_ranks: int
    operation: str
    dtype: str
    bytes: int
    calls: int


@dataclass(frozen=True)
class Recording:
    """One step of a job. `text` is its workload file, and `notes` say what had to be assumed."""

    ranks: int
    text: str = field(repr=False)
    calls: list[RecordedCalls] = field(repr=False)
    flops: dict[int, int]  # of the products and attention of each rank that was run
    notes: list[str]

    @property
    def workload(self) -> "lockstep.Workload":
        """For `lockstep.replay`. Unlike the rest of the recorder, it needs the compiled module."""
        return lockstep.Workload.parse(self.text)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the workload file, whole or not at all."""
        write_file(path, self.text.encode())

    def __str__(self) -> str:
        lines = []
        for rank, flops in self.flops.items():
            lines.append(f"rank {rank} of {self.ranks}: {flops / 1e12:.4g} TFLOP")
            calls: Counter[tuple[str, int, str]] = Counter()
            sizes: Counter[tuple[str, int, str]] = Counter()
            for row in self.calls:
                if row.rank == rank:
                    calls[row.group, row.group_ranks, row.operation] += row.calls
                    sizes[row.group, row.group_ranks, row.operation] += row.calls * row.bytes
            for (group, ranks, verb), count in sorted(calls.items()):
                total = _readable(sizes[group, ranks, verb])
                lines.append(f"  {group} ({ranks} ranks): {count} x {verb}, {total} in all")
        return "\n".join(lines)


def _readable(size: int) -> str:
    power = min((size.bit_length() - 1) // 10, 4)
    return f"{size / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def distance_to_peer(message: Call, rank: int) -> int:
    assert message.other is not None
    return message.other - message.group.ranks.index(rank)


def _offsets_that_tile(pattern: Sequence[int], ranks: int) -> list[int] | None:
    """Those that move copies of the pattern onto each rank once."""
    covered = [False] * ranks
    offsets = []
    least = min(pattern)
    for start in range(ranks):
        if covered[start]:
            continue
        offsets.append(start - least)
        for rank in pattern:
            if rank + offsets[-1] >= ranks or covered[rank + offsets[-1]]:
                return None
            covered[rank + offsets[-1]] = True
    return offsets


def _ranks_text(ranks: Iterable[int]) -> str:
    runs: list[list[int]] = []
    for rank in ranks:
        if runs and runs[-1][1] == rank - 1:
            runs[-1][1] = rank
        else:
            runs.append([rank, rank])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)


def _word(text: str) -> str:
    """A workload's names ignore case and underscores, and cannot hold much else."""
    return re.sub("[^a-z0-9]", "", text.lower())


class _Writer:
    def __init__(self, ranks: int, offsets: list[int]) -> None:
        self._ranks = ranks
        self._offsets = offsets
        self.kernels: dict[Kernel, str] = {}  # their names
        self.groups: dict[str, list[str]] = {}  # the options of each of its statements, by name
        self.name_of: dict[str, str] = {}  # by a process group's identity
        self.lines: list[str] = []

    def add_rank(self, rank: int, step: list[Operation]) -> None:
        groups = {call.group.identity: call.group for call in calls_in(step)}
        for group in groups.values():
            self._name_group(group, rank, {self.name_of.get(other) for other in groups})
        needed = {number for operation in step for number in operation.needs}
        ids: dict[int, list[str]] = {}
        self.lines.append(f"on {_ranks_text(rank + offset for offset in self._offsets)}")
        for operation in step:
            needs = ",".join(name for number in operation.needs for name in ids[number])
            for line in self._statements(operation, rank):
                line += f" label={operation.label}" + (f" needs={needs}" if needs else "")
                if operation.number in needed:
                    ids.setdefault(operation.number, []).append(str(len(self.lines)))
                    line += f" id={len(self.lines)}"
                self.lines.append("  " + line)
        self.lines.append("end")

    def statement_names(self, name: str) -> list[str]:
        count = len(self.groups[name])
        return [name] if count == 1 else [f"{name}.{number}" for number in range(count)]

    def _division(self, group: Group, rank: int) -> list[str]:
        size, first = len(group.ranks), group.ranks[0]
        stride = group.ranks[1] - first
        even = group.ranks == tuple(first + stride * number for number in range(size))
        if (
            even
            and stride > 0
            and self._ranks % (size * stride) == 0
            and first // stride % size == 0
        ):
            return [f"size={size} stride={stride}"]
        # No stride describes it, so its communicators are listed, and a call has a line for each.
        communicators = []
        covered: set[int] = set()
        for offset in self._offsets:
            if rank + offset in covered:
                continue
            moved = [member + offset for member in group.ranks]
            if covered.intersection(moved) or not all(0 <= r < self._ranks for r in moved):
                raise RuntimeError(
                    f"rank {rank} has a group of ranks {_ranks_text(group.ranks)}, and rank "
                    f"{rank + offset} cannot have one like it: list the ranks that differ in run_as"
                )
            covered.update(moved)
            communicators.append(f"ranks={_ranks_text(moved)}")
        return communicators

    def _name_group(self, group: Group, rank: int, taken: set[str | None]) -> None:
        """Like groups of different stages share a name, and two of one rank never do."""
        if group.identity in self.name_of:
            return
        division = self._division(group, rank)
        known = {"default_pg": "world", "undefined": "group"}
        stem = known.get(group.description) or _word(group.description.removeprefix("mesh_"))
        if stem in ("", "all"):  # a workload's own name for the whole job
            stem = "group"
        name, number = stem, 1
        while name in taken or self.groups.setdefault(name, division) != division:
            number += 1
            name = f"{stem}:{number}"
        self.name_of[group.identity] = name

    def _kernel_name(self, kernel: Kernel) -> str:
        return self.kernels.setdefault(kernel, f"{_word(kernel.operator)}.{len(self.kernels)}")

    def _statements(self, operation: Operation, rank: int) -> list[str]:
        call = operation.call
        if call is None:
            launches = ",".join(
                ("" if times == 1 else f"{times}*") + self._kernel_name(kernel)
                for kernel, times in operation.kernels.items()
            )
            return [f"compute kernels={launches} stream={operation.stream}"]
        name = self.name_of[call.group.identity]
        size = f"counts={','.join(map(str, call.counts))}" if call.counts else call.bytes
        line, stream = f"{call.verb} {size} dtype={call.dtype}", f"{name}.calls"
        if call.is_message:
            distance = f"{distance_to_peer(call, rank):+}"
            line += f" {'to' if call.verb == 'send' else 'from'}={distance}"
            stream = f"{name}.{call.verb}{call.other}"
        elif call.other is not None:
            line += f" root={call.other}"
        return [f"{line} group={group} stream={stream}" for group in self.statement_names(name)]


def recording_of(steps: dict[int, list[Operation]], ranks: int, notes: list[str]) -> Recording:
    """`steps` has the operations of each rank that was run."""
    if not any(steps.values()):
        raise RuntimeError("the script gave a GPU nothing to do")
    offsets = _offsets_that_tile(list(steps), ranks)
    if offsets is None:
        raise RuntimeError(
            f"ranks {_ranks_text(steps)} differ, and {ranks} ranks are not copies of that pattern: "
            "list more of them in run_as"
        )
    writer = _Writer(ranks, offsets)
    calls: Counter[tuple[int, str, int, str, str, int]] = Counter()
    for rank, step in steps.items():
        writer.add_rank(rank, step)
        for call in calls_in(step):
            name = writer.name_of[call.group.identity]
            calls[rank, name, len(call.group.ranks), call.verb, call.dtype, call.bytes] += 1
    lines = ["lockstep-workload 2", *(f"# {note}" for note in notes), f"ranks {ranks}"]
    for name, division in writer.groups.items():
        lines += map("group {} {}".format, writer.statement_names(name), division)
    lines += (f"kernel {name} {kernel.work}" for kernel, name in writer.kernels.items())
    return Recording(
        ranks,
        "\n".join([*lines, *writer.lines, ""]),
        [RecordedCalls(*kind, count) for kind, count in calls.items()],
        {
            rank: sum(kernel.flops * n for op in step for kernel, n in op.kernels.items())
            for rank, step in steps.items()
        },
        notes,
    )
