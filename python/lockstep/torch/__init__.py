"""Lockstep for PyTorch: the backend of `torch.distributed.init_process_group("lockstep")`.

PyTorch finds the backend through the package's entry point, so a script need not import this.
"""

from typing import Any

import torch
import torch.distributed

__all__ = ["register"]


def _create_backend(arguments: Any, _options: object) -> Any:
    if torch.__version__ < "2.14.0a0":
        raise RuntimeError(
            f"Lockstep's backend needs PyTorch 2.14, and this is {torch.__version__}"
        )
    from ._group import create_backend

    return create_backend(arguments)


def register() -> None:
    """Makes the name "lockstep" known to `torch.distributed`. Importing this module does so."""
    torch.distributed.Backend.register_backend(
        "lockstep", _create_backend, extended_api=True, devices=["cpu", "cuda"]
    )


register()
