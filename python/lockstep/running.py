"""Runs a task of the C++ API, and waits for it in a way that Ctrl-C can end.

The task has a thread of its own, which never touches Python. The caller's thread sleeps without
the GIL, and wakes ten times a second for signals and to report progress.
"""

import atexit
import io
import numbers
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from lockstep._native import Dataset, Machine, Run, Table, Workload
from lockstep.results import Imported, LockstepWarning, Result

Progress = Callable[[str, float | None], object]
"""Hears the stage and how far it has got, from 0 to 1 or None. If it raises, the call stops."""

_HANDLES = (Machine, Table, Dataset, Workload)
_MAY_BE_EMPTY = ("fault", "names", "hold", "leave_out_nodes", "measured")
_WAKE_MS = 100
_MOST_WARNINGS = 10

_running: set[Run] = set()


def run(
    task: str, operands: object, options: Mapping[str, object], progress: Progress | None
) -> dict[str, Any]:
    """The parts of the task's result. An option that is None is left out."""
    if progress is not None and not callable(progress):
        raise ValueError(f"progress must be a function, not {progress!r}")
    given = {
        name: _variables(value) if name == "settings" else _argument(name, value)
        for name, value in options.items()
        if value is not None
    }
    for name, value in given.items():
        if value == [] and name not in _MAY_BE_EMPTY:
            raise ValueError(f"{name} cannot be empty")  # the task would take its default
    started = Run(task, [_argument(f"the input of {task}", operands)], given)
    try:
        _running.add(started)
        while not started.wait(_WAKE_MS):
            if progress is not None:
                progress(*started.progress())
    finally:
        _stop(started)
    parts = started.result()
    _warn(parts["warnings"])
    return parts


def _argument(name: str, value: object) -> object:
    """As Run takes it: text, a path, a bool, a handle, or a list of those."""
    if isinstance(value, type):
        raise ValueError(f"{name} cannot be {value!r}: give a name or a value")
    if isinstance(value, io.IOBase):
        raise ValueError(f"{name} cannot be an open file: give its path")
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays, and pandas' columns
        value = value.tolist()
    if isinstance(value, (str, bytes, os.PathLike, bool, *_HANDLES)):
        return value
    if isinstance(value, Imported):
        return value.dataset
    if isinstance(value, Result):
        held = [part for part, one in vars(value).items() if isinstance(one, _HANDLES)]
        advice = f": give its .{held[0]}" if held else ""
        raise ValueError(f"{name} cannot be a {type(value).__name__}{advice}")
    if hasattr(value, "to_csv"):
        return _dataset_of(name, value)
    if isinstance(value, numbers.Integral):
        return str(int(value))
    if isinstance(value, numbers.Real):
        return repr(float(value)).removesuffix(".0")
    if isinstance(value, Iterable) and not isinstance(value, Mapping):
        return [_argument(name, item) for item in value]
    raise ValueError(f"{name} cannot be {value!r}")


def _dataset_of(name: str, frame: Any) -> Dataset:
    try:  # pandas holds whole numbers as floats in a column with gaps
        return Dataset.parse(frame.to_csv(index=False, float_format="%.17g"))
    except ValueError as error:
        raise ValueError(f"the DataFrame given as {name} is no dataset: {error}") from None


def _variables(settings: object) -> dict[str, object]:
    """Each value as a shell would hold it. None leaves a variable unset."""
    if not isinstance(settings, Mapping) or not all(isinstance(name, str) for name in settings):
        raise ValueError(f"settings must be a dict such as {{'NCCL_ALGO': 'tree'}}: {settings!r}")
    variables: dict[str, object] = {}
    for name, value in settings.items():
        if value is None:
            continue
        text = _argument(name, value)
        if not isinstance(text, (str, bytes, os.PathLike, bool)):
            raise ValueError(f"{name} cannot be {value!r}")
        variables[name] = str(int(text)) if isinstance(text, bool) else text
    return variables


def _stop(started: Run) -> None:
    started.cancel()
    while not started.wait(_WAKE_MS):
        pass
    _running.discard(started)


def _warn(lines: list[str]) -> None:
    shown = lines[:_MOST_WARNINGS]
    if len(lines) > len(shown):
        shown.append(f"and {len(lines) - len(shown)} more, in the result's warnings")
    for line in shown:
        warnings.warn(line, LockstepWarning, stacklevel=4)


@atexit.register
def _stop_all() -> None:
    """A daemon thread's task must not run on while the process destroys the library's data."""
    for started in list(_running):
        _stop(started)


os.register_at_fork(after_in_child=_running.clear)
