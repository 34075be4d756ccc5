"""The c10d backend: it turns each of PyTorch's calls into an operation, and picks its queue.

A rank of a group has a communicator for CPU tensors from the start, and one for a GPU from its
first call on that GPU. Barriers always use the first, so they never touch an unused GPU.
"""

import atexit
import os
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._C._distributed_c10d import Backend, ErrorType, Store
from torch.distributed import ReduceOp, Work
from torch.distributed.distributed_c10d import SHRINK_ABORT, _get_default_group

from . import _moves as moves
from . import _reductions as reductions
from ._communicator import Communicator, Team, poll
from ._gpu_queue import GpuQueue
from ._host_queue import HostQueue
from ._mailbox import Mailbox
from ._operation import Operation
from ._profiling import span
from ._work import NO_TIMEOUT, JoinedWork

_T = TypeVar("_T")
_CPU = torch.device("cpu")
_ENDED = JoinedWork([])  # for a blocking call
_GRACE_AT_EXIT_S = 1.0
_SUM = ReduceOp(ReduceOp.SUM)


class ThreadState(threading.local):
    started: list[Work] | None = None
    """While it is a list, it gets each work that the thread starts."""


this_thread = ThreadState()


def _started(work: Work) -> Work:
    if this_thread.started is not None:
        this_thread.started.append(work)
    return work


def _only(items: Sequence[_T]) -> _T:
    if len(items) != 1:
        raise ValueError(f"Lockstep takes one tensor for each process, not {len(items)}")
    return items[0]


