"""torch.cuda's streams and events, on a timeline."""

import contextlib
import itertools
from typing import Any

from lockstep.torch.recording.timeline import Operation, Timeline


def streams_on(timeline: Timeline) -> dict[str, Any]:
    """By their names in torch.cuda."""
    numbers = itertools.count(1)

    class Stream:
        def __init__(self, *args: Any, name: str = "", **kwargs: Any) -> None:
            self.name = name or f"stream{next(numbers)}"
            self._outer: list[str] = []

        def __eq__(self, other: object) -> bool:
            return isinstance(other, Stream) and other.name == self.name

        def __hash__(self) -> int:
            return hash(self.name)

        def __enter__(self) -> "Stream":
            self._outer.append(timeline.current)
            timeline.current = self.name
            return self

        def __exit__(self, *error: object) -> None:
            timeline.current = self._outer.pop()

        def wait_stream(self, other: "Stream") -> None:
            timeline.wait(self.name, timeline.event(other.name))

        def wait_event(self, event: "Event") -> None:
            event.wait(self)

        def record_event(self, event: "Event | None" = None) -> "Event":
            event = event or Event()
            event.record(self)
            return event

        def synchronize(self) -> None:
            timeline.block_host(timeline.event(self.name))

        def query(self) -> bool:
            return True

    class Event:
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            self._operations: list[Operation] = []

        def record(self, stream: Stream | None = None) -> None:
            self._operations = timeline.event(stream.name if stream else timeline.current)

        def wait(self, stream: Stream | None = None) -> None:
            timeline.wait(stream.name if stream else timeline.current, self._operations)

        def synchronize(self) -> None:
            timeline.block_host(self._operations)

        def query(self) -> bool:
            return True

        def elapsed_time(self, end: "Event") -> float:
            return 1.0

    def set_stream(stream: Stream) -> None:
        timeline.current = stream.name

    return {
        "Stream": Stream,
        "Event": Event,
        "stream": lambda stream: stream or contextlib.nullcontext(),
        "set_stream": set_stream,
        "current_stream": lambda device=None: Stream(name=timeline.current),
        "default_stream": lambda device=None: Stream(name="main"),
        "synchronize": lambda device=None: timeline.block_host(),
    }
