"""Lets a fake tensor be copied, pickled and converted in place, as a real one can be."""

import copy
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import _disable_current_modes

from lockstep.torch.recording.values import MOST_KNOWN, is_real, values_of

_swap_tensors = torch.utils.swap_tensors


def _deep_copy(fake: FakeTensor, memo: dict[int, Any]) -> torch.Tensor:
    """PyTorch's would copy the fake mode too, and tensors of two modes do not mix."""
    twin = fake.detach().clone().requires_grad_(fake.requires_grad)
    added = {name: value for name, value in vars(fake).items() if name not in vars(twin)}
    if not is_real(twin):
        vars(twin).update(copy.deepcopy(added, memo))
    return twin


def _reduce(fake: FakeTensor, protocol: int) -> tuple[Any, ...]:
    with _disable_current_modes():
        values = values_of(fake) if fake.numel() <= MOST_KNOWN else None
        values = None if values is None else values.clone()
    kind = (isinstance(fake, torch.nn.Parameter), fake.requires_grad)
    return _rebuild, (tuple(fake.shape), fake.dtype, values, *kind)


def _rebuild(
    shape: tuple[int, ...],
    dtype: torch.dtype,
    values: torch.Tensor | None,
    is_parameter: bool,
    requires_grad: bool,
) -> torch.Tensor:
    if FakeTensor.__reduce_ex__ is not _reduce:
        raise RuntimeError("this tensor was saved under Lockstep's recorder, and has only a shape")
    tensor = torch.ones(shape, dtype=dtype)
    if values is not None:
        tensor.copy_(values)
    if is_parameter:
        return torch.nn.Parameter(tensor, requires_grad)
    return tensor.requires_grad_(requires_grad)


def _swap(first: torch.Tensor, second: torch.Tensor) -> None:
    """`Module.to` swaps fake parameters, which fails if DDP or a cache has a hold on them."""
    if isinstance(first, FakeTensor) and isinstance(second, FakeTensor):
        if first.device == second.device:
            first.data, second.data = second.data, first.data
            return
        first.fake_mode.fake_tensor_converter.meta_converter.tensor_memo.clear()
    _swap_tensors(first, second)  # type: ignore[no-untyped-call]


def copy_fakes_as_real() -> None:
    setattr(FakeTensor, "__deepcopy__", _deep_copy)
    setattr(FakeTensor, "__reduce_ex__", _reduce)
    torch.serialization.add_safe_globals([_rebuild])
    setattr(torch.utils, "swap_tensors", _swap)
