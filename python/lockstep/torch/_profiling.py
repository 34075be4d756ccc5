"""Gives each call a span in PyTorch's profiler, named as gloo's and NCCL's are.

On the CPU a span lasts until the call has ended, also if it is asynchronous. On a GPU it is the
launch, and the profiler finds the kernel by itself.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from torch._C._autograd import _disable_profiler, _profiler_enabled
from torch._C._distributed_c10d import _get_comm_profiling_name
from torch.autograd import profiler
from torch.futures import Future

from ._work import HostWork

_Parameters = ParamSpec("_Parameters")
_Outcome = TypeVar("_Outcome")

_open: set[Future[None]] = set()  # completing one ends its span, from any thread
_lock = threading.Lock()


def _keep_open(opened: profiler.record_function, work: HostWork) -> None:
    end: Future[None] = Future()
    opened._call_end_callbacks_on_future(end)
    _open.add(end)
    work.at_end(lambda: _close(end))


def _close(end: Future[None]) -> None:
    with _lock:
        if end in _open:
            end.set_result(None)
            _open.remove(end)


def _stop_profiling() -> Any:
    """A span that ended after its profile would write to memory that PyTorch has freed."""
    for end in list(_open):
        _close(end)
    return _disable_profiler()


vars(profiler)["_disable_profiler"] = _stop_profiling


def span(call: str) -> Callable[[Callable[_Parameters, _Outcome]], Callable[_Parameters, _Outcome]]:
    """The span is "lockstep:" and `call`, unless the script is inside a `dist.record_comm`."""

    def decorate(method: Callable[_Parameters, _Outcome]) -> Callable[_Parameters, _Outcome]:
        @functools.wraps(method)
        def profiled(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Outcome:
            if not _profiler_enabled():
                return method(*args, **kwargs)
            with profiler.record_function(
                _get_comm_profiling_name() or f"lockstep:{call}"
            ) as opened:
                work = method(*args, **kwargs)
                if isinstance(work, HostWork):
                    _keep_open(opened, work)
                return work

        return profiled

    return decorate
