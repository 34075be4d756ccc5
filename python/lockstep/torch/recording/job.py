"""Runs as few ranks of a pretend job as it takes to know all of their programs.

Ranks that only make collectives are taken to be alike, so one is run. A rank that sends to a peer
with other calls than its own is a stage of a pipeline, and then that peer is run too, and so on.
"""

import multiprocessing
import numbers
import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

from lockstep.torch.recording.calls import Letter
from lockstep.torch.recording.rank import Asked, Failed, Job, Rank, Recorded, Sent
from lockstep.torch.recording.timeline import calls_in
from lockstep.torch.recording.workload import Recording, distance_to_peer, recording_of

MOST_RANKS = 131_072
MOST_RANKS_RUN = 128
MOST_SKIPPED = 1_000_000


class _Processes:
    """Starts a rank when its step or a letter of its is first needed."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._started: dict[int, tuple[BaseProcess, Connection]] = {}
        self._steps: dict[int, Recorded] = {}
        self._letters: dict[Letter, list[bytes | None]] = {}
        self._waiting: list[int] = []  # each for a letter from the next

    def step_of(self, rank: int) -> Recorded:
        while rank not in self._steps:
            self._hear_from(rank)
        return self._steps[rank]

    def close(self) -> None:
        for process, pipe in self._started.values():
            process.kill()
            process.join()
            pipe.close()

    def _start(self, rank: int) -> None:
        if len(self._started) == MOST_RANKS_RUN:
            raise RuntimeError(
                f"the recorder runs at most {MOST_RANKS_RUN} ranks, "
                "and more than that differ or need each other's values"
            )
        forks = multiprocessing.get_context("fork")
        own, childs = forks.Pipe()
        process = forks.Process(target=lambda: Rank(self._job, rank, childs).run())
        process.start()
        childs.close()
        self._started[rank] = process, own

    def _hear_from(self, rank: int) -> None:
        if rank not in self._started:
            self._start(rank)
        process, pipe = self._started[rank]
        try:
            news = pipe.recv()
        except EOFError:
            process.join()
            raise RuntimeError(f"rank {rank} ended with status {process.exitcode}") from None
        match news:
            case Sent(letter, contents):
                self._letters[letter] = contents
            case Asked(letter):
                pipe.send(self._contents(letter, rank))
            case Recorded():
                self._steps[rank] = news
            case Failed(traceback):
                raise RuntimeError(f"the script failed as rank {rank}:\n{traceback}")

    def _contents(self, letter: Letter, reader: int) -> list[bytes | None]:
        self._waiting.append(reader)
        while letter not in self._letters and letter.sender not in self._steps:
            if letter.sender in self._waiting:
                first = self._waiting.index(letter.sender)
                raise RuntimeError(
                    f"ranks {self._waiting[first:]} each wait for a message from the next"
                )
            self._hear_from(letter.sender)
        self._waiting.pop()
        return self._letters.get(letter, [])


def _as_seen_from(rank: int, step: Recorded) -> list[tuple[str, int, int, int | None]]:
    return [
        (
            call.verb,
            call.bytes,
            len(call.group.ranks),
            distance_to_peer(call, rank) % len(call.group.ranks) if call.is_message else None,
        )
        for call in calls_in(step.operations)
    ]


def _distinct_steps(processes: _Processes, first: Iterable[int]) -> dict[int, Recorded]:
    ranks = list(dict.fromkeys(first))
    is_ring: dict[tuple[int, ...], bool] = {}  # by a group's shape: all of its ranks are alike
    for rank in ranks:
        step = processes.step_of(rank)
        for call in calls_in(step.operations):
            if not call.is_message or call.other is None:
                continue
            peer = call.group.ranks[call.other]
            shape = tuple(member - call.group.ranks[0] for member in call.group.ranks)
            if shape not in is_ring:
                peers_calls = _as_seen_from(peer, processes.step_of(peer))
                is_ring[shape] = peers_calls == _as_seen_from(rank, step)
            if not is_ring[shape] and peer not in ranks:
                ranks.append(peer)
    return {rank: processes.step_of(rank) for rank in sorted(ranks)}


def _whole_number(name: str, value: object, least: int, most: int) -> int:
    if not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most}, not {value!r}")
    return int(value)


def _listed(name: str, value: object) -> list[Any]:
    if isinstance(value, (str, bytes)) or not isinstance(value, Iterable):
        raise ValueError(f"{name} must be a list, not {value!r}")
    return list(value)


def record(
    script: str | os.PathLike[str] | Callable[..., object],
    ranks: int,
    *,
    arguments: Sequence[Any] = (),
    ranks_per_node: int = 8,
    skip: int | None = None,
    run_as: Sequence[int] = (0,),
) -> Recording:
    """Records one step of a training script, or of a function, in a pretend job of `ranks`.

    The script gets `arguments` and the variables that torchrun sets, and sees `ranks_per_node`
    GPUs. It runs in a child process, for `skip` steps (by default 1, or 2 under DDP) and the
    recorded one. The stages of a pipeline are found unaided; list in `run_as` any other ranks
    whose programs differ.

    Raises ValueError for a bad argument, and RuntimeError if the script fails.
    """
    ranks = _whole_number("ranks", ranks, 1, MOST_RANKS)
    ranks_per_node = _whole_number("ranks_per_node", ranks_per_node, 1, MOST_RANKS)
    skip = None if skip is None else _whole_number("skip", skip, 0, MOST_SKIPPED)
    run_as = [_whole_number("a rank of run_as", r, 0, ranks - 1) for r in _listed("run_as", run_as)]
    arguments = _listed("arguments", arguments)
    if not run_as:
        raise ValueError("run_as must list a rank")
    if not callable(script):
        script = os.fspath(script)
        if not os.path.isfile(script):
            raise ValueError(f"there is no script {script}")
    with tempfile.TemporaryDirectory(prefix="lockstep-recording-") as scratch:
        processes = _Processes(Job(script, arguments, ranks, ranks_per_node, skip, scratch))
        try:
            steps = _distinct_steps(processes, run_as)
        finally:
            processes.close()
    notes = sorted({note for step in steps.values() for note in step.notes})
    return recording_of({rank: step.operations for rank, step in steps.items()}, ranks, notes)
