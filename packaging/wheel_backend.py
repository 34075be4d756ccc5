"""The build backend (PEP 517) that pip runs.

It builds the package with CMake and zips what that leaves in BUILD/python. The usual backends for
CMake are on PyPI and not in Debian 12, and pip could not build offline with one of them.

Its settings, which pip takes as `--config-settings NAME=VALUE`:

    build-dir    a build folder to use and keep, in place of a temporary one
    cmake-args   more options for CMake, such as -DLOCKSTEP_SIM=OFF
"""

import base64
import hashlib
import os
import re
import shlex
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import tomllib
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

Settings = Mapping[str, str] | None

CHECKOUT = Path(__file__).resolve().parent.parent
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
VERSION = re.findall(r"project\(\w+ VERSION (\S+)", (CHECKOUT / "CMakeLists.txt").read_text())[0]
STEM = f"{PROJECT['name']}-{VERSION}"
PYTHON = f"cp{sysconfig.get_config_var('py_version_nodot')}"
TAG = f"{PYTHON}-{PYTHON}{sys.abiflags}-{sysconfig.get_platform().replace('-', '_')}"

# What a wheel holds beside the Python source, by its path in the package.
COMPILED = (
    f"_native{sysconfig.get_config_var('EXT_SUFFIX')}",
    "bin/lockstep",
    "lib/liblockstep.so.1",
    "lib/liblockstep-tools.so.1",
    "lib/liblockstep-tuner.so",
)


def metadata() -> str:
    fields = {
        "Metadata-Version": "2.1",
        "Name": PROJECT["name"],
        "Version": VERSION,
        "Summary": PROJECT["description"],
        "License": PROJECT["license"],
        "Requires-Python": PROJECT["requires-python"],
        "Description-Content-Type": "text/markdown",
    }
    readme: str = (CHECKOUT / PROJECT["readme"]).read_text(encoding="utf-8")
    return "".join(f"{key}: {value}\n" for key, value in fields.items()) + "\n" + readme


def entry_points() -> str:
    groups = {"console_scripts": PROJECT["scripts"], **PROJECT["entry-points"]}
    return "".join(
        f"[{group}]\n" + "".join(f"{name} = {target}\n" for name, target in points.items())
        for group, points in groups.items()
    )


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: Settings = None
) -> str:
    folder = Path(metadata_directory, f"{STEM}.dist-info")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "METADATA").write_text(metadata(), encoding="utf-8")
    (folder / "entry_points.txt").write_text(entry_points())
    (folder / "LICENSE").write_bytes((CHECKOUT / "LICENSE").read_bytes())
    (folder / "WHEEL").write_text(
        f"Wheel-Version: 1.0\nGenerator: {STEM}\nRoot-Is-Purelib: false\nTag: {TAG}\n"
    )
    return folder.name


def compile_package(build: Path, cmake_args: str) -> None:
    # The folder may outlive a virtual environment, so it is told of the Python behind that.
    options = ["-DLOCKSTEP_PYTHON=ON", f"-DPython_EXECUTABLE={Path(sys.executable).resolve()}"]
    if not (build / "CMakeCache.txt").exists():
        options += ["-GNinja", "-DCMAKE_BUILD_TYPE=Release", "-DCMAKE_CXX_FLAGS_RELEASE=-O2"]
        options += ["-DLOCKSTEP_TESTS=OFF"]
    cores = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", str(len(os.sched_getaffinity(0))))
    for arguments in (
        ["-S", str(CHECKOUT), "-B", str(build), *options, *shlex.split(cmake_args)],
        ["--build", str(build), "--parallel", cores, "--target", "lockstep_python"],
    ):
        subprocess.run(["cmake", *arguments], check=True)


def package_files(build: Path) -> Iterator[tuple[str, Path]]:
    source = CHECKOUT / "python"
    for pattern in ("*.py", "*.pyi", "py.typed"):
        for file in sorted((source / "lockstep").rglob(pattern)):
            yield str(file.relative_to(source)), file
    for name in COMPILED:
        yield f"lockstep/{name}", build / "python" / "lockstep" / name


def record_line(name: str, file: Path) -> str:
    contents = file.read_bytes()
    digest = base64.urlsafe_b64encode(hashlib.sha256(contents).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(contents)}\n"


def build_wheel(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    settings = config_settings or {}
    wheel = Path(wheel_directory, f"{STEM}-{TAG}.whl")
    with tempfile.TemporaryDirectory() as scratch:
        build = Path(settings.get("build-dir", Path(scratch, "build"))).resolve()
        compile_package(build, settings.get("cmake-args", ""))
        info = prepare_metadata_for_build_wheel(scratch, settings)
        files = dict(package_files(build))
        files |= {f"{info}/{file.name}": file for file in sorted(Path(scratch, info).iterdir())}
        record = "".join(record_line(name, file) for name, file in files.items())
        with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
            for name, file in files.items():
                archive.write(file, name)
            archive.writestr(f"{info}/RECORD", f"{record}{info}/RECORD,,\n")
    return wheel.name


def without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


def build_sdist(sdist_directory: str, config_settings: Settings = None) -> str:
    """Of the files that git tracks."""
    if not (CHECKOUT / ".git").exists():  # git would answer for a repository around it
        raise RuntimeError(f"a source distribution needs a git checkout, and {CHECKOUT} is none")
    names = subprocess.check_output(["git", "ls-files", "-z"], cwd=CHECKOUT, text=True)
    sdist = Path(sdist_directory, f"{STEM}.tar.gz")
    with tarfile.open(sdist, "w:gz") as archive, tempfile.TemporaryDirectory() as scratch:
        for name in names.split("\0")[:-1]:
            archive.add(CHECKOUT / name, f"{STEM}/{name}", filter=without_owner)
        info = prepare_metadata_for_build_wheel(scratch, config_settings)
        archive.add(Path(scratch, info, "METADATA"), f"{STEM}/PKG-INFO", filter=without_owner)
    return sdist.name


if __name__ == "__main__":  # for the build tree
    prepare_metadata_for_build_wheel(sys.argv[1])
