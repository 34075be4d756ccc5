"""The command that takes torchrun's place."""

import argparse
import functools
import runpy
import sys
from pathlib import Path

from lockstep.torch.recording import record


def rank_list(text: str) -> list[int]:
    return [int(word) for word in text.split(",")]


def run_module(name: str, *arguments: str) -> None:
    sys.argv = [name, *arguments]
    runpy.run_module(name, run_name="__main__", alter_sys=True)


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m lockstep.torch.recording",
        description="Record one step of a PyTorch script as a workload for `lockstep replay`.",
    )
    parser.add_argument("--ranks", type=int, required=True, help="of the pretend job")
    parser.add_argument("-o", "--output", type=Path, required=True, help="the workload to write")
    parser.add_argument("--ranks-per-node", type=int, default=8, help="the GPUs that a rank sees")
    parser.add_argument("--skip", type=int, help="steps before the recorded one")
    parser.add_argument(
        "--run-as", type=rank_list, default=[0], metavar="R,R", help="ranks whose programs differ"
    )
    parser.add_argument("-m", "--module", action="store_true", help="the script is a module's name")
    parser.add_argument("script")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for the script")
    given = parser.parse_args()
    if not given.output.parent.is_dir():
        parser.error(f"there is no folder {given.output.parent}")
    if given.output.is_dir():
        parser.error(f"{given.output} is a folder")
    try:
        recording = record(
            functools.partial(run_module, given.script) if given.module else given.script,
            given.ranks,
            arguments=given.arguments,
            ranks_per_node=given.ranks_per_node,
            skip=given.skip,
            run_as=given.run_as,
        )
        recording.save(given.output)
    except (ValueError, RuntimeError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, ValueError) else 1
    for note in recording.notes:
        print(f"warning: {note}", file=sys.stderr)
    print(recording)
    return 0


if __name__ == "__main__":
    sys.exit(main())
