"""Runs operations on CPU tensors, in the order in which they come.

A blocking operation runs on the caller's own thread, which spares two wake-ups. An asynchronous
one goes to a stream of the library, so it moves on whoever holds the GIL. A Python thread, the
*completer*, is involved only if somebody asks for the work's future.
"""

import math
import threading
import time
from datetime import timedelta
from queue import SimpleQueue

from . import _library as library
from ._communicator import Communicator, milliseconds
from ._operation import Operation
from ._work import HostWork

_SIGNAL_DELAY_MS = 100  # Python handles Ctrl-C only between calls of the library


class _StreamWork(HostWork):
    _destroy_event = library.event_destroy  # at exit, a work may outlive this module's names

    def __init__(self, queue: "HostQueue", operation: Operation) -> None:
        super().__init__(operation)
        self._queue = queue
        self.event = library.new_handle(library.event_create)

    def __del__(self) -> None:
        self._destroy_event(self.event)

    def _await(self, timeout: timedelta | None) -> None:
        if timeout is not None and not self._ends_within(milliseconds(timeout)):
            # The watchdog now ends a stalled call, and finds out whose fault that is.
            self._queue.communicator.limit_stalls(timeout)
            self.operation.timeout = timeout
        self.settle()

    def _look(self) -> None:
        if not self.finished:
            self._ends_within(0)

    def _watch(self) -> None:
        self._queue.watch(self)

    def _ends_within(self, limit_ms: float) -> bool:
        deadline = time.monotonic() + limit_ms / 1000
        pause_ms = int(min(limit_ms, _SIGNAL_DELAY_MS))
        while library.event_synchronize(self.event, pause_ms) == library.IN_PROGRESS:
            if time.monotonic() >= deadline:
                return False
        communicator = self._queue.communicator
        if self.operation.timeout is not None:
            communicator.limit_stalls(communicator.timeout)
        self.finish(communicator.failure())
        self._queue.running.pop(self.event, None)
        return True

    def settle(self) -> None:
        """Waits, and leaves any error for the work's owner."""
        self._ends_within(math.inf)


class HostQueue:
    def __init__(self, communicator: Communicator) -> None:
        self.communicator = communicator
        self.running: dict[int, _StreamWork] = {}  # oldest first; it keeps their tensors alive
        self._stream: int | None = library.new_handle(library.stream_create)
        self._lock = threading.Lock()
        self._watched: SimpleQueue[_StreamWork | None] = SimpleQueue()
        self._completer = threading.Thread(target=self._complete, name="lockstep", daemon=True)
        self._completer.start()

    def run(self, operation: Operation) -> None:
        with self._lock:
            earlier = list(self.running.values())
            if operation.timeout is not None:
                self.communicator.limit_stalls(operation.timeout)
            try:
                self.communicator.issue(operation.calls, None)
            finally:
                if operation.timeout is not None:
                    self.communicator.limit_stalls(self.communicator.timeout)
        # Their calls have ended before this one, though their events may lag by a moment.
        for work in earlier:
            if not work.finished:
                work.settle()
        operation.run_steps()

    def start(self, operation: Operation) -> HostWork:
        work = _StreamWork(self, operation)
        with self._lock:
            if operation.timeout is not None:
                self.communicator.limit_stalls(operation.timeout)
            earlier = bool(self.running)
            try:
                self.communicator.issue(operation.calls, self._stream)
            finally:  # Ctrl-C may come with the calls enqueued, and their tensors must then live
                if self._stream is not None:
                    self._hold(work)
        if earlier:
            self._finish_ended()
        return work

    def _hold(self, work: _StreamWork) -> None:
        """Until its event is recorded, another thread would take the work to have ended."""
        try:
            library.check(library.event_record(work.event, self._stream))
        finally:
            self.running[work.event] = work

    def watch(self, work: _StreamWork) -> None:
        # A future's callback may wait for a new future, which the completer could never get to.
        if threading.current_thread() is self._completer:
            work.settle()
        else:
            self._watched.put(work)

    def is_idle(self) -> bool:
        self._finish_ended()
        return not self.running

    def close(self, abort: bool) -> None:
        if abort:
            self.communicator.close(abort=True)
        while works := list(self.running.values()):
            for work in works:
                work.settle()
        self._watched.put(None)
        if threading.current_thread() is not self._completer:
            self._completer.join()
        with self._lock:
            self.communicator.close(abort=False)
            if self._stream is not None:
                library.stream_destroy(self._stream)
            self._stream = None

    def _finish_ended(self) -> None:
        for work in list(self.running.values()):
            if not work.is_completed():
                break

    def _complete(self) -> None:
        while (work := self._watched.get()) is not None:
            work.settle()
            del work  # or its tensors would live until the next one comes
