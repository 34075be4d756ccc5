"""What one rank gives its GPU: operations on streams, and the waits between them.

A *stretch* is the kernels that a stream runs with no wait before any but the first, and none for
any but the last. It is one operation, so a layer's hundreds of kernels make a few lines.
"""

import threading
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple


class Kernel(NamedTuple):
    operator: str
    work: str  # as a workload's `kernel` statement gives it
    flops: int = 0


class Group(NamedTuple):
    identity: str  # the same on all of its ranks
    description: str
    ranks: tuple[int, ...]


class Call(NamedTuple):
    verb: str  # a workload's statement
    group: Group
    bytes: int
    dtype: str
    other: int | None = None  # the position in the group of a root or a peer
    counts: tuple[int, ...] = ()  # the bytes to each rank, in an uneven all-to-all

    @property
    def is_message(self) -> bool:
        return self.verb in ("send", "recv")


@dataclass(eq=False)
class Operation:
    number: int
    stream: str
    label: str
    needs: list[int]  # numbers of operations on other streams
    call: Call | None = None
    kernels: Counter[Kernel] = field(default_factory=Counter)


def calls_in(operations: Iterable[Operation]) -> list[Call]:
    return [operation.call for operation in operations if operation.call]


@dataclass
class _Stream:
    last: Operation | None = None
    in_stretch: bool = False
    waits: list[Operation] = field(default_factory=list)  # of its next operation
    reached: dict[str, int] = field(default_factory=dict)  # the last awaited on each other stream


class _Current(threading.local):
    stream = "main"


class Timeline:
    def __init__(self) -> None:
        self._current = _Current()
        self._operations: list[Operation] = []
        self._first = 0
        self._streams: dict[str, _Stream] = {}
        self._host_waits: list[Operation] = []

    @property
    def current(self) -> str:
        """The calling thread's stream."""
        return self._current.stream

    @current.setter
    def current(self, name: str) -> None:
        self._current.stream = name

    def launch(self, kernel: Kernel, label: str) -> None:
        stream = self._stream(self.current)
        stretch = stream.last
        if not (stretch and stream.in_stretch and stretch.label == label):
            stretch = self._append(self.current, label)
            stream.in_stretch = True
        stretch.kernels[kernel] += 1

    def issue(self, call: Call, stream: str, label: str) -> Operation:
        """The call follows all that the current stream has been given."""
        self.wait(stream, self.event(self.current))
        operation = self._append(stream, label)
        operation.call = call
        return operation

    def event(self, name: str) -> list[Operation]:
        """The operations whose end is that of the stream's work so far."""
        stream = self._stream(name)
        stream.in_stretch = False
        return stream.waits + ([stream.last] if stream.last else [])

    def wait(self, name: str, event: Iterable[Operation]) -> None:
        stream = self._stream(name)
        for operation in event:
            reached = stream.reached.get(operation.stream, self._first - 1)
            if operation.stream == name or operation.number <= reached:
                continue
            stream.reached[operation.stream] = operation.number
            stream.waits = [w for w in stream.waits if w.stream != operation.stream] + [operation]
            stream.in_stretch = False

    def block_host(self, event: list[Operation] | None = None) -> None:
        """Nothing more is issued until the event, or by default until every stream is idle."""
        if event is None:
            event = [operation for name in [*self._streams] for operation in self.event(name)]
        self._host_waits += event
        for name in [*self._streams]:  # another thread may add one
            self.wait(name, event)

    def cut(self) -> list[Operation]:
        """Ends a step, and returns its operations. The next one waits for none of them."""
        step, self._operations = self._operations, []
        self._first += len(step)
        self._streams.clear()
        self._host_waits.clear()
        return step

    def _stream(self, name: str) -> _Stream:
        if name not in self._streams:
            self._streams[name] = _Stream()
            self.wait(name, self._host_waits)
        return self._streams[name]

    def _append(self, name: str, label: str) -> Operation:
        stream = self._stream(name)
        operation = Operation(
            self._first + len(self._operations), name, label, [w.number for w in stream.waits]
        )
        self._operations.append(operation)
        stream.last, stream.waits = operation, []
        return operation
