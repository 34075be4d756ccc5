"""The CPU answers for "cuda", so any build of PyTorch will do, and no real GPU is touched."""

import contextlib
from collections import defaultdict
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.distributed.pipelining import PipelineStage
from torch.overrides import TorchFunctionMode

from lockstep.torch.recording.stand_ins.patching import (
    change_constructor,
    giving,
    replace,
    with_arguments,
)
from lockstep.torch.recording.stand_ins.streams import streams_on
from lockstep.torch.recording.timeline import Timeline
from lockstep.torch.recording.values import values_of

_NAME = "pretend"
_MEMORY = 1 << 40  # that a script sees: nothing can run out
_READ_OUT = (torch.Tensor.numpy, torch.Tensor.__array__)
_DO_NOTHING = """
    init set_device set_device_index set_rng_state empty_cache ipc_collect reset_peak_memory_stats
    reset_accumulated_memory_stats reset_max_memory_allocated reset_max_memory_cached
    set_per_process_memory_fraction _record_memory_history _dump_snapshot
""".split()


def _on_cpu(device: Any) -> Any:
    return device if device is None or str(device) == "meta" else "cpu"


class OnCpu(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: tuple[type, ...],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = dict(kwargs or {})
        if func in (torch.Tensor.cuda, torch.Tensor.pin_memory):
            return args[0]
        if func in _READ_OUT and isinstance(args[0], FakeTensor):
            with torch.utils._python_dispatch._disable_current_modes():
                known, ones = values_of(args[0]), torch.ones(args[0].shape, dtype=args[0].dtype)
                return func(ones if known is None else ones.copy_(known), *args[1:], **kwargs)
        if (
            func is torch.Tensor.__format__
            and isinstance(args[0], FakeTensor)
            and not args[0].dim()
        ):
            return format(args[0].item(), args[1])
        if func is torch.Tensor.type:
            args = tuple(a.replace(".cuda", "") if isinstance(a, str) else a for a in args)
        if func is torch.Tensor.record_stream:
            return None
        if func is torch.device and args and isinstance(args[0], int):
            args = ("cpu",)
        if func in (torch.Tensor.to, torch._C._nn._parse_to):
            args = tuple(_on_cpu(a) if type(a) in (str, int, torch.device) else a for a in args)
        if "device" in kwargs:
            kwargs["device"] = _on_cpu(kwargs["device"])
        kwargs.pop("pin_memory", None)
        return func(*args, **kwargs)


def pretend_gpu(timeline: Timeline, local_rank: int, gpus: int) -> None:
    properties = SimpleNamespace(
        name=_NAME,
        uuid=_NAME,
        gcnArchName=_NAME,
        major=9,
        minor=0,
        total_memory=_MEMORY,
        multi_processor_count=132,
        max_threads_per_multi_processor=2048,
        warp_size=32,
        regs_per_multiprocessor=1 << 16,
        shared_memory_per_block=48 << 10,
        L2_cache_size=50 << 20,
        is_integrated=0,
        is_multi_gpu_board=0,
    )
    answers = {
        **dict.fromkeys(("is_available", "is_bf16_supported"), True),
        **dict.fromkeys(("current_device", "current_device_index"), local_rank),
        **dict.fromkeys(_DO_NOTHING),
        **dict.fromkeys(("utilization", "memory_usage", "temperature", "power_draw"), 0),
        **dict.fromkeys(("mem_get_info", "get_memory_info"), (_MEMORY, _MEMORY)),
        "current_accelerator": torch.device("cpu"),
        "device_count": gpus,
        "get_device_name": _NAME,
        "get_device_capability": (properties.major, properties.minor),
        "get_device_properties": properties,
        "get_rng_state": torch.get_rng_state(),
        "is_current_stream_capturing": False,
        "memory_summary": "A pretend GPU uses no memory.",
        "cudart": SimpleNamespace(cudaProfilerStart=giving(0), cudaProfilerStop=giving(0)),
    }
    streams = streams_on(timeline)
    stand_ins = {name: giving(answer) for name, answer in answers.items()} | streams
    stand_ins |= dict.fromkeys(("device", "device_index"), contextlib.nullcontext)
    stand_ins["memory_stats"] = lambda *args, **kwargs: defaultdict(int)
    stand_ins |= {name: kind for name, kind in vars(torch).items() if name.endswith("Tensor")}
    for module in (torch.cuda, torch.cuda.memory, torch.accelerator, torch.accelerator.memory):
        vars(module).update({name: stand_ins[name] for name in stand_ins.keys() & vars(module)})
    vars(torch.cpu).update(streams)
    vars(torch.cuda.nccl)["version"] = giving((2, 27, 0))
    _leave_gpu_unprofiled()
    _place_on_cpu()


def _leave_gpu_unprofiled() -> None:
    change_constructor(
        torch.autograd.profiler.profile, use_device=giving(None), use_cpu=giving(True)
    )
    change_constructor(torch.autograd.profiler.emit_nvtx, enabled=giving(False))
    vars(torch.cuda.profiler).update(start=giving(None), stop=giving(None))
    marks = ("rangePushA", "rangePop", "rangeStartA", "rangeEnd", "markA")
    vars(torch.cuda.nvtx)["_nvtx"] = SimpleNamespace(**dict.fromkeys(marks, giving(0)))


def _place_on_cpu() -> None:
    """For what takes a device and is no torch function, so that OnCpu does not see it."""

    class Generator(torch.Generator):
        def __new__(cls, device: object = None) -> "Generator":
            return super().__new__(cls)

    for kind in (DeviceMesh, torch.autocast):
        change_constructor(kind, device_type=_on_cpu)
    for placed in (torch.utils._device.DeviceContext, PipelineStage):
        change_constructor(placed, device=_on_cpu)
    change_constructor(torch.amp.GradScaler, enabled=giving(False))
    change_constructor(
        torch.nn.parallel.DistributedDataParallel,
        **dict.fromkeys(("device_ids", "output_device"), giving(None)),
    )
    change_constructor(FullyShardedDataParallel, device_id=giving(torch.device("cpu")))
    vars(torch)["Generator"] = Generator
    replace(torch.load, with_arguments(torch.load, map_location=lambda to: _on_cpu(to or "cpu")))

    # A mode is off inside a torch function, and `backward` is one, but recomputation needs it.
    def run_backward(*args: Any, **kwargs: Any) -> Any:
        with OnCpu():
            return run_engine(*args, **kwargs)

    run_engine = torch.autograd.graph._engine_run_backward
    replace(run_engine, run_backward)
