"""The tensors among an operator's arguments and results."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._ops import OpOverload


def named_arguments(
    op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    return {spec.name: value for spec, value in zip(op._schema.arguments, args)} | kwargs


def written_by(op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    given = named_arguments(op, args, kwargs)
    return [
        given.get(spec.name)
        for spec in op._schema.arguments
        if spec.alias_info and spec.alias_info.is_write
    ]


def tensors_in(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from tensors_in(item)


def replace_tensors(value: Any, replace: Callable[[torch.Tensor], object]) -> Any:
    if isinstance(value, torch.Tensor):
        return replace(value)
    if isinstance(value, (list, tuple)):
        return type(value)([replace_tensors(item, replace) for item in value])
    return value
