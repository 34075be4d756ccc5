"""The collectives that only move data. Each function adds its calls to an operation.

A list of tensors lies all over memory, so its parts travel as messages, straight to their places.
"""

import ctypes
from collections.abc import Sequence
from functools import partial
from itertools import accumulate

from torch import Tensor

from . import _library as library
from ._operation import Operation, copy_into, count_and_type


def require_blocks(whole: Tensor, block: Tensor, blocks: int) -> None:
    if whole.dtype != block.dtype:
        raise TypeError(f"the tensors must have one type, not {whole.dtype} and {block.dtype}")
    if whole.numel() != blocks * block.numel():
        raise ValueError(
            f"invalid tensor size: expected {blocks} x {block.numel()} elements,"
            f" but there are {whole.numel()}"
        )


def require_one_per_rank(operation: Operation, tensors: Sequence[Tensor]) -> None:
    if len(tensors) != operation.team.size:
        raise ValueError(
            f"invalid tensor list: expected one tensor for each of {operation.team.size} ranks,"
            f" but there are {len(tensors)}"
        )


def send(operation: Operation, tensor: Tensor, peer: int) -> None:
    address = operation.read(tensor)
    operation.add(library.send, address, *count_and_type(tensor), operation.peer(peer))


def receive(operation: Operation, tensor: Tensor, peer: int) -> None:
    address = operation.write(tensor)
    operation.add(library.recv, address, *count_and_type(tensor), operation.peer(peer))


def broadcast(operation: Operation, tensor: Tensor, root: int) -> None:
    is_root = operation.team.rank == operation.peer(root)
    address = operation.read(tensor) if is_root else operation.write(tensor)
    operation.add(library.broadcast, address, address, *count_and_type(tensor), root)


def all_gather_single(operation: Operation, output: Tensor, input: Tensor) -> None:
    require_blocks(output, input, operation.team.size)
    addresses = operation.read(input), operation.write(output)
    operation.add(library.all_gather, *addresses, *count_and_type(input))


def all_gather(operation: Operation, outputs: Sequence[Tensor], input: Tensor) -> None:
    require_one_per_rank(operation, outputs)
    require_blocks(outputs[operation.team.rank], input, 1)
    if any(output.nbytes != input.nbytes for output in outputs):
        return all_to_all(operation, outputs, [input.contiguous()] * len(outputs))
    # Between hosts, a ring and a copy cost far less than a message to every rank.
    gathered = input.new_empty(len(outputs), input.numel())
    all_gather_single(operation, gathered, input)
    for output, block in zip(outputs, gathered):
        require_blocks(output, input, 1)
        operation.then(partial(copy_into, output, block.view(output.shape)))


def gather_single(operation: Operation, output: Tensor, input: Tensor, root: int) -> None:
    target = None
    if operation.team.rank == operation.peer(root):
        require_blocks(output, input, operation.team.size)
        target = operation.write(output)
    operation.add(library.gather, operation.read(input), target, *count_and_type(input), root)


def gather(operation: Operation, outputs: Sequence[Tensor], input: Tensor, root: int) -> None:
    send(operation, input, root)
    if operation.team.rank == root:
        require_one_per_rank(operation, outputs)
        require_blocks(outputs[root], input, 1)
        for peer, output in enumerate(outputs):
            receive(operation, output, peer)


def scatter(operation: Operation, output: Tensor, inputs: Sequence[Tensor], root: int) -> None:
    receive(operation, output, root)
    if operation.team.rank == root:
        require_one_per_rank(operation, inputs)
        require_blocks(inputs[root], output, 1)
        for peer, input in enumerate(inputs):
            send(operation, input, peer)


def all_to_all(operation: Operation, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
    require_one_per_rank(operation, outputs)
    require_one_per_rank(operation, inputs)
    require_blocks(outputs[operation.team.rank], inputs[operation.team.rank], 1)
    for peer, (output, input) in enumerate(zip(outputs, inputs)):
        send(operation, input, peer)
        receive(operation, output, peer)


def _split_counts(tensor: Tensor, rows: Sequence[int], ranks: int) -> list[int]:
    """What each rank gets of `tensor`, in the units of `count_and_type`."""
    length = len(tensor)
    if not rows and length % ranks != 0:
        raise ValueError(f"a tensor's {length} rows do not divide equally among {ranks} ranks")
    rows = rows or [length // ranks] * ranks
    if len(rows) != ranks or sum(rows) != length or min(rows) < 0:
        raise ValueError(f"split sizes {rows} do not divide {length} rows among {ranks} ranks")
    row = count_and_type(tensor)[0] // max(length, 1)
    return [count * row for count in rows]


def _counts_and_offsets(counts: Sequence[int]) -> tuple[object, object]:
    array = ctypes.c_size_t * len(counts)
    return array(*counts), array(0, *accumulate(counts[:-1]))


def all_to_all_single(
    operation: Operation,
    output: Tensor,
    input: Tensor,
    output_rows: Sequence[int] = (),
    input_rows: Sequence[int] = (),
) -> None:
    ranks = operation.team.size
    sent = _split_counts(input, input_rows, ranks)
    received = _split_counts(output, output_rows, ranks)
    source, target = operation.read(input), operation.write(output)
    if source == target:
        source = operation.read(input.detach().clone())
    data_type = count_and_type(input)[1]
    if not output_rows and not input_rows:
        require_blocks(output, input, 1)
        return operation.add(library.all_to_all, source, target, sent[0], data_type)
    operation.add(
        library.all_to_all_v,
        source,
        *_counts_and_offsets(sent),
        target,
        *_counts_and_offsets(received),
        data_type,
    )
