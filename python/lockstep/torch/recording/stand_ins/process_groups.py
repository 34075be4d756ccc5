"""Whichever backend a script names, it gets one whose other ranks do not exist."""

import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch.distributed as dist
from torch._C._distributed_c10d import FakeProcessGroup, HashStore
from torch.multiprocessing.spawn import start_processes

from lockstep.torch.recording.stand_ins.patching import giving, replace, with_arguments

BACKEND = "pretend"


class _ProcessGroupNCCL:
    """For a build of PyTorch without NCCL."""

    class Options:
        def __init__(self, is_high_priority_stream: bool = False) -> None:
            self.config = SimpleNamespace()


def _is_gloo(backend: object) -> bool:
    return str(backend).lower() in ("gloo", "cpu:gloo")


def pretend_job(rank: int, ranks: int, host_groups: set[str]) -> None:
    """Joins it at once, so that whatever the script asks for, it has this.

    `host_groups` gets the name of each gloo group that the script makes beside the GPUs' backend.
    A script that is all gloo was written for a laptop, and its calls are those of the GPUs.
    """
    all_gloo = False

    def create(common: Any, options: Any) -> Any:
        return FakeProcessGroup._create_internal(common.group_rank, common.group_size)

    def init_process_group(backend: object = None, world_size: int = -1, **_: object) -> None:
        nonlocal all_gloo
        all_gloo = _is_gloo(backend)
        if world_size not in (-1, ranks):
            raise RuntimeError(f"the script asks for {world_size} ranks, and the job has {ranks}")

    def new_group(*args: Any, **kwargs: Any) -> Any:
        asked = inspect.signature(new_pretend_group).bind(*args, **kwargs).arguments
        if _is_gloo(asked["backend"]) and not all_gloo:
            host_groups.add(asked["group_name"])
        return new_pretend_group(*args, **kwargs)

    def run_own_process(
        fn: Callable[..., object], args: Any = (), nprocs: int = 1, *_: Any, **__: Any
    ) -> Any:
        """Of the processes that `spawn` would start, this one is that of its rank."""
        fn(rank % nprocs, *args)
        return SimpleNamespace(join=giving(True))

    c10d = dist.distributed_c10d
    dist.Backend.register_backend(BACKEND, create, extended_api=True, devices=["cpu"])
    dist.init_process_group(BACKEND, store=HashStore(), rank=rank, world_size=ranks)
    signature = inspect.signature(dist.init_process_group)
    replace(
        dist.init_process_group,
        lambda *a, **k: init_process_group(**signature.bind(*a, **k).arguments),
    )
    replace(start_processes, run_own_process)
    replace(dist.destroy_process_group, giving(None))
    replace(dist.monitored_barrier, giving(None))
    replace(dist.is_nccl_available, giving(True))
    vars(dist).setdefault("ProcessGroupNCCL", _ProcessGroupNCCL)
    new_pretend_group = with_arguments(
        c10d._new_process_group_helper,
        backend=giving(BACKEND),
        backend_options=giving(None),
        device_id=giving(None),
    )
    c10d._new_process_group_helper = new_group
