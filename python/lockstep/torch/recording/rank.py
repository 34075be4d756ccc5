"""One rank of a pretend job, in a process of its own.

A step runs from the end of one update to the end of the next, by the first optimizer that makes
one. The first step starts at the first forward pass, which leaves out the making of the model.
"""

import os
import runpy
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, NoReturn

import torch
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from lockstep.torch.recording.calls import Letter
from lockstep.torch.recording.dispatch import Dispatch
from lockstep.torch.recording.stand_ins import (
    checkpoints,
    copying,
    devices,
    gpu_paths,
    process_groups,
)
from lockstep.torch.recording.stand_ins.files import Files
from lockstep.torch.recording.timeline import Operation, Timeline


@dataclass(frozen=True)
class Job:
    script: str | Callable[..., object]
    arguments: Sequence[Any]
    ranks: int
    ranks_per_node: int
    skip: int | None
    scratch: str  # a folder for the script's checkpoints


# What a rank tells the process that started it. It answers only an Asked, with the contents.
class Sent(NamedTuple):
    letter: Letter
    contents: list[bytes | None]


class Asked(NamedTuple):
    letter: Letter


class Recorded(NamedTuple):
    operations: list[Operation]
    notes: tuple[str, ...]


class Failed(NamedTuple):
    traceback: str


class Rank:
    def __init__(self, job: Job, rank: int, parent: Connection) -> None:
        self._job = job
        self._rank = rank
        self._parent = parent
        self._timeline = Timeline()
        self._dispatch = Dispatch(self._timeline, self)
        self._files = Files(job.scratch)
        self._optimizer: torch.optim.Optimizer | None = None
        self._skip = 1 if job.skip is None else job.skip
        self._open_updates = 0  # an optimizer's `step` may call its base class's, or another's
        self._has_begun = False
        self._steps = 0
        self._last: list[Operation] = []

    def send(self, letter: Letter, contents: list[bytes | None]) -> None:
        self._parent.send(Sent(letter, contents))

    def receive(self, letter: Letter) -> list[bytes | None]:
        self._parent.send(Asked(letter))
        contents: list[bytes | None] = self._parent.recv()
        return contents

    def run(self) -> NoReturn:
        try:
            self._prepare()
            self._in_modes(self._run_script)
        except BaseException as error:
            if not isinstance(error, SystemExit) or error.code:
                self._stop(Failed(traceback.format_exc() + checkpoints.warning_about(self._files)))
        if self._steps:
            note = f"the script ended after step {self._steps}, so that is the recorded one"
            self._stop_with(self._last, note)
        note = "no optimizer made an update, so the whole run is taken for one step"
        self._stop_with(self._timeline.cut(), note)

    def _prepare(self) -> None:
        ranks, per_node = self._job.ranks, min(self._job.ranks_per_node, self._job.ranks)
        node, local_rank = divmod(self._rank, per_node)
        as_from_torchrun = {
            "RANK": self._rank,
            "WORLD_SIZE": ranks,
            "LOCAL_RANK": local_rank,
            "LOCAL_WORLD_SIZE": per_node,
            "GROUP_RANK": node,
            "GROUP_WORLD_SIZE": -(-ranks // per_node),
            "MASTER_ADDR": "localhost",
            "MASTER_PORT": 0,
        }
        os.environ.update({name: str(value) for name, value in as_from_torchrun.items()})
        torch.set_num_threads(1)  # the parent's pool did not survive the fork
        process_groups.pretend_job(self._rank, ranks, self._dispatch.calls.host_groups)
        devices.pretend_gpu(self._timeline, local_rank, per_node)
        gpu_paths.take_gpu_paths()
        copying.copy_fakes_as_real()
        checkpoints.keep_fakes_in_this_process(self._files)
        start = getattr(threading.Thread, "_bootstrap_inner")  # it calls `run`, also a subclass's
        setattr(threading.Thread, "_bootstrap_inner", lambda thread: self._in_modes(start, thread))
        register_module_forward_pre_hook(self._begin_forward)
        register_optimizer_step_pre_hook(self._begin_update)
        register_optimizer_step_post_hook(self._end_update)

    def _in_modes(self, function: Callable[..., object], *arguments: object) -> None:
        """PyTorch's modes hold only for the thread that enters them."""
        with devices.OnCpu(), self._dispatch:
            function(*arguments)

    def _run_script(self) -> None:
        script = self._job.script
        if callable(script):
            script(*self._job.arguments)
            return
        sys.argv = [script, *map(str, self._job.arguments)]
        sys.path.insert(0, os.path.dirname(os.path.abspath(script)))
        runpy.run_path(script, run_name="__main__")

    def _begin_forward(self, module: torch.nn.Module, *_: object) -> None:
        if not self._has_begun and not self._steps:
            self._timeline.cut()
        self._has_begun = True
        if self._job.skip is None and isinstance(module, torch.nn.parallel.DistributedDataParallel):
            self._skip = 2  # it rearranges its buckets in the second step

    def _begin_update(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        self._open_updates += 1
        self._dispatch.in_optimizer = True
        self._optimizer = self._optimizer or optimizer

    def _end_update(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        self._open_updates -= 1
        self._dispatch.in_optimizer = self._open_updates > 0
        if self._open_updates or optimizer is not self._optimizer:
            return
        self._last = self._timeline.cut()
        self._steps += 1
        if self._steps > self._skip:
            self._stop_with(self._last)

    def _stop_with(self, step: list[Operation], *notes: str) -> NoReturn:
        if self._dispatch.calls.has_host_calls:
            notes += ("calls on gloo groups run on the host, and are left out",)
        self._stop(Recorded(step, notes))

    def _stop(self, outcome: Recorded | Failed) -> NoReturn:
        """At once: the script's own cleaning up would take its results for real ones."""
        sys.stdout.flush()
        sys.stderr.flush()
        self._parent.send(outcome)
        os._exit(0)
