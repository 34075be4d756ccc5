"""Keeps the checkpoints that a script writes in a scratch folder, where it finds them by name.

The user's checkpoints are only read. The scratch folder mirrors the file system, and the ranks of
a recording share it. A script can get round the stand-ins, as through `os.open` or a name that was
imported earlier, so an audit hook also refuses whatever would still change one.
"""

import builtins
import contextlib
import io
import os
import shutil
import stat
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

_SUFFIXES = {".pt", ".pth", ".ckpt", ".pkl", ".pickle"}
_SUFFIXES_OF_LIBRARIES = {".safetensors", ".distcp"}  # which a download may also write
_WRAPPERS = {".tar", ".gz", ".bz2", ".xz", ".zst", ".tmp", ".bak"}  # as in model.pth.tar
_SIGN_OF_OLD_FORMAT = b"\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19"
_SIGN_OF_FAKES = b"lockstep.torch.recording.stand_ins.copying"  # which their pickles name

_open, _replace, _remove, _symlink = io.open, os.replace, os.remove, os.symlink
_stat, _copyfile, _rmtree = os.stat, shutil.copyfile, shutil.rmtree


def _is_path(value: object) -> bool:
    return isinstance(value, (str, bytes, os.PathLike))


def _whole(path: Any) -> str:
    """One name for a file, by whichever links its folder is reached."""
    folder, name = os.path.split(os.path.abspath(os.fsdecode(path)))
    return os.path.join(os.path.realpath(folder), name)


def _within(folder: int | None, path: Any) -> Any:
    """As a call with `dir_fd` means it. An audit event has -1 for none."""
    if folder in (None, -1) or not _is_path(path):
        return path
    return os.path.join(f"/proc/self/fd/{folder}", os.fsdecode(path))


def _suffix(path: str) -> str:
    return next((each for each in reversed(Path(path).suffixes) if each not in _WRAPPERS), "")


def _exists(path: str) -> bool:
    return os.access(path, os.F_OK)


def _start_of(path: str, count: int) -> bytes:
    with contextlib.suppress(OSError):
        if stat.S_ISREG(_stat(path).st_mode):
            with _open(path, "rb") as file:
                return file.read(count)
    return b""


def _is_saved_by_torch(path: str) -> bool:
    start = _start_of(path, 512)
    return (start.startswith(b"PK") and b"/data.pkl" in start) or _SIGN_OF_OLD_FORMAT in start


