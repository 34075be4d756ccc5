"""Where the program and the libraries are.

They lie inside the package. A wheel holds copies of them, and the build tree holds links.
"""

from pathlib import Path

_PACKAGE = Path(__file__).absolute().parent

PROGRAM: Path = _PACKAGE / "bin" / "lockstep"
"""The `lockstep` program."""

LIBRARY: Path = _PACKAGE / "lib" / "liblockstep.so.1"
"""The library with RCCL's and NCCL's C interface."""

TUNER_PLUGIN: Path = _PACKAGE / "lib" / "liblockstep-tuner.so"
"""The plugin that gives a tuned table to stock RCCL or NCCL, as NCCL_TUNER_PLUGIN."""
