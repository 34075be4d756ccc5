"""Sees each operator that the script runs, below autograd, and puts it on the timeline."""

import threading
from typing import Any

import torch
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode

from lockstep.torch.recording.calls import Calls, Post, is_call
from lockstep.torch.recording.kernels import does_work, kernels_of
from lockstep.torch.recording.tensors import Tensors
from lockstep.torch.recording.timeline import Timeline


class Dispatch(TorchDispatchMode):  # type: ignore[no-untyped-call]
    def __init__(self, timeline: Timeline, post: Post) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.in_optimizer = False
        self._timeline = timeline
        self._tensors = Tensors()
        self._turn = threading.RLock()  # the script's threads share the timeline and the fake mode
        self.calls = Calls(timeline, self._tensors, post)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # nothing is compiled here, and the guard would slow every operator

    def __torch_dispatch__(
        self,
        func: OpOverload,
        types: tuple[type, ...],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func is torch.ops.prim.device.default and isinstance(args[0], FakeTensor):
            return args[0].fake_device
        # A DTensor turns the operator into local ones and collectives, which then come here.
        if any(kind not in (torch.Tensor, FakeTensor) for kind in types):
            return NotImplemented
        # It first tries the operator on whole tensors, in a fake mode of its own, for the shapes.
        if torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None:
            return func(*args, **kwargs)
        # Autograd takes such as `linear` apart, but inference mode leaves that out.
        if torch.is_inference_mode_enabled() and func._can_decompose():
            with self:
                return func.decompose(*args, **kwargs)
        with self._turn:
            return self._run(func, args, kwargs)

    def _run(self, func: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if is_call(func):
            return self.calls.run(func, args, kwargs, self._phase())
        if not does_work(func):
            return self._tensors.run(func, args, kwargs)[0]
        self.calls.touch((args, *kwargs.values()))
        result, on_gpu = self._tensors.run(func, args, kwargs)
        for kernel in kernels_of(func, args, kwargs, result, self.in_optimizer) if on_gpu else ():
            self._timeline.launch(kernel, self._phase())
        return result

    def _phase(self) -> str:
        if self.in_optimizer:
            return "optimizer"
        return "forward" if torch._C._current_graph_task_id() == -1 else "backward"
