"""Collective communication for GPU clusters: run it, simulate it, tune it.

    >>> import lockstep
    >>> lockstep.simulate("allgather", machine="mi355x", nodes=3, bytes="48M").time_us

Each function is a subcommand of the `lockstep` program: its keywords are the flags, and its result
has the columns of the CSV. docs/python.md is the manual.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

from lockstep.cxx_library import load_the_newer

# Names are loaded at first use. `lockstep.torch` and the program's launcher need none of them, and
# so also work in a Python that the compiled module was not built for.
if TYPE_CHECKING:
    from lockstep import paths
    from lockstep._native import Dataset, Machine, Table, Workload, from_environment
    from lockstep.functions import (
        calibrate,
        explain,
        import_data,
        plan,
        replay,
        simulate,
        step,
        sweep,
        tune,
        verify,
    )
    from lockstep.results import (
        Calibration,
        Imported,
        LockstepWarning,
        Plan,
        Record,
        Replay,
        Report,
        Result,
        Step,
        Tuning,
    )

__version__: str

__all__ = [
    "Calibration",
    "Dataset",
    "Imported",
    "LockstepWarning",
    "Machine",
    "Plan",
    "Record",
    "Replay",
    "Report",
    "Result",
    "Step",
    "Table",
    "Tuning",
    "Workload",
    "calibrate",
    "explain",
    "from_environment",
    "import_data",
    "paths",
    "plan",
    "replay",
    "simulate",
    "step",
    "sweep",
    "tune",
    "verify",
]

load_the_newer()

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return import_module("importlib.metadata").version("lockstep")
        if name not in __all__:
            raise AttributeError(f"module 'lockstep' has no attribute {name!r}")
        if name == "paths":
            return import_module("lockstep.paths")
        if import_module("importlib.util").find_spec("lockstep._native") is None:
            raise ImportError(
                f"lockstep.{name} needs the compiled module, and {__path__[0]} has none for"
                f" Python {sys.version_info.major}.{sys.version_info.minor}:"
                f" run `{sys.executable} -m pip install .` in the checkout"
            )
        homes = (import_module(f"lockstep.{home}") for home in ("_native", "results", "functions"))
        value = globals()[name] = next(vars(home)[name] for home in homes if name in vars(home))
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
