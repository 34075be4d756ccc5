"""What one call of `torch.distributed` comes to: calls of the library, and the steps after them.

The library takes addresses of contiguous memory. Any other tensor is *staged*: the library works
on a contiguous copy, and a *step* copies the result back once the calls have ended.
"""

from collections.abc import Callable
from datetime import timedelta
from functools import partial

import torch
from torch import Tensor

from . import _library as library
from ._communicator import Call, Team


def copy_into(target: Tensor, source: Tensor) -> None:
    """Works on any thread, whatever the autograd mode in which `target` was made."""
    with torch.inference_mode(target.is_inference()), torch.no_grad():
        target.copy_(source)


def count_and_type(tensor: Tensor) -> tuple[int, int]:
    """For a call that only moves data. A type that the library lacks travels as bytes."""
    data_type = library.DATA_TYPES.get(tensor.dtype)
    return (tensor.nbytes, library.BYTE) if data_type is None else (tensor.numel(), data_type)


class Operation:
    __slots__ = ("team", "device", "result", "timeout", "calls", "_held", "_steps")

    def __init__(self, team: Team, device: torch.device, result: list[Tensor]) -> None:
        self.team = team
        self.device = device
        self.result = result
        self.timeout: timedelta | None = None  # if the caller gave it one of its own
        self.calls: list[Call] = []
        self._held: list[Tensor] = []  # whose memory the calls use
        self._steps: list[Callable[[], None]] = []

    def add(self, function: object, *arguments: object) -> None:
        self.calls.append((function, arguments))

    def then(self, step: Callable[[], None]) -> None:
        self._steps.append(step)

    def read(self, tensor: Tensor) -> int:
        """The address at which the calls read `tensor`."""
        self._admit(tensor)
        tensor = tensor if tensor.is_contiguous() else tensor.detach().contiguous()
        self._held.append(tensor)
        return tensor.data_ptr()

    def write(self, tensor: Tensor, read_too: bool = False) -> int:
        """The address at which the calls write `tensor`."""
        self._admit(tensor)
        if not tensor.is_contiguous():
            staged = tensor.detach().contiguous() if read_too else tensor.new_empty(tensor.shape)
            self.then(partial(copy_into, tensor, staged))
            tensor = staged
        self._held.append(tensor)
        return tensor.data_ptr()

    def peer(self, rank: int) -> int:
        if not 0 <= rank < self.team.size:
            raise ValueError(f"invalid rank {rank}: the group has ranks 0 to {self.team.size - 1}")
        return rank

    def absorb(self, other: "Operation") -> None:
        if other.device != self.device:
            raise ValueError(f"coalesced calls are on both {self.device} and {other.device}")
        self.result += other.result
        self.calls += other.calls
        self._held += other._held
        self._steps += other._steps

    def run_steps(self) -> None:
        for step in self._steps:
            step()

    def release(self) -> None:
        """Lets go of all but the result, once nothing runs that could use it."""
        self._held = []
        self._steps = []

    def _admit(self, tensor: Tensor) -> None:
        if tensor.device != self.device:
            raise ValueError(f"one call has tensors on both {self.device} and {tensor.device}")
        if tensor.layout is not torch.strided:
            raise ValueError(f"only all_reduce takes sparse tensors, and this is {tensor.layout}")
