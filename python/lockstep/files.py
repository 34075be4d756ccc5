"""Writes a file as the program does, for what is made in Python."""

import os
import shutil
import tempfile
from pathlib import Path


def write_file(path: str | os.PathLike[str], contents: bytes) -> None:
    """Whole or not at all. A link stays a link, and a file keeps its permissions."""
    given = Path(path)
    if given.exists() and not given.is_file():
        given.write_bytes(contents)  # renaming would replace a device or a pipe with a plain file
        return
    target = given.resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"{path}: cannot write: there is no folder {target.parent}")
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        draft = Path(folder, target.name)
        draft.write_bytes(contents)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
