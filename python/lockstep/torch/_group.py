"""Makes up for what PyTorch does not pass between a process group and a backend in Python.

PyTorch wraps such a backend's work in an object that forwards only `wait` and `get_future`: its
`is_completed` stays false for ever. So the backend comes with a group of its own, whose methods
still go through PyTorch's dispatcher, but return the work that the backend started.
"""

import inspect
import traceback
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed
from torch import Tensor
from torch._C._distributed_c10d import GatherOptions
from torch.distributed import ProcessGroup, Work, distributed_c10d
from torch.distributed.distributed_c10d import BackendConfig

from ._backend import LockstepBackend, this_thread
from ._communicator import Team

_CUSTOM = ProcessGroup.BackendType.CUSTOM

# PyTorch routes the deprecated names of these to them.
_METHODS_THAT_START_WORK = """
    broadcast allreduce allreduce_coalesced reduce allgather allgather_coalesced all_gather_single
    all_gather_single_coalesced gather scatter reduce_scatter reduce_scatter_single
    reduce_scatter_single_coalesced alltoall all_to_all_single send recv recv_anysource barrier
    _end_coalescing
""".split()


class LockstepGroup(ProcessGroup):
    def __init__(self, plain: ProcessGroup, rank: int, size: int) -> None:
        """Takes the place of `plain`, and the backends that it has so far."""
        super().__init__(plain.get_group_store(), rank, size)
        self._set_default_backend(_CUSTOM)
        if plain.bound_device_id is not None:
            self.bound_device_id = plain.bound_device_id
        for device in plain._device_types:
            backend = plain._get_backend(device)
            kind = torch.distributed.Backend.backend_type_map[backend.name()]
            self._register_backend(device, kind, backend)
        self._set_group_desc(plain.group_desc)

    def gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Any:
        """PyTorch has no route from this call to a backend in Python."""
        backend = self._get_backend(input.device)
        owner: Any = backend if isinstance(backend, LockstepBackend) else super()
        return owner.gather_single(output, input, opts or GatherOptions())

    gather_into_tensor = gather_single

    def split_group(self, new_ranks: list[int], *args: Any, **kwargs: Any) -> ProcessGroup | None:
        """A backend in Python has no way to say that this rank gets no group."""
        if self.rank() not in new_ranks:
            return None
        plain = super().split_group(new_ranks, *args, **kwargs)
        return None if plain is None else LockstepGroup(plain, plain.rank(), plain.size())


def _returning_own_work(name: str) -> Callable[..., Work | None]:
    inherited = getattr(ProcessGroup, name)

    def method(self: LockstepGroup, *args: Any, **kwargs: Any) -> Work | None:
        started: list[Work] = []
        outer, this_thread.started = this_thread.started, started
        try:
            wrapped: Work | None = inherited(self, *args, **kwargs)
        finally:
            this_thread.started = outer
        return started[-1] if started and wrapped is not None else wrapped

    # pybind11 tells a call of the base class from a new call by the name of the calling code.
    method.__code__ = method.__code__.replace(co_name=name)
    return method


for _name in _METHODS_THAT_START_WORK:
    setattr(LockstepGroup, _name, _returning_own_work(_name))


def _require_last_place() -> None:
    """PyTorch does not tell a backend the list that names it, so this looks in its callers."""
    frames = traceback.walk_stack(inspect.currentframe())
    variables = (one for frame, _ in frames for one in frame.f_locals.values())
    config = next((one for one in variables if type(one) is BackendConfig), "lockstep")
    named = str(config).split(",")
    mended = sorted(named, key=lambda entry: entry.endswith(":lockstep"))
    if named != mended:
        raise ValueError(
            f'in a list of backends, lockstep must come last: write "{",".join(mended)}"'
        )


def create_backend(arguments: Any) -> LockstepGroup:
    """`arguments` are PyTorch's `_DistributedBackendOptions`.

    Once it is given a group, PyTorch makes no more backends. So in a list such as
    "cpu:gloo,cuda:lockstep", Lockstep takes every device that no earlier entry has.
    """
    _require_last_place()
    global_ranks = arguments.global_ranks_in_group or range(arguments.group_size)
    team = Team(arguments.store, arguments.group_rank, global_ranks)
    return _group_of(LockstepBackend(team, arguments.timeout), arguments.process_group)


def _group_of(backend: LockstepBackend, plain: ProcessGroup) -> LockstepGroup:
    group = LockstepGroup(plain, backend.rank(), backend.size())
    for device in map(torch.device, torch.distributed.Backend.backend_capability["lockstep"]):
        if device not in group._device_types:
            group._register_backend(device, _CUSTOM, backend)
    return group


def _create_shrunk_group(backend: Any, ranks: list[int], *details: Any) -> ProcessGroup:
    """`shrink_group` asks no backend for its group, and makes a plain one for a single device."""
    plain = _create_plain_shrunk_group(backend, ranks, *details)
    if not isinstance(backend, LockstepBackend):
        return plain
    # PyTorch goes on to register this list, for which it took ranks in the group for global ones.
    ranks[:] = backend.options.global_ranks_in_group
    group = _group_of(backend, plain)
    group._set_group_name(plain.group_name)
    return group


_create_plain_shrunk_group = distributed_c10d._create_shrunk_process_group
vars(distributed_c10d)["_create_shrunk_process_group"] = _create_shrunk_group
