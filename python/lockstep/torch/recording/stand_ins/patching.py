"""Ways to put a stand-in in a function's place."""

import functools
import inspect
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType, SimpleNamespace
from typing import Any


def replace(original: object, stand_in: object) -> None:
    """In every module that has imported it."""
    for module in list(sys.modules.values()):
        names = getattr(module, "__dict__", {})
        for name in [name for name, value in names.items() if value is original]:
            names[name] = stand_in


def with_arguments(function: Callable[..., Any], **changes: Callable[[Any], Any]) -> Any:
    """The function, with each of those arguments changed, also from its default."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def changed(*args: Any, **kwargs: Any) -> Any:
        call = signature.bind(*args, **kwargs)
        call.apply_defaults()
        for name, change in changes.items():
            call.arguments[name] = change(call.arguments[name])
        return function(*call.args, **call.kwargs)

    return changed


def change_constructor(kind: Any, **changes: Callable[[Any], Any]) -> None:
    kind.__init__ = with_arguments(kind.__init__, **changes)


def giving(value: object) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


def once_imported(name: str, change: Callable[[Any], object]) -> None:
    """For a module of another package, which is too slow to import for a script that does not."""

    def find_spec(wanted: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if wanted == name else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_change(module: ModuleType) -> None:
                execute(module)
                change(module)

            setattr(spec.loader, "exec_module", execute_and_change)
        return spec

    if name in sys.modules:
        change(sys.modules[name])
    else:
        sys.meta_path.insert(0, SimpleNamespace(find_spec=find_spec))