class LockstepBackend(Backend):
    """Like ProcessGroupNCCL, it returns no work for a call that is being coalesced."""

    def __init__(self, team: Team, timeout: timedelta) -> None:
        super().__init__(team.rank, team.size)
        self._team = team
        self._options = Backend.Options("lockstep", timeout)
        self._options.global_ranks_in_group = list(team.global_ranks)
        self._host = HostQueue(Communicator(team, "cpu", timeout))
        self._mailbox = Mailbox(self._host.communicator)
        self._gpus: dict[tuple[torch.device, tuple[int, ...]], GpuQueue] = {}
        self._coalesced: list[Operation] | None = None
        self._coalesced_messages: list[Work] = []
        self._sequence_number = 0
        self._process = os.getpid()
        atexit.register(self._close_at_exit)

    # Collectives

    @span("broadcast")
    def broadcast(self, tensors: list[Tensor], opts: Any) -> Work | None:
        operation = self._operation(tensors)
        moves.broadcast(operation, _only(tensors), opts.rootRank)
        return self._submit(operation, opts)

    def allreduce(self, tensors: list[Tensor], opts: Any) -> Work | None:
        _only(tensors)
        return self.allreduce_coalesced(tensors, opts)

    allreduce_sparse = allreduce

    @span("all_reduce")
    def allreduce_coalesced(self, tensors: list[Tensor], opts: Any) -> Work | None:
        operation = self._operation(tensors)
        for tensor in tensors:
            if tensor.is_sparse:
                reductions.sparse_all_reduce(operation, tensor, opts.reduceOp, self._gather_now)
            else:
                reductions.all_reduce(operation, tensor, opts.reduceOp)
        return self._submit(operation, opts)

    @span("reduce")
    def reduce(self, tensors: list[Tensor], opts: Any) -> Work | None:
        operation, tensor = self._operation(tensors), _only(tensors)
        reductions.reduce(operation, tensor, tensor, opts.reduceOp, opts.rootRank)
        return self._submit(operation, opts)

    @span("all_gather")
    def allgather(
        self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any
    ) -> Work | None:
        operation = self._operation(_only(outputs))
        moves.all_gather(operation, outputs[0], _only(inputs))
        return self._submit(operation, opts)

    @span("all_gather")
    def allgather_coalesced(
        self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any
    ) -> Work | None:
        """`outputs` has a list for each rank."""
        operation = self._operation([tensor for tensors in outputs for tensor in tensors])
        if any(len(tensors) != len(inputs) for tensors in outputs):
            raise ValueError(f"invalid output size: each list needs {len(inputs)} tensors")
        for position, input in enumerate(inputs):
            moves.all_gather(operation, [tensors[position] for tensors in outputs], input)
        return self._submit(operation, opts)

    @span("all_gather")
    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any) -> Work | None:
        operation = self._operation([output])
        moves.all_gather_single(operation, output, input)
        return self._submit(operation, opts)

    @span("all_gather")
    def all_gather_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any
    ) -> Work | None:
        operation = self._operation(outputs)
        for output, input in zip(outputs, inputs, strict=True):
            moves.all_gather_single(operation, output, input)
        return self._submit(operation, opts)

    @span("gather")
    def gather(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any) -> Work | None:
        gathered = _only(outputs) if outputs else []
        operation = Operation(self._team, _only(inputs).device, gathered)
        moves.gather(operation, gathered, inputs[0], opts.rootRank)
        return self._submit(operation, opts)

    @span("gather")
    def gather_single(self, output: Tensor, input: Tensor, opts: Any) -> Work | None:
        operation = self._operation([output])
        moves.gather_single(operation, output, input, opts.rootRank)
        return self._submit(operation, opts)

    @span("scatter")
    def scatter(self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Any) -> Work | None:
        operation = self._operation(outputs)
        moves.scatter(operation, _only(outputs), _only(inputs) if inputs else [], opts.rootRank)
        return self._submit(operation, opts)

    @span("reduce_scatter")
    def reduce_scatter(
        self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Any
    ) -> Work | None:
        operation = self._operation(outputs)
        for output, terms in zip(outputs, inputs, strict=True):
            reductions.reduce_scatter(operation, output, terms, opts.reduceOp)
        return self._submit(operation, opts)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any) -> Work | None:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    @span("reduce_scatter")
    def reduce_scatter_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any
    ) -> Work | None:
        operation = self._operation(outputs)
        for output, input in zip(outputs, inputs, strict=True):
            reductions.reduce_scatter_single(operation, output, input, opts.reduceOp)
        return self._submit(operation, opts)

    @span("all_to_all")
    def alltoall(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any) -> Work | None:
        operation = self._operation(outputs)
        moves.all_to_all(operation, outputs, inputs)
        return self._submit(operation, opts)

    @span("all_to_all")
    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_rows: list[int],
        input_rows: list[int],
        opts: Any,
    ) -> Work | None:
        if not (output.is_contiguous() and input.is_contiguous()):
            raise ValueError("Tensors must be contiguous")  # as PyTorch requires of every backend
        operation = self._operation([output])
        moves.all_to_all_single(operation, output, input, output_rows, input_rows)
        return self._submit(operation, opts)

    @span("barrier")
    def barrier(self, opts: Any) -> Work | None:
        for (_, link), queue in self._gpus.items():
            # The counterpart of a lone message may rightly come after the barrier.
            queue.synchronize(side_stream_too=not link)
        return self._submit(self._barrier(), opts, self._host)

    @span("barrier")
    def monitored_barrier(self, opts: Any, wait_all_ranks: bool = False) -> None:
        """Any call that times out names the absent ranks, and does so on every rank."""
        operation = self._barrier()
        operation.timeout = opts.timeout
        self._host.run(operation)

    # Messages

    @span("send")
    def send(self, tensors: list[Tensor], peer: int, tag: int) -> Work | None:
        if self._is_on_host(_only(tensors).device):
            return self._posted(self._mailbox.send(tensors[0], peer, tag))
        return self._gpu_message(tensors[0], self._team.rank, peer, sends=True)

    @span("recv")
    def recv(self, tensors: list[Tensor], peer: int, tag: int) -> Work | None:
        if self._is_on_host(_only(tensors).device):
            return self._posted(self._mailbox.receive(tensors[0], peer, tag))
        return self._gpu_message(tensors[0], peer, self._team.rank, sends=False)

    @span("recv")
    def recv_anysource(self, tensors: list[Tensor], tag: int) -> Work | None:
        if not self._is_on_host(_only(tensors).device):
            raise ValueError("a receive into a GPU tensor must name its source")
        return self._posted(self._mailbox.receive(tensors[0], None, tag))

    def _posted(self, work: Work) -> Work:
        if self._coalesced is not None:
            self._coalesced_messages.append(work)
        return _started(work)

    def _gpu_message(self, tensor: Tensor, sender: int, receiver: int, sends: bool) -> Work | None:
        """A batch is one group on the group's communicator. A lone message takes a link."""
        add, peer = (moves.send, receiver) if sends else (moves.receive, sender)
        operation = self._operation([tensor])
        if self._coalesced is not None:
            add(operation, tensor, peer)
            self._coalesced.append(operation)
            return None
        if operation.peer(peer) == self._team.rank:
            raise ValueError("a GPU can send to itself only inside batch_isend_irecv")
        # Both ranks open both directions, and in one order, whichever each of them needs first.
        for members in sorted([(sender, receiver), (receiver, sender)]):
            self._gpu_queue(tensor.device, members)
        add(operation, tensor, 1 if sends else 0)
        return _started(self._gpu_queue(tensor.device, (sender, receiver)).start(operation))

    # Coalescing

    @property
    def supports_coalescing(self) -> bool:
        """Messages between CPUs need no batching, and gloo's users expect a work for each."""
        return torch.cuda.is_available()

    def start_coalescing(self) -> None:
        self._coalesced = []

    @span("coalesced")
    def end_coalescing(self) -> Work:
        operations, self._coalesced = self._coalesced or [], None
        works, self._coalesced_messages = self._coalesced_messages, []
        if operations:
            joined = Operation(self._team, operations[0].device, [])
            for operation in operations:
                joined.absorb(operation)
            works.append(self._queue_for(joined.device).start(joined))
        return _started(works[0] if len(works) == 1 else JoinedWork(works))

    # The group

    def getBackendName(self) -> str:
        return "lockstep"

    @property
    def options(self) -> Backend.Options:
        return self._options

    @property
    def supports_splitting(self) -> bool:
        return True

    def split(self, store: Store, ranks: list[int], opts: Backend.Options) -> "LockstepBackend":
        """Only the members take part, as in `new_group`."""
        team = self._team.part("split", ranks)
        return type(self)(Team(store, team.rank, team.global_ranks), opts._timeout)

    @property
    def supports_shrinking(self) -> bool:
        return True

    def shrink(
        self, ranks_to_exclude: list[int], flags: int = 0, opts: Backend.Options | None = None
    ) -> "LockstepBackend":
        """Only those that stay take part. They meet afresh, so the group may have failed."""
        if flags == SHRINK_ABORT:
            self.abort()
        staying = sorted(set(range(self._team.size)).difference(ranks_to_exclude))
        team = self._team.part(f"without/{ranks_to_exclude}", staying)
        world = _get_default_group()
        if self in map(world._get_backend, world._device_types):
            team = replace(team, global_ranks=range(team.size))  # the job is numbered anew
        return type(self)(team, (opts or self._options)._timeout)

    def perform_nocolor_split(self, device: torch.device) -> None:
        """PyTorch calls it on the ranks outside a new group, which have nothing to do."""

    def eager_connect_single_device(self, device: torch.device | None) -> None:
        if device is not None:
            self._queue_for(device)

    def set_timeout(self, timeout: timedelta) -> None:
        self._options._timeout = timeout
        for queue in self._queues():
            queue.communicator.set_timeout(timeout)

    def get_error(self) -> ErrorType:
        failed = any(queue.communicator.failure() for queue in self._queues())
        return ErrorType.COMM_ERROR if failed else ErrorType.SUCCESS

    def _get_sequence_number_for_group(self) -> int:
        return self._sequence_number

    def shutdown(self) -> None:
        self._close(abort=False)

    def abort(self) -> None:
        self._close(abort=True)

    def _close(self, abort: bool) -> None:
        if os.getpid() != self._process:
            return  # a forked child has none of the threads
        atexit.unregister(self._close_at_exit)
        self._mailbox.close()
        for queue in self._queues():
            queue.close(abort)

    def _close_at_exit(self) -> None:
        """The library must be done with tensors before Python frees them."""
        if os.getpid() != self._process:
            return
        deadline = time.monotonic() + _GRACE_AT_EXIT_S
        poll(lambda: self._is_idle() or time.monotonic() > deadline, lambda: None)
        self._close(abort=not self._is_idle())

    def _is_idle(self) -> bool:
        return all(queue.is_idle() for queue in self._queues())

    # Operations and queues

    def _operation(self, result: list[Tensor]) -> Operation:
        if not result:
            raise ValueError("the call requires a non-empty tensor list")
        return Operation(self._team, result[0].device, result)

    def _barrier(self) -> Operation:
        operation = Operation(self._team, _CPU, [])
        reductions.all_reduce(operation, torch.zeros(1, dtype=torch.uint8, device=_CPU), _SUM)
        return operation

    def _gather_now(self, tensor: Tensor) -> Tensor:
        gathered = tensor.new_empty(self._team.size * tensor.numel())
        operation = self._operation([gathered])
        moves.all_gather_single(operation, gathered, tensor)
        self._queue_for(tensor.device).run(operation)
        return gathered

    def _submit(
        self, operation: Operation, opts: Any, queue: HostQueue | GpuQueue | None = None
    ) -> Work | None:
        self._sequence_number += 1
        if self._coalesced is not None and queue is None:
            self._coalesced.append(operation)
            return None
        if (timeout := opts.timeout) > NO_TIMEOUT:
            operation.timeout = timeout
        queue = queue or self._queue_for(operation.device)
        if opts.asyncOp:
            return _started(queue.start(operation))
        queue.run(operation)
        return _started(_ENDED)

    def _is_on_host(self, device: torch.device) -> bool:
        return device == _CPU

    def _queue_for(self, device: torch.device) -> HostQueue | GpuQueue:
        return self._host if self._is_on_host(device) else self._gpu_queue(device)

    def _gpu_queue(self, device: torch.device, link: tuple[int, ...] = ()) -> GpuQueue:
        """That of the whole group, or of the link from one rank to another."""
        if (device, link) not in self._gpus:
            self._host.communicator.check()
            team = self._team.part(f"gpu/{link}", link or range(self._team.size))
            self._gpus[device, link] = GpuQueue(team, device, self._options._timeout)
        return self._gpus[device, link]

    def _queues(self) -> list[HostQueue | GpuQueue]:
        return [*self._gpus.values(), self._host]
