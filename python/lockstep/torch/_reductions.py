"""The collectives that reduce. Each function adds its calls to an operation.

The library has NCCL's types and operators. What else gloo and ProcessGroupNCCL take is expressed
in those, except for bitwise operators: there the ranks gather the terms and fold them themselves.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from . import _library as library
from . import _moves as moves
from ._operation import Operation, copy_into

_OPERATORS = {
    ReduceOp.SUM: library.SUM,
    ReduceOp.PRODUCT: library.PRODUCT,
    ReduceOp.MAX: library.MAX,
    ReduceOp.MIN: library.MIN,
    ReduceOp.AVG: library.AVERAGE,
    ReduceOp.PREMUL_SUM: library.SUM,
}
_BOOLEAN_OPERATORS = {
    **dict.fromkeys([ReduceOp.SUM, ReduceOp.MAX, ReduceOp.BOR], library.MAX),
    **dict.fromkeys([ReduceOp.PRODUCT, ReduceOp.MIN, ReduceOp.BAND], library.MIN),
}
_COMPLEX_OPERATORS = {ReduceOp.SUM, ReduceOp.AVG, ReduceOp.PREMUL_SUM}
_BITWISE = {ReduceOp.BAND: operator.and_, ReduceOp.BOR: operator.or_, ReduceOp.BXOR: operator.xor}
_PREMULTIPLIED = ReduceOp.PREMUL_SUM

_Gatherer = Callable[[Tensor], None]
"""Adds the calls that fill a tensor's rows with the terms of this rank's result."""


def _fold_terms(
    operation: Operation, output: Tensor | None, input: Tensor, kind: Any, gather: _Gatherer
) -> None:
    terms = input.new_empty(operation.team.size, 0 if output is None else output.numel())
    gather(terms)
    if output is not None:
        operation.then(
            lambda: copy_into(output, functools.reduce(_BITWISE[kind], terms).view(output.shape))
        )


def _add_reduction(
    operation: Operation,
    function: object,
    output: Tensor | None,
    input: Tensor,
    op: Any,
    gather: _Gatherer,
    *root: int,
) -> None:
    """`output` is None on a rank that gets no result."""
    kind, dtype = op.op, input.dtype
    in_place = output is input
    code = (_BOOLEAN_OPERATORS if dtype is torch.bool else _OPERATORS).get(kind)
    if code is None and kind in _BITWISE and not (dtype.is_floating_point or dtype.is_complex):
        return _fold_terms(operation, output, input, kind, gather)
    if code is None or (dtype.is_complex and kind not in _COMPLEX_OPERATORS):
        raise ValueError(f"cannot use ReduceOp.{kind.name} with {dtype}")

    if dtype.is_complex or dtype is torch.bool:
        input = _as_numbers(input)
        output = None if output is None else _as_numbers(output)
    elif dtype not in library.DATA_TYPES:
        input = input.detach().to(torch.float32 if dtype.is_floating_point else torch.int32)
        if output is not None:
            wide = input if in_place else input.new_empty(output.shape)
            narrowing = partial(copy_into, output, wide)
            _add_reduction(operation, function, wide, input, op, gather, *root)
            return operation.then(narrowing)
    if code == library.SUM and kind == _PREMULTIPLIED:
        if not input.is_floating_point():
            raise ValueError(f"cannot use ReduceOp.PREMUL_SUM with {dtype}")
        input = (input.detach() * op.factor).to(input.dtype)
        in_place = False

    target = None if output is None else operation.write(output, read_too=in_place)
    source = target if in_place else operation.read(input)
    count = (input if output is None else output).numel()
    operation.add(function, source, target, count, library.DATA_TYPES[input.dtype], code, *root)


def _as_numbers(tensor: Tensor) -> Tensor:
    tensor = tensor.detach()
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor.view(torch.uint8)


def all_reduce(operation: Operation, tensor: Tensor, op: Any) -> None:
    def gather(terms: Tensor) -> None:
        moves.all_gather_single(operation, terms, tensor)

    _add_reduction(operation, library.all_reduce, tensor, tensor, op, gather)


def reduce(operation: Operation, output: Tensor, input: Tensor, op: Any, root: int) -> None:
    """Only the root's `output` is used."""

    def gather(terms: Tensor) -> None:
        moves.gather_single(operation, terms, input, root)

    own = output if operation.team.rank == operation.peer(root) else None
    _add_reduction(operation, library.reduce, own, input, op, gather, root)


def reduce_scatter_single(operation: Operation, output: Tensor, input: Tensor, op: Any) -> None:
    def gather(terms: Tensor) -> None:
        moves.all_to_all_single(operation, terms, input.reshape(terms.shape))

    moves.require_blocks(input, output, operation.team.size)
    _add_reduction(operation, library.reduce_scatter, output, input, op, gather)


def reduce_scatter(operation: Operation, output: Tensor, inputs: Sequence[Tensor], op: Any) -> None:
    moves.require_one_per_rank(operation, inputs)
    moves.require_blocks(inputs[operation.team.rank], output, 1)
    if all(input.numel() == output.numel() for input in inputs):
        joined = torch.cat([input.detach().reshape(-1) for input in inputs])
        return reduce_scatter_single(operation, output, joined, op)
    for root, input in enumerate(inputs):
        reduce(operation, output, input, op, root)


def sparse_all_reduce(
    operation: Operation, tensor: Tensor, op: Any, gather_now: Callable[[Tensor], Tensor]
) -> None:
    """Every rank gathers all entries and adds them up. `gather_now` is a blocking all-gather."""
    if op.op != ReduceOp.SUM:
        raise ValueError(f"sparse tensors take only ReduceOp.SUM, not ReduceOp.{op.op.name}")
    own = tensor.detach().coalesce()
    indices, values = own.indices().t(), own.values()
    counts = gather_now(indices.new_tensor([len(values)])).tolist()
    all_indices = indices.new_empty(sum(counts), indices.shape[1])
    all_values = values.new_empty(sum(counts), *values.shape[1:])
    moves.all_gather(operation, all_indices.split_with_sizes(counts), indices)
    moves.all_gather(operation, all_values.split_with_sizes(counts), values)

    def add_up() -> None:
        entries = torch.sparse_coo_tensor(
            all_indices.t(), all_values, tensor.shape, check_invariants=False
        )
        copy_into(tensor, entries.coalesce())

    operation.then(add_up)