class Files:
    def __init__(self, scratch: str) -> None:
        self.withheld: dict[str, None] = {}  # the paths that are not as the script left them
        self._scratch = os.path.realpath(scratch)
        self._made: set[str] = set()  # ordinary files that were not there before

    def to_read(self, path: Any) -> Any:
        return self._mirror(path) if self._is_kept(path) else path

    def keep(self, path: Any) -> str:
        """Where to write the checkpoint of that name."""
        self.withheld[_whole(path)] = None
        mirror = self._mirror(path)
        os.makedirs(os.path.dirname(mirror), exist_ok=True)
        if os.path.islink(mirror):
            _remove(mirror)  # it may lead to a checkpoint of the user's
        return mirror

    def keep_open_file(self, file: Any) -> None:
        """For a checkpoint whose name did not give it away when the script opened it."""
        try:
            path = os.readlink(f"/proc/self/fd/{file.fileno()}")
        except (AttributeError, OSError):
            return  # it is in memory
        if os.path.isfile(path) and not path.startswith(self._scratch):
            file.flush()
            with _open(_copyfile(path, self.keep(path)), "r+b") as kept:
                kept.seek(file.tell())
                os.dup2(kept.fileno(), file.fileno())
            if path in self._made or not _start_of(path, 1):
                _remove(path)

    def stand_in(self) -> None:
        def reading(function: Callable[..., Any]) -> Callable[..., Any]:
            return lambda path, *args, **kwargs: function(self.to_read(path), *args, **kwargs)

        for name in ("stat", "chmod", "utime", "listxattr"):
            vars(os)[name] = reading(vars(os)[name])
        vars(os).update(rename=self._rename, replace=self._rename, symlink=self._link)
        vars(os).update(remove=self._remove, unlink=self._remove)
        vars(shutil).update(copyfile=self._copy, rmtree=self._remove_folder)
        vars(builtins)["open"] = vars(io)["open"] = self._open
        sys.addaudithook(self._audit)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR) and _is_path(arguments[0]):
            path = os.path.realpath(os.fsdecode(arguments[0]))
            if not _exists(path):
                self._made.add(path)
            elif not os.path.isdir(path):  # a folder is opened for a file with no name in it
                self._protect(path)
        elif event == "os.rename":
            source, target = map(_within, arguments[2:], arguments[:2])
            self._protect(source)
            self._protect(target)
            self._made.add(_whole(target))
        elif event in ("os.remove", "shutil.rmtree"):
            self._protect(_within(arguments[1], arguments[0]))
        elif event == "os.truncate":
            self._protect(arguments[0])

    def _protect(self, path: Any) -> None:
        if _is_path(path) and self._is_users(path):
            raise PermissionError(f"Lockstep's recorder changes no checkpoint: {_whole(path)}")

    def _mirror(self, path: Any) -> str:
        whole = _whole(path)
        return whole if whole.startswith(self._scratch) else self._scratch + whole

    def _is_kept(self, path: Any) -> bool:
        """A folder is in both places, and the real one counts."""
        mirror = self._mirror(path) if _is_path(path) else ""
        return _exists(mirror) and not _exists(mirror + "/")

    def _is_users(self, path: Any) -> bool:
        """It is a checkpoint that was there before, or a folder that holds one."""
        whole = _whole(path)
        if whole in self._made or whole.startswith(self._scratch) or not _exists(whole):
            return False
        if os.path.isdir(whole):
            return any(self._is_users(entry) for entry in Path(whole).rglob("*") if entry.is_file())
        return _suffix(whole) in _SUFFIXES | _SUFFIXES_OF_LIBRARIES or _is_saved_by_torch(whole)

    def _spares(self, path: Any) -> bool:
        """Whether the real file must stay as it is."""
        if is_spared := self._is_kept(path) or self._is_users(path):
            self.withheld[_whole(path)] = None
        return is_spared

    def _open(self, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if not _is_path(file) or not set(mode) & set("wax+") or os.path.isdir(file):
            file = self.to_read(file)
        elif _suffix(_whole(file)) in _SUFFIXES or self._spares(file):
            former, file = os.path.realpath(self.to_read(file)), self.keep(file)
            if set(mode) & set("ar") and former != file and _exists(former):
                _copyfile(former, file)
        return _open(file, mode, *args, **kwargs)

    def _copy(self, src: Any, dst: Any, **options: Any) -> Any:
        _copyfile(self.to_read(src), self.keep(dst) if self._is_kept(src) else dst, **options)
        return dst

    def _rename(self, src: Any, dst: Any, **folders: Any) -> None:
        if any(folders.values()):
            _replace(src, dst, **folders)
        elif self._is_kept(src):
            _replace(self._mirror(src), self.keep(dst))
        elif os.path.isdir(src):
            if _exists(self._mirror(src)):
                _rmtree(self._mirror(dst), ignore_errors=True)
                _replace(self._mirror(src), self.keep(dst))
            if not self._spares(src) and not self._spares(dst):
                _replace(src, dst)
        elif _SIGN_OF_FAKES in _start_of(src, 1 << 16) or (
            _whole(src) in self._made and self._spares(dst)
        ):
            _copyfile(src, self.keep(dst))
            _remove(src)
        elif self._spares(src) or self._spares(dst):
            self._keep_link(src, dst)
        else:
            _replace(src, dst)

    def _link(self, src: Any, dst: Any, *args: Any, **kwargs: Any) -> None:
        target = os.path.join(os.path.dirname(_whole(dst)), os.fsdecode(src))
        if self._is_kept(target) or self._spares(dst):
            self._keep_link(target, dst)
        else:
            _symlink(src, dst, *args, **kwargs)

    def _keep_link(self, target: Any, name: Any) -> None:
        """Never to a folder, through which a write would leave the scratch folder."""
        link = self.keep(name)
        if os.path.isfile(target):
            Path(link).unlink(missing_ok=True)
            _symlink(_whole(self.to_read(target)), link)

    def _remove(self, path: Any, *, dir_fd: int | None = None) -> None:
        if dir_fd is not None or not self._spares(path):
            _remove(path, dir_fd=dir_fd)
        elif self._is_kept(path):
            _remove(self._mirror(path))

    def _remove_folder(self, path: Any, *args: Any, **kwargs: Any) -> None:
        if not self._spares(path):
            _rmtree(path, *args, **kwargs)
        _rmtree(self._mirror(path), ignore_errors=True)
