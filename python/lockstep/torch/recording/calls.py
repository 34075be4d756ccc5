"""Collectives and messages in a pretend job.

As with NCCL, each process group has a stream, and each direction to a peer has another. A call
starts after the work that the current stream has been given. The stream that waits for its handle
waits for it, and so does the first that touches its result: DDP waits in C++, out of sight.

Real tensors need values. A message or a broadcast brings those of the rank that sent it. In any
other collective, all ranks are taken to have given what this one gives.
"""

from collections import Counter
from collections.abc import Callable
from datetime import timedelta
from typing import Any, NamedTuple, Protocol

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import _resolve_process_group
from torch._ops import OpOverload

from lockstep.torch.recording.arguments import named_arguments, tensors_in
from lockstep.torch.recording.kernels import dtype_name
from lockstep.torch.recording.tensors import Tensors
from lockstep.torch.recording.timeline import Call, Group, Operation, Timeline
from lockstep.torch.recording.values import forget, is_real, writable


class Letter(NamedTuple):
    """Names a message or a broadcast, in the same way on both of its sides."""

    group: str
    sender: int
    receiver: int | None  # none in a broadcast
    number: int


class Post(Protocol):
    def send(self, letter: Letter, contents: list[bytes | None]) -> None:
        """The bytes of each tensor, or none for a fake one."""

    def receive(self, letter: Letter) -> list[bytes | None]:
        """Waits for the sender. Empty if that has stopped without sending it."""


# Each is a part of its operators' names; the first that matches counts.
_VERBS = """
    reducescatter allreduce allgather alltoall broadcast barrier gather scatter reduce send recv
""".split()
_IN_PLACE = ("allreduce", "broadcast", "reduce", "send", "recv", "barrier")
_SUM = 0  # in c10d::ReduceOp


def is_call(op: OpOverload) -> bool:
    return op.namespace in ("c10d", "_c10d_functional") or op._opname == "shard_dim_alltoall"


def _size(tensors: list[torch.Tensor]) -> int:
    if any(tensor.is_sparse for tensor in tensors):
        raise RuntimeError("the recorder cannot size a call on a sparse tensor: make it dense")
    return sum(tensor.nbytes for tensor in tensors)


def _process_group(given: dict[str, Any]) -> dist.ProcessGroup:
    group: Any = given.get("process_group", given.get("group_name"))
    if isinstance(group, str):
        return _resolve_process_group(dist.distributed_c10d.GroupName(group))
    return group if isinstance(group, dist.ProcessGroup) else dist.ProcessGroup.unbox(group)


def _is_sum(operator: Any) -> bool:
    """A functional collective names its operator, and the others box a ReduceOp."""
    return bool(operator.op() == _SUM if hasattr(operator, "op") else operator == "sum")


def _fill(output: torch.Tensor, values: torch.Tensor) -> None:
    """Repeats the values for as long as there is room."""
    if is_real(output) and is_real(values) and values.numel():
        places = torch.arange(output.numel()) % values.numel()
        output.copy_(values.reshape(-1)[places].view(output.shape))


def _with_known_values(
    inputs: list[torch.Tensor], outputs: list[torch.Tensor]
) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
    """Real tensors in place of the fake ones, if all have values. If not, the outputs have none."""
    known = [values for tensor in inputs + outputs if (values := writable(tensor)) is not None]
    if inputs and len(known) == len(inputs + outputs):
        return known[: len(inputs)], known[len(inputs) :]
    forget(outputs)
    return inputs, outputs


