"""Runs operations on GPU tensors, in the stream order that ProcessGroupNCCL keeps.

No call waits on the host. A blocking operation goes to the caller's current stream. An
asynchronous one goes to a side stream, after all that the current stream holds; `wait` then makes
the stream that is current at that time wait for it.

PyTorch's allocator gives a freed tensor's memory at once to the stream on which it was made, and
staged copies are made on the stream of the call, its *origin*. So a work holds its tensors until it
has ended, or until its origin has been told to wait for it.
"""

import threading
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor
from torch.distributed import Work
from torch.futures import Future

from ._communicator import Communicator, Team, poll
from ._operation import Operation
from ._work import NO_TIMEOUT


class _GpuWork(Work):
    def __init__(self, queue: "GpuQueue", operation: Operation, origin: Any, ended: Any) -> None:
        super().__init__()
        self._queue = queue
        self._operation = operation
        self._origin = origin
        self._ended = ended
        self._future: Future[list[Tensor]] = Future(devices=[operation.device])
        self._future.set_result(operation.result)  # notes the stream that its users must follow

    def wait(self, timeout: timedelta = NO_TIMEOUT) -> bool:
        """With a time-out, the host waits too."""
        communicator = self._queue.communicator
        self.synchronize()
        if timeout > NO_TIMEOUT:
            try:
                poll(self.is_completed, lambda: communicator.limit_stalls(timeout))
            finally:
                communicator.limit_stalls(communicator.timeout)
        communicator.check()
        return True

    def synchronize(self) -> None:
        stream = self._queue.runtime.current_stream(self._operation.device)
        stream.wait_event(self._ended)
        if stream == self._origin:
            self.release()

    block_current_stream = synchronize

    def release(self) -> None:
        self._operation.release()
        self._queue.running.pop(id(self), None)

    def is_completed(self) -> bool:
        return bool(self._ended.query())

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Exception | None:
        return self._queue.communicator.failure()

    def result(self) -> list[Tensor]:
        return self._operation.result

    def get_future(self) -> Future[list[Tensor]]:
        return self._future


class GpuQueue:
    def __init__(self, team: Team, device: torch.device, timeout: timedelta) -> None:
        """Waits for the team's other ranks."""
        self.runtime: Any = torch.get_device_module(device)
        self.running: dict[int, _GpuWork] = {}  # oldest first
        self._device = device
        self._lock = threading.Lock()
        with self.runtime.device(device):
            self.communicator = Communicator(team, "gpu", timeout)
        self._side_stream = self.runtime.Stream(device)

    def run(self, operation: Operation) -> None:
        stream = self.runtime.current_stream(self._device)
        with self._lock:
            self.communicator.issue(operation.calls, stream.cuda_stream)
        operation.run_steps()

    def start(self, operation: Operation) -> Work:
        self._release_ended()
        origin = self.runtime.current_stream(self._device)
        self._side_stream.wait_stream(origin)
        with self.runtime.stream(self._side_stream):
            self.run(operation)
            work = _GpuWork(self, operation, origin, self._side_stream.record_event())
        self.running[id(work)] = work
        return work

    def synchronize(self, side_stream_too: bool) -> None:
        """Makes the host wait for the current stream."""
        if side_stream_too:
            self._side_stream.synchronize()
        self.runtime.current_stream(self._device).synchronize()
        self.communicator.check()

    def is_idle(self) -> bool:
        return bool(self._side_stream.query() and self.runtime.current_stream(self._device).query())

    def close(self, abort: bool) -> None:
        self.communicator.close(abort)
        # After an abort, the side stream may be far from done with the tensors.
        self.runtime.current_stream(self._device).wait_stream(self._side_stream)
        self.running.clear()

    def _release_ended(self) -> None:
        if self.runtime.is_current_stream_capturing():
            return  # asking about an event would spoil the capture
        for work in list(self.running.values()):
            if not work.is_completed():
                break
            work.release()
