"""Chooses the process's C++ library.

A process has one libstdc++: the first that anything loads. A conda environment has its own, and its
packages may need it, so after ours had loaded the system's, `import torch` would fail. The newer of
the two serves both.
"""

import sys
from pathlib import Path

_NAME = "libstdc++.so.6"
_SYSTEM_FOLDERS = ("/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib")


def _version(library: Path) -> list[int]:
    """That of the file behind the link, such as libstdc++.so.6.0.30."""
    return [int(part) for part in library.resolve().name.split(".") if part.isdigit()]


def load_the_newer() -> None:
    pythons = Path(sys.base_prefix, "lib", _NAME)
    systems = (Path(folder, _NAME) for folder in _SYSTEM_FOLDERS)
    if pythons.exists() and all(_version(pythons) > _version(library) for library in systems):
        import ctypes  # only here: it is slow to import, and the program's launcher runs this too

        ctypes.CDLL(str(pythons))
