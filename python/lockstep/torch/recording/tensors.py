"""Runs an operator without doing its work.

Scripts and PyTorch itself branch on some values: a mesh's ranks, pickled objects, step counters,
the loss. So a tensor is *real*, and computed as usual, if it has one element or holds a modest
number of integers. All others are fake. A single number that is worked out from fake tensors is 1,
unless values.py knows better.
"""

import functools
import math
from typing import Any

import torch
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensor,
    FakeTensorMode,
    in_kernel_invocation_manager,
)

from lockstep.torch.recording.arguments import replace_tensors, tensors_in
from lockstep.torch.recording.values import is_real, run_on_values, values_of, work_out

aten = torch.ops.aten

MOST_REAL_INTEGERS = 1 << 22
_NEEDS_VALUES = (DataDependentOutputException, DynamicOutputShapeException)


def _should_be_real(tensor: torch.Tensor) -> bool:
    holds_integers = not (tensor.is_floating_point() or tensor.is_complex())
    return tensor.numel() <= (MOST_REAL_INTEGERS if holds_integers else 1)


@functools.cache
def _only_changes_values(op: OpOverload) -> bool:
    """It returns nothing or its first argument, whose shape stays, so on fakes it does nothing."""
    schema = op._schema
    in_place = len(schema.returns) == 1 and op._opname.endswith("_")
    reshapes = torch.Tag.inplace_view in op.tags or op.namespace != "aten"
    return schema.is_mutable and (not schema.returns or in_place and not reshapes)


def _even_choices(scores: torch.Tensor, chosen: torch.Tensor, dim: int) -> torch.Tensor:
    """Indices for top-k that take each candidate in turn, so that experts get even shares."""
    shape = chosen.movedim(dim, -1).shape
    return (torch.arange(math.prod(shape)) % scores.size(dim)).view(shape).movedim(-1, dim)


class _Mode(FakeTensorMode):  # type: ignore[no-untyped-call]
    """While one thread is in a kernel, PyTorch's would tell the others that tensors are meta."""

    @property
    def in_kernel_invocation(self) -> bool:
        return torch._C._meta_in_tls_dispatch_include()

    @in_kernel_invocation.setter
    def in_kernel_invocation(self, value: bool) -> None:
        pass


class Tensors:
    def __init__(self) -> None:
        self._mode = _Mode(allow_fallback_kernels=False)

    def run(
        self, op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Any, bool]:
        """The operator's result, and whether it stands for work on a GPU."""
        result, on_gpu = self._run(op, args, kwargs)
        return (work_out(op, args, kwargs, result) if on_gpu else result), on_gpu

    def _run(
        self, op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Any, bool]:
        if all(is_real(tensor) for tensor in tensors_in((args, *kwargs.values()))):
            return self._run_on_real(op, args, kwargs)
        if op is aten._local_scalar_dense.default:
            known = values_of(args[0])
            return (torch.ones((), dtype=args[0].dtype) if known is None else known).item(), False
        if op.is_view and not is_real(args[0]):
            return self._view(op, args, kwargs), False
        if _only_changes_values(op):
            return (args[0] if op._schema.returns else None), True
        try:
            result = self._run_fake(op, args, kwargs)
        except _NEEDS_VALUES:
            if (result := run_on_values(op, args, kwargs)) is not None:
                return result, False
            raise RuntimeError(
                f"{op} needs the values of a tensor, and a recording has only its shape"
            ) from None
        if op is aten.topk.default and _should_be_real(result[1]):
            dim = args[2] if len(args) > 2 else -1
            return (result[0], _even_choices(args[0], result[1], dim)), True
        if op._schema.is_mutable:
            return result, True
        # `any` is how scripts look for a NaN, and `all` how they make sure that there is none.
        fill = torch.zeros_like if op.overloadpacket is aten.any else torch.ones_like

        def settle(tensor: torch.Tensor) -> torch.Tensor:
            if tensor.numel() != 1 or tensor.is_meta:
                return tensor
            return fill(torch.empty(tensor.shape, dtype=tensor.dtype))

        return replace_tensors(result, settle), True

    def _view(self, op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Most operators are views, and the fake mode's cache is slower than their meta kernels."""
        with in_kernel_invocation_manager(self._mode):
            views = op(*args, **kwargs)
        device = args[0].fake_device
        return replace_tensors(
            views, lambda v: FakeTensor(self._mode, v, device) if is_real(v) else v
        )

    def _run_on_real(
        self, op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Any, bool]:
        if op.is_view or op._schema.is_mutable or op is aten._local_scalar_dense.default:
            return op(*args, **kwargs), False
        try:
            result = self._run_fake(op, args, kwargs)
            if not all(_should_be_real(tensor) for tensor in tensors_in(result)):
                return result, True
        except _NEEDS_VALUES:
            pass
        result = op(*args, **kwargs)
        if "empty" in op._opname:
            result.zero_()  # no other rank will fill it, and stray bytes would be bad indices
        return result, False

    def _run_fake(self, op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        originals: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

        def faked(tensor: torch.Tensor) -> torch.Tensor:
            if not is_real(tensor):
                return tensor
            twin = torch.empty_strided(
                tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device
            )
            originals[id(twin)] = (tensor, twin)
            return twin

        if op.overloadpacket is aten.index:
            args = (args[0], _without_masks(args[1]))
        with self._mode:
            args = replace_tensors(args, faked)
            result = op(*args, **{k: replace_tensors(v, faked) for k, v in kwargs.items()})
        if not originals:
            return result
        # An operator that writes into a real tensor returns that tensor, which keeps its values.
        return replace_tensors(result, lambda tensor: originals.get(id(tensor), (tensor,))[0])


def _without_masks(indices: list[torch.Tensor | None]) -> list[torch.Tensor | None]:
    """A known mask gives the shape of what it selects, which its fake twin would not."""
    plain: list[torch.Tensor | None] = []
    for index in indices:
        is_mask = index is not None and index.dtype == torch.bool
        places = run_on_values(aten.nonzero.default, (index,), {}) if is_mask else None
        plain += [index] if places is None else places.unbind(1)
    return plain
