"""The kernels that a GPU would run for an operator, in a workload's words."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch._ops import OpOverload

from lockstep.torch.recording.arguments import named_arguments, tensors_in, written_by
from lockstep.torch.recording.timeline import Kernel

_DTYPES = {
    torch.int8: "int8",
    torch.int32: "int32",
    torch.int64: "int64",
    torch.float16: "half",
    torch.bfloat16: "bfloat16",
    torch.float32: "float",
    torch.float64: "double",
    torch.float8_e4m3fn: "fp8_e4m3",
    torch.float8_e4m3fnuz: "fp8_e4m3",
    torch.float8_e5m2: "fp8_e5m2",
    torch.float8_e5m2fnuz: "fp8_e5m2",
}

_NO_WORK = ("_unsafe_view", "split", "unsafe_split", "set_", "resize_", "detach_", "record_stream")
_READ_WHAT_THEY_WRITE = ("embedding", "index", "index_select", "gather", "nll_loss_forward")
_OVERWRITE_FIRST = ("copy_", "_foreach_copy_", "fill_", "zero_", "normal_", "uniform_")


def dtype_name(dtype: torch.dtype) -> str:
    return _DTYPES.get(dtype, "uint8")


def _matmul(name: str, rows: int, columns: int, depth: int, batch: int, like: Any) -> Kernel:
    work = f"matmul={rows}x{columns}x{depth} batch={batch} dtype={dtype_name(like.dtype)}"
    return Kernel(name, work, 2 * rows * columns * depth * batch)


def _product(name: str, args: tuple[Any, ...], result: Any) -> list[Kernel]:
    left, right = args[1:3] if "add" in name else args[:2]
    batch = math.prod(left.shape[:-2])
    return [_matmul(name, left.size(-2), right.size(-1), left.size(-1), batch, left)]


def _grouped_product(name: str, args: tuple[Any, ...], result: Any) -> list[Kernel]:
    """The groups divide whichever size has no dimension of its own; evenly, it is assumed."""
    left, right = args[:2]
    groups = next(tensor for tensor in (left, right, result) if tensor.dim() == 3).size(0)
    extents = [left.size(-2), right.size(-1), left.size(-1)]
    for which, whole in enumerate((right, left, result)):
        if whole.dim() == 3 and left.dim() + right.dim() < 6:
            extents[which] = -(-extents[which] // groups)
    return [_matmul(name, extents[0], extents[1], extents[2], groups, left)]


def _convolution(name: str, args: tuple[Any, ...], result: Any) -> list[Kernel]:
    """As products of the image's patches, which is how GPUs run it."""
    backward = name == "convolution_backward"
    output, image, weight = args[:3] if backward else (result, *args[:2])
    transposed, groups = (args[7], args[9]) if backward else (args[6], args[8])
    pixels = (image if transposed else output).numel() // weight.size(0)
    filters, patch = weight.size(0) // groups, math.prod(weight.shape[1:])
    shapes = [(pixels, filters, patch)]
    if backward:
        gradients = [(pixels, patch, filters), (filters, patch, pixels)]
        shapes = [shape for shape, wanted in zip(gradients, args[10]) if wanted]
    return [_matmul(name, *shape, groups, weight) for shape in shapes]


def _attention(name: str, given: dict[str, Any]) -> list[Kernel]:
    backward, causal = name.endswith("backward"), given.get("is_causal")
    query, key, value = given["query"], given["key"], given["value"]
    heads, queries, keys = query.size(0) * query.size(1), query.size(2), key.size(2)
    width = (query.size(3) + value.size(3)) // 2
    work = f"attention={heads}x{queries}x{keys}x{width}"
    work += (" mask=causal" if causal else "") + (" pass=backward" if backward else "")
    flops = (2 if backward else 1) * (2 if causal else 4) * heads * queries * keys * width
    return [Kernel("attention", work, flops)]


_ARITHMETIC: dict[str, Callable[[str, tuple[Any, ...], Any], list[Kernel]]] = {
    **dict.fromkeys(("mm", "bmm", "addmm", "baddbmm", "_scaled_mm", "_int_mm"), _product),
    **dict.fromkeys(("_grouped_mm", "_scaled_grouped_mm"), _grouped_product),
    **dict.fromkeys(("convolution", "convolution_backward"), _convolution),
}


def _bytes_in(value: object) -> int:
    """A broadcast dimension is read once."""
    return sum(
        tensor.element_size()
        * math.prod(size for size, stride in zip(tensor.shape, tensor.stride()) if stride)
        for tensor in tensors_in(value)
    )


def _traffic(op: OpOverload, name: str, args: tuple[Any, ...], kwargs: Any, result: Any) -> int:
    if name in _READ_WHAT_THEY_WRITE:
        return 2 * _bytes_in(result)
    if name == "all_gather_copy_in":  # FSDP's, which fills only its own part of the buffer
        return 2 * _bytes_in(args[0])
    if name.endswith("_like") or name.startswith("new_"):
        return _bytes_in(result)
    read = args[1:] if name in _OVERWRITE_FIRST else args
    return _bytes_in(read) + _bytes_in(written_by(op, args, kwargs) or result)


@functools.cache
def does_work(op: OpOverload) -> bool:
    """False for an operator that only makes or describes a tensor."""
    name = op._opname
    is_view = op.is_view or torch.Tag.inplace_view in op.tags
    return not (is_view or op.namespace == "prim" or name in _NO_WORK or "empty" in name)


def kernels_of(
    op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any, on_weights: bool
) -> list[Kernel]:
    name = op._opname
    if name.startswith("_scaled_dot_product"):
        return _attention(name, named_arguments(op, args, kwargs))
    if name in _ARITHMETIC:
        return [kernel for kernel in _ARITHMETIC[name](name, args, result) if kernel.flops]
    traffic = _traffic(op, name, args, kwargs, result)
    work = f"memory={traffic}" + (" of=weights" if on_weights else "")
    return [Kernel(name, work)] if traffic else []