def _fill_as_if_all_alike(
    verb: str, inputs: list[torch.Tensor], outputs: list[torch.Tensor], position: int, members: int
) -> None:
    if not inputs or not all(is_real(tensor) for tensor in inputs):
        return
    if verb in ("reducescatter", "alltoall", "scatter"):
        inputs = [torch.cat([t.reshape(-1) for t in inputs]).tensor_split(members)[position]]
    for number, output in enumerate(outputs):
        _fill(output, inputs[number * len(inputs) // len(outputs)])


def _uneven_counts(inputs: list[torch.Tensor], splits: list[int], members: int) -> tuple[int, ...]:
    counts = [_size([tensor]) for tensor in inputs] if len(inputs) == members else []
    if splits and sum(splits):
        counts = [_size(inputs) * split // sum(splits) for split in splits]
    return tuple(counts) if len(set(counts)) > 1 else ()


class _Work(dist.Work):
    def __init__(self, outputs: list[torch.Tensor], finish: Callable[[], None]) -> None:
        super().__init__()
        self._outputs = outputs
        self._finish = finish

    def wait(self, timeout: timedelta = timedelta(0)) -> bool:
        self._finish()
        return True

    def result(self) -> list[torch.Tensor]:
        return self._outputs

    def get_future(self) -> torch.futures.Future[list[torch.Tensor]]:
        future: torch.futures.Future[list[torch.Tensor]] = torch.futures.Future()
        future.set_result(self._outputs)
        return future


class Calls:
    def __init__(self, timeline: Timeline, tensors: Tensors, post: Post) -> None:
        self.host_groups: set[str] = set()  # whose calls pass values, and give the GPU no work
        self.has_host_calls = False
        self._timeline = timeline
        self._tensors = tensors
        self._post = post
        self._groups: dict[str, Group] = {}
        self._letters: Counter[tuple[str, int, int | None]] = Counter()
        self._works: list[_Work] = []  # C++ holds a handle, and not the Python half of it
        self._unawaited: dict[int, _Work] = {}  # by the storage that the call writes

    def touch(self, arguments: object) -> None:
        """Waits for the calls that write these tensors."""
        for tensor in tensors_in(arguments) if self._unawaited else ():
            if work := self._unawaited.get(tensor.untyped_storage()._cdata):
                work.wait()

    def run(self, op: OpOverload, args: tuple[Any, ...], kwargs: Any, label: str) -> Any:
        given = named_arguments(op, args, kwargs)
        name = op._opname.replace("_", "")
        if name in ("waittensor", "checkfornan"):
            self.touch(args)
            return args[0] if name == "waittensor" else None
        if name == "batchp2pops":
            for verb, peer, tensor in zip(args[0], args[1], args[3]):
                self._call(verb[1:], [tensor], [tensor], given | {"dst": peer}, label)
            return args[3]
        verb = next((verb for verb in _VERBS if verb in name), None)
        if name == "recvanysource":
            raise RuntimeError("a recording cannot tell who answers a receive from any rank")
        if verb is None:
            return self._tensors.run(op, args, kwargs)[0]
        first = list(tensors_in(args[0]))
        if op.namespace != "c10d":
            result = args[0] if verb in ("send", "recv") else self._tensors.run(op, args, kwargs)[0]
            work = self._call(verb, first, list(tensors_in(result)), given, label)
            if op.namespace == "_dtensor":
                work.wait()
            return result
        inputs = first if verb in _IN_PLACE else list(tensors_in(args[1]))
        handle = self._call(verb, inputs, first, given, label).boxed()
        return (None, handle, (args[0], handle))[len(op._schema.returns)]

    def _call(
        self,
        verb: str,
        inputs: list[torch.Tensor],
        outputs: list[torch.Tensor],
        given: dict[str, Any],
        label: str,
    ) -> _Work:
        process_group = _process_group(given)
        call = self._describe(verb, inputs, outputs, process_group, given)
        self.touch(inputs)
        issued: list[Operation] = []
        if call.group.identity in self.host_groups:
            self.has_host_calls = True
        elif len(call.group.ranks) > 1 and call.bytes > 0:
            stream = call.group.identity + (f".{verb}{call.other}" if call.is_message else "")
            issued.append(self._timeline.issue(call, f"calls.{stream}", label))
        expected = self._give_values(call, inputs, outputs, process_group.rank(), given)
        storages = [] if verb == "send" else [t.untyped_storage()._cdata for t in outputs]

        def finish() -> None:
            self._timeline.wait(self._timeline.current, issued)
            for storage in storages:
                if self._unawaited.get(storage) is work:
                    del self._unawaited[storage]
            if expected:
                self._take_values(expected.pop(), outputs)

        work = _Work(outputs, finish)
        self._works.append(work)
        self._unawaited.update(dict.fromkeys(storages, work))
        return work

    def _describe(
        self,
        verb: str,
        inputs: list[torch.Tensor],
        outputs: list[torch.Tensor],
        process_group: dist.ProcessGroup,
        given: dict[str, Any],
    ) -> Call:
        identity = process_group.group_name
        if identity not in self._groups:
            ranks = tuple(dist.get_process_group_ranks(process_group))
            self._groups[identity] = Group(identity, process_group.group_desc, ranks)
        group, members = self._groups[identity], process_group.size()
        if verb == "barrier":
            return Call("allreduce", group, 4, "float")
        size = {
            "allgather": _size(outputs),
            "gather": _size(inputs) * members,
            "scatter": _size(outputs) * members,
        }.get(verb, _size(inputs))
        other = next((given[key] for key in ("root_rank", "dst", "src") if key in given), None)
        call = Call(verb, group, size, dtype_name((inputs or outputs)[0].dtype), other)
        if verb != "alltoall":
            return call
        counts = _uneven_counts(inputs, given.get("input_split_sizes", []), members)
        return call._replace(verb="alltoallv", counts=counts) if counts else call

    def _give_values(
        self,
        call: Call,
        inputs: list[torch.Tensor],
        outputs: list[torch.Tensor],
        position: int,
        given: dict[str, Any],
    ) -> list[Letter]:
        """Returns the letter that must bring the values, if they are not there yet."""
        ranks = call.group.ranks
        if call.other is None or call.verb not in ("send", "recv", "broadcast"):
            inputs, outputs = _with_known_values(inputs, outputs)
            _fill_as_if_all_alike(call.verb, inputs, outputs, position, len(ranks))
            for output in outputs if _is_sum(given.get("reduce_op")) else ():
                if is_real(output) and output.dtype != torch.bool:
                    output.mul_(len(ranks))
            return []
        own, other = ranks[position], ranks[call.other]
        ends = {"send": (own, other), "recv": (other, own), "broadcast": (other, None)}[call.verb]
        route = (call.group.identity, *ends)
        self._letters[route] += 1
        letter = Letter(*route, self._letters[route])
        if letter.sender != own:
            forget(outputs)  # they are not worth running the sender for
            return [letter] if any(is_real(output) for output in outputs) else []
        self._post.send(letter, [_contents(tensor) for tensor in inputs])
        return []

    def _take_values(self, letter: Letter, outputs: list[torch.Tensor]) -> None:
        with torch.utils._python_dispatch._disable_current_modes():
            for output, contents in zip(outputs, self._post.receive(letter)):
                if contents:
                    _fill(
                        output.detach(), torch.frombuffer(bytearray(contents), dtype=output.dtype)
                    )


def _contents(tensor: torch.Tensor) -> bytes | None:
    if not is_real(tensor):
        return None
    return bytes(tensor.detach().reshape(-1).contiguous().view(torch.uint8).tolist())
