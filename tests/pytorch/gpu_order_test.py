"""The stream order of calls on GPU tensors, with no GPU.

The library's GPU backend runs on the HIP double, whose streams really run side by side. CPU tensors
pose as the GPU's, and `Runtime` stands for `torch.cuda`. What PyTorch itself does on a GPU, which
is its allocator, its kernels and the streams of its futures, is not tested.
"""

import contextlib
import ctypes
import os
import time
import weakref
from ctypes import byref, c_size_t, c_void_p
from datetime import timedelta
from unittest import mock

import torch
import torch.distributed as dist
from lockstep.torch import _backend, _gpu_queue
from ranks import RanksTestCase, on_ranks

hip = None
NON_BLOCKING = 1


def new_handle(create, flags):
    handle = c_void_p()
    assert create(byref(handle), flags) == 0
    return handle


class Event:
    def __init__(self, stream):
        self.handle = new_handle(hip.hipEventCreateWithFlags, 0)
        assert hip.hipEventRecord(self.handle, stream.handle) == 0

    def query(self):
        return hip.hipEventQuery(self.handle) == 0


class Stream:
    def __init__(self, device=None):
        self.handle = new_handle(hip.hipStreamCreateWithFlags, NON_BLOCKING)
        self.cuda_stream = self.handle.value

    def record_event(self):
        return Event(self)

    def wait_event(self, event):
        assert hip.hipStreamWaitEvent(self.handle, event.handle, 0) == 0

    def wait_stream(self, other):
        self.wait_event(other.record_event())

    def synchronize(self):
        assert hip.hipStreamSynchronize(self.handle) == 0

    def stays_busy(self):
        event = self.record_event()
        time.sleep(0.1)
        return not event.query()


class Runtime:
    Stream = Stream

    def __init__(self):
        self.current = Stream()

    def device(self, device):
        return contextlib.nullcontext()

    def current_stream(self, device):
        return self.current

    def is_current_stream_capturing(self):
        return False

    @contextlib.contextmanager
    def stream(self, stream):
        outer, self.current = self.current, stream
        yield
        self.current = outer


def on_gpu(value, count=4):
    """A tensor in the double's device memory, which the host can also reach."""
    address = c_void_p()
    assert hip.hipMalloc(byref(address), c_size_t(4 * count)) == 0
    memory = (ctypes.c_float * count).from_address(address.value)
    return torch.frombuffer(memory, dtype=torch.float32).fill_(value)


class GpuOrder(RanksTestCase):
    def pose_as_gpu(self):
        global hip
        os.environ.update(HIP_VISIBLE_DEVICES=str(self.rank), GPU_MAX_HW_QUEUES="8")
        hip = ctypes.CDLL(os.environ["HIP_DOUBLE_FOLDER"] + "/libamdhip64.so.7")
        runtime = Runtime()
        for patch in [
            mock.patch("torch.get_device_module", lambda device: runtime),
            mock.patch.object(_gpu_queue, "Future", lambda devices: torch.futures.Future()),
            mock.patch.object(_backend.LockstepBackend, "_is_on_host", lambda *_: False),
            mock.patch.object(_backend.LockstepBackend, "supports_coalescing", True),
        ]:
            patch.start()
        self.join()
        dist.all_reduce(on_gpu(0))
        runtime.current.synchronize()
        return runtime

    @contextlib.contextmanager
    def rank_1_late(self):
        if self.rank == 1:
            self.await_file("late")
        yield
        self.publish("late")

    @on_ranks(2, joined=False)
    def test_a_blocking_call_holds_up_the_current_stream_and_not_the_host(self):
        runtime, tensor = self.pose_as_gpu(), on_gpu(1)
        with self.rank_1_late():
            dist.all_reduce(tensor)
            self.assertTrue(self.rank == 1 or runtime.current.stays_busy())
        dist.barrier()
        self.assertSame(tensor, torch.full((4,), 2.0))

    @on_ranks(2, joined=False)
    def test_an_asynchronous_call_holds_up_only_the_stream_that_waits(self):
        runtime, tensor, user = self.pose_as_gpu(), on_gpu(1), Stream()
        with self.rank_1_late():
            work = dist.all_reduce(tensor, async_op=True)
            with runtime.stream(user):
                work.wait()
            if self.rank == 0:
                runtime.current.synchronize()
                self.assertFalse(work.is_completed())
                self.assertTrue(user.stays_busy())
        user.synchronize()
        self.assertTrue(work.is_completed())
        self.assertSame(work.get_future().value(), [torch.full((4,), 2.0)])

    @on_ranks(2, joined=False)
    def test_an_asynchronous_call_follows_the_current_stream(self):
        runtime, tensor = self.pose_as_gpu(), on_gpu(1)
        other = dist.new_group()
        dist.all_reduce(on_gpu(0), group=other)
        # Rank 0's stream is stuck in the other group, so its broadcast must not yet read `tensor`.
        if self.rank == 0:
            dist.all_reduce(tensor, group=other)
        work = dist.broadcast(tensor, 0, async_op=True)
        if self.rank == 1:
            time.sleep(0.2)
            dist.all_reduce(on_gpu(10), group=other)
        work.wait()
        runtime.current.synchronize()
        self.assertSame(tensor, torch.full((4,), 11.0))

    @on_ranks(2, joined=False)
    def test_large_messages_both_ways_alone_and_in_a_batch(self):
        runtime, peer, count = self.pose_as_gpu(), 1 - self.rank, 3 << 20
        sent, alone, batched = on_gpu(self.rank, count), on_gpu(-1, count), on_gpu(-1, count)
        works = [dist.isend(sent, peer), dist.irecv(alone, peer)]
        works += dist.batch_isend_irecv(
            [dist.P2POp(dist.isend, sent, peer), dist.P2POp(dist.irecv, batched, peer)]
        )
        self.assertEqual(len(works), 3)
        for work in works:
            work.wait()
        runtime.current.synchronize()
        self.assertSame([alone, batched], [torch.full((count,), float(peer))] * 2)
        self.assertRaisesRegex(ValueError, "must name its source", dist.irecv, alone)

    @on_ranks(2, joined=False)
    def test_only_a_wait_on_the_callers_stream_frees_a_running_calls_tensors(self):
        runtime, input = self.pose_as_gpu(), on_gpu(1)
        storage = weakref.ref(input.untyped_storage())
        with self.rank_1_late():
            work = dist.all_gather_single(on_gpu(0, 8), input, async_op=True)
            del input
            with runtime.stream(Stream()):
                work.wait()
            self.assertTrue(self.rank == 1 or storage() is not None)
            work.wait()
            self.assertIsNone(storage())

    @on_ranks(2, joined=False)
    def test_a_barrier_does_not_wait_for_a_lone_message(self):
        runtime, tensor = self.pose_as_gpu(), on_gpu(self.rank)
        (dist.send if self.rank else dist.recv)(on_gpu(0), 1 - self.rank)
        if self.rank == 0:
            work = dist.irecv(tensor, 1)
        dist.barrier()
        if self.rank == 1:
            work = dist.isend(tensor, 0)
        work.wait()
        runtime.current.synchronize()
        self.assertSame(tensor, torch.ones(4))

    @on_ranks(2, joined=False, fails=True)
    def test_a_wait_with_a_time_out_names_the_absent_rank(self):
        self.pose_as_gpu()
        if self.rank == 0:
            work = dist.all_reduce(on_gpu(1), async_op=True)
            with self.assertRaisesRegex(dist.DistBackendError, "rank 1 .* has not entered"):
                work.wait(timedelta(milliseconds=300))
        self.meet("done")
