"""What an asynchronous call returns."""

import threading
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

from torch import Tensor
from torch.distributed import Work
from torch.futures import Future, collect_all

from ._operation import Operation

NO_TIMEOUT = timedelta(0)
"""PyTorch's default for `Work.wait`. The group's time-out still holds."""


class HostWork(Work):
    """Work on CPU tensors. Whichever thread first sees that its calls have ended finishes it."""

    def __init__(self, operation: Operation) -> None:
        super().__init__()
        self.operation = operation
        self.finished = False
        self._error: Exception | None = None
        self._promise: Future[Any] | None = None
        self._future: Future[list[Tensor]] | None = None
        self._at_end: Callable[[], None] | None = None
        self._lock = threading.Lock()

    def _await(self, timeout: timedelta | None) -> None:
        """Returns when the work is finished. If `timeout` passes first, it fails the work."""
        raise NotImplementedError

    def _look(self) -> None:
        """Finishes the work if its calls have ended and no other thread will."""

    def _watch(self) -> None:
        """Sees to it that the work is finished even if nobody waits for it."""

    def finish(self, error: Exception | None) -> None:
        with self._lock:
            if self.finished:
                return
            try:
                if error is None:
                    self.operation.run_steps()
            except Exception as step_error:
                error = step_error
            self.operation.release()
            if self._at_end is not None:
                self._at_end()
            self._error = error
            self.finished = True
            promise = self._promise
        # This runs the user's callbacks, which may wait for a thread that needs the lock.
        if promise is not None:
            promise.set_result(None)

    def at_end(self, action: Callable[[], None]) -> None:
        """Unlike a future's callback, it has run when a `wait` returns. It must not block."""
        with self._lock:
            if self.finished:
                return action()
            self._at_end = action
        self._watch()

    def wait(self, timeout: timedelta = NO_TIMEOUT) -> bool:
        self._await(timeout if timeout > NO_TIMEOUT else None)
        if self._error is not None:
            raise self._error
        if self._future is not None:
            self._future.wait()  # another thread may have finished the work, and not yet said so
        return True

    def is_completed(self) -> bool:
        self._look()
        return self.finished

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Exception | None:
        self._look()
        return self._error

    def result(self) -> list[Tensor]:
        if self._error is not None:
            raise self._error
        return self.operation.result

    def get_future(self) -> Future[list[Tensor]]:
        with self._lock:
            if self._future is not None:
                return self._future
            self._promise = Future()
            # C++ callers such as DDP see an exception only if a callback raises it.
            future = self._future = self._promise.then(lambda _: self.result())
            if self.finished:
                self._promise.set_result(None)
                return future
        self._watch()
        return future


class JoinedWork(Work):
    """Ends when all of its parts have."""

    def __init__(self, parts: Sequence[Work]) -> None:
        super().__init__()
        self._parts = parts

    def wait(self, timeout: timedelta = NO_TIMEOUT) -> bool:
        return all([part.wait(timeout) for part in self._parts])

    def is_completed(self) -> bool:
        return all(part.is_completed() for part in self._parts)

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Exception | None:
        return next(filter(None, (part.exception() for part in self._parts)), None)

    def result(self) -> list[Tensor]:
        return [tensor for part in self._parts for tensor in part.result()]

    def get_future(self) -> Future[list[Tensor]]:
        parts = collect_all([part.get_future() for part in self._parts])
        return parts.then(lambda _: self.result())
