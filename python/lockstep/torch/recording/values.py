"""The values of the fake tensors that depend on no data, such as a schedule from `linspace`.

They are kept with the storage, so views share them, until something unknown is written there.
A small tensor has all of its values. A test for NaNs or infinities finds none, so its result has
one value throughout, which is kept whatever the size.
"""

import math
from typing import Any

import torch
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor

from lockstep.torch.recording.arguments import replace_tensors, tensors_in, written_by

MOST_KNOWN = 4096
_MOST_READ = 1 << 22  # elements of one value that an operator is really run on
_TESTS_FOR_NON_FINITE = ("isnan", "isinf", "isposinf", "isneginf")
_COUNTS = ("sum", "count_nonzero")
_KEEP_ONE_VALUE = ("_to_copy", "any", "all", "max", "amax", "mean", *_COUNTS)


def is_real(tensor: torch.Tensor) -> bool:
    return not isinstance(tensor, FakeTensor)


def _stored(fake: torch.Tensor) -> torch.Tensor | None:
    """The elements of its whole storage. If they are all one value, the stride is 0."""
    if fake.is_sparse:
        return None
    storage = fake.untyped_storage()
    stored: torch.Tensor | None = getattr(storage, "known", None)
    if stored is None or stored.dtype != fake.dtype or stored.nbytes != storage.nbytes():
        return None
    return stored


def values_of(tensor: torch.Tensor) -> torch.Tensor | None:
    """A real tensor with its values, if they are known."""
    if is_real(tensor):
        return tensor
    if (stored := _stored(tensor)) is None:
        return None
    if not stored.stride(0):
        return stored[0].expand(tensor.shape)
    return stored.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def writable(tensor: torch.Tensor) -> torch.Tensor | None:
    """As `values_of`, if a write to the result can stand for one to the tensor."""
    stored = None if is_real(tensor) else _stored(tensor)
    return None if stored is not None and not stored.stride(0) else values_of(tensor)


def forget(tensors: object) -> None:
    for tensor in tensors_in(tensors):
        if not is_real(tensor) and not tensor.is_sparse:
            setattr(tensor.untyped_storage(), "known", None)


def _remember(fake: torch.Tensor, values: torch.Tensor) -> None:
    """For an operator's result. One value stands for all of them."""
    if _stored(fake) is not None:
        return  # it is a view in all but name
    storage = fake.untyped_storage()
    count = storage.nbytes() // fake.element_size()
    if count > MOST_KNOWN:
        if values.numel() == 1:
            setattr(storage, "known", values.reshape(1).expand(count))
    elif fake.numel():
        stored = torch.zeros(count, dtype=fake.dtype)
        stored.as_strided(fake.shape, fake.stride(), fake.storage_offset()).copy_(values)
        setattr(storage, "known", stored)


def _finding(op: OpOverload, args: tuple[Any, ...]) -> bool | None:
    """Of a test for NaNs or infinities. `isfinite` arrives as `x == x` and `abs(x) != inf`."""
    name = op._opname
    if name in _TESTS_FOR_NON_FINITE:
        return False
    if name in ("eq", "ne") and args[0] is args[1]:
        return name == "eq"
    if name in ("eq", "ne") and isinstance(args[1], float) and math.isinf(args[1]):
        return name == "ne"
    return None


def run_on_values(op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """None unless every value is known. The CPU may also lack the kernel, or refuse the values."""
    fakes = (tensor for tensor in tensors_in((args, *kwargs.values())) if not is_real(tensor))
    if op.namespace != "aten" or any(_stored(t) is None or t.numel() > _MOST_READ for t in fakes):
        return None
    try:
        known = {name: replace_tensors(value, values_of) for name, value in kwargs.items()}
        result = op(*replace_tensors(args, values_of), **known)
    except (RuntimeError, IndexError):
        return None
    return () if result is None else result


def _is_one_value(tensor: torch.Tensor) -> bool:
    stored = tensor if is_real(tensor) else _stored(tensor)
    return stored is not None and (stored.numel() == 1 or not any(stored.stride()))


def _results_values(
    op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any], outputs: list[torch.Tensor]
) -> Any:
    name, inputs = op._opname, list(tensors_in((args, *kwargs.values())))
    if name.endswith("_like") or name.startswith("new_"):  # which read only a shape
        args, inputs = (torch.empty((), dtype=args[0].dtype).expand(args[0].shape), *args[1:]), []
    is_known = all(values_of(tensor) is not None for tensor in inputs)
    if is_known and all(tensor.numel() <= MOST_KNOWN for tensor in inputs + outputs):
        values = run_on_values(op, args, kwargs)
        return values.zero_() if "empty" in name and values is not None else values
    if (finding := _finding(op, args)) is not None:
        return torch.tensor(finding)
    keeps_one_value = name in _KEEP_ONE_VALUE or torch.Tag.pointwise in op.tags
    if not (is_known and keeps_one_value and all(map(_is_one_value, inputs))):
        return None
    corners = replace_tensors(args, lambda tensor: tensor[(slice(1),) * tensor.dim()])
    values = run_on_values(op, corners, kwargs)
    if name in _COUNTS and values is not None:
        return values * (args[0].numel() // outputs[0].numel())
    return values


def work_out(op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> Any:
    """Gives an operator's new tensors, and those that it wrote, what values can be known."""
    if torch.Tag.inplace_view in op.tags:
        return result
    is_random = torch.Tag.nondeterministic_seeded in op.tags
    if op._schema.is_mutable:
        written = list(tensors_in(written_by(op, args, kwargs)))
        may_write = all(writable(t) is not None and t.numel() <= MOST_KNOWN for t in written)
        if is_random or not may_write or run_on_values(op, args, kwargs) is None:
            forget(written)
        return result
    outputs = list(tensors_in(result))
    if is_random or op.namespace != "aten" or any(t.is_meta or t.is_sparse for t in outputs):
        return result
    known = list(tensors_in(_results_values(op, args, kwargs, outputs)))
    if len(known) == len(outputs):
        for tensor, values in zip(outputs, known):
            tensor.copy_(values) if is_real(tensor) else _remember(tensor, values)
    return result
