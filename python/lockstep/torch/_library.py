"""The part of liblockstep.so's C interface that the backend uses.

It goes through ctypes, so nothing is compiled against PyTorch, and no call holds the GIL.
"""

import ctypes
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from typing import Any

import torch
from torch.distributed import DistBackendError

from ..paths import LIBRARY

SUCCESS = 0
IN_PROGRESS = 7
LONGEST_TIMEOUT_MS = 2**31 - 1
UNIQUE_ID_BYTES = 128

SUM, PRODUCT, MAX, MIN, AVERAGE = range(5)

BYTE = 1
DATA_TYPES = {
    torch.int8: 0,
    torch.uint8: BYTE,
    torch.int32: 2,
    torch.uint32: 3,
    torch.int64: 4,
    torch.uint64: 5,
    torch.float16: 6,
    torch.float32: 7,
    torch.float64: 8,
    torch.bfloat16: 9,
}
"""8-bit floats are left out, because the library takes their format from the GPU."""

_library = ctypes.CDLL(str(LIBRARY))


def _function(name: str, *parameters: Any) -> Any:
    function = _library[name]
    function.argtypes = parameters
    return function


def _data_call(name: str, *parameters: Any) -> Any:
    """For a function whose last two parameters are a communicator and a stream."""
    return _function(name, *parameters, c_void_p, c_void_p)


_BUFFERS = (c_void_p, c_void_p, c_size_t, c_int)  # input, output, count and data type
all_reduce = _data_call("ncclAllReduce", *_BUFFERS, c_int)
all_gather = _data_call("ncclAllGather", *_BUFFERS)
reduce_scatter = _data_call("ncclReduceScatter", *_BUFFERS, c_int)
broadcast = _data_call("ncclBroadcast", *_BUFFERS, c_int)
reduce = _data_call("ncclReduce", *_BUFFERS, c_int, c_int)
gather = _data_call("ncclGather", *_BUFFERS, c_int)
all_to_all = _data_call("ncclAlltoAll", *_BUFFERS)
all_to_all_v = _data_call("ncclAlltoAllv", *[c_void_p] * 6, c_int)
send = _data_call("ncclSend", c_void_p, c_size_t, c_int, c_int)
recv = _data_call("ncclRecv", c_void_p, c_size_t, c_int, c_int)
group_start = _function("ncclGroupStart")
group_end = _function("ncclGroupEnd")

get_unique_id = _function("ncclGetUniqueId", c_char_p)
comm_init_rank = _function("lockstepCommInitRank", c_void_p, c_int, c_char_p, c_int, c_char_p)
comm_set_timeout = _function("lockstepCommSetTimeout", c_void_p, c_int)
comm_rank_has_gone = _function("lockstepCommRankHasGone", c_void_p, c_int, c_void_p)
comm_get_async_error = _function("ncclCommGetAsyncError", c_void_p, c_void_p)
comm_destroy = _function("ncclCommDestroy", c_void_p)
comm_abort = _function("ncclCommAbort", c_void_p)
get_last_error = _function("ncclGetLastError", c_void_p)
get_last_error.restype = c_char_p

stream_create = _function("lockstepStreamCreate", c_void_p)
stream_destroy = _function("lockstepStreamDestroy", c_void_p)
event_create = _function("lockstepEventCreate", c_void_p)
event_destroy = _function("lockstepEventDestroy", c_void_p)
event_record = _function("lockstepEventRecord", c_void_p, c_void_p)
event_synchronize = _function("lockstepEventSynchronize", c_void_p, c_int)


def last_error(comm: int | None = None) -> str:
    text: bytes = get_last_error(comm)
    return text.decode(errors="replace")


def check(result: int) -> None:
    if result != SUCCESS:
        raise DistBackendError(f"Lockstep: {last_error()}")


def new_handle(create: Any, *arguments: object) -> int:
    """Calls a function that returns a handle through its first parameter."""
    handle = c_void_p()
    check(create(ctypes.byref(handle), *arguments))
    return handle.value or 0
