"""Asynchronous work, subgroups, failures, and the ends of a group and of a process."""

import gc
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import unittest
import weakref
from datetime import timedelta
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
from lockstep.torch import _library, _profiling
from ranks import TIMEOUT_S, RanksTestCase, on_ranks
from torch.distributed import DistBackendError
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.distributed_c10d import SHRINK_ABORT

EXAMPLE = Path(__file__).parents[2] / "examples" / "train_ddp.py"
SOON = timedelta(milliseconds=300)


def total(value, group=None):
    tensor = torch.tensor(float(value))
    dist.all_reduce(tensor, group=group)
    return tensor.item()


def open_files():
    return len(os.listdir("/proc/self/fd"))


class AsynchronousWork(RanksTestCase):
    @on_ranks(2)
    def test_calls_return_before_the_peer_makes_them(self):
        if self.rank == 1:
            self.await_file("started")
        tensors = [torch.full((100_000, 2), float(n))[:, 0] for n in range(5)]
        works = [dist.all_reduce(tensor, async_op=True) for tensor in tensors]
        future = works[1].get_future().then(lambda done: done.value()[0] + 1)
        if self.rank == 0:
            self.assertFalse(future.done() or any(work.is_completed() for work in works))
            self.publish("started")
        self.assertSame(future.wait(), torch.full((100_000,), 3.0))
        self.await_that(works[2].is_completed)
        self.assertSame(works[2].result(), [torch.full((100_000,), 4.0)])
        dist.barrier()
        self.assertSame(tensors[4], torch.full((100_000,), 8.0))

    @on_ranks(2)
    def test_a_callback_may_wait_for_a_call_of_its_own(self):
        def again(done):
            return dist.all_reduce(done.value()[0], async_op=True).get_future().wait()

        if self.rank == 1:
            self.await_file("started")
        future = dist.all_reduce(torch.ones(1), async_op=True).get_future().then(again)
        self.publish("started")
        self.assertEqual(future.wait()[0].item(), 4)

    @on_ranks(2)
    def test_a_callback_may_do_so_on_the_thread_that_waits(self):
        def again(done):
            return dist.all_reduce(done.value()[0], async_op=True).get_future().wait()

        for _ in range(200):  # this thread and the completer race to finish the work
            work = dist.all_reduce(torch.ones(1), async_op=True)
            first = work.get_future()
            second = first.then(again)
            work.wait()
            self.assertTrue(first.done())
            self.assertEqual(second.wait()[0].item(), 4)

    @on_ranks(2)
    def test_ctrl_c_ends_a_wait_and_the_work_goes_on(self):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if self.rank == 1:
            self.await_file("interrupted")
        work = dist.all_reduce(torch.ones(1), async_op=True)
        if self.rank == 0:
            for timeout in [timedelta(0), timedelta(seconds=90)]:
                with self.assertRaises(KeyboardInterrupt):
                    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
                    work.wait(timeout)
            self.publish("interrupted")
        work.wait()
        self.assertEqual(work.result()[0].item(), 2)

    @on_ranks(2)
    def test_ctrl_c_while_a_call_is_enqueued_keeps_its_tensor(self):
        def interrupted(*arguments, real=_library.all_reduce):
            real(*arguments)
            raise KeyboardInterrupt

        if self.rank == 1:
            self.await_file("started")
        tensor = torch.ones(1000)
        storage = weakref.ref(tensor.untyped_storage())
        with mock.patch.object(_library, "all_reduce", interrupted):
            self.assertRaises(KeyboardInterrupt, dist.all_reduce, tensor, async_op=True)
        del tensor
        gc.collect()
        self.assertTrue(self.rank == 1 or storage() is not None)
        self.publish("started")
        self.assertEqual(total(1), 2)

    @on_ranks(2)
    def test_tensors_live_as_long_as_their_calls_and_no_longer(self):
        if self.rank == 1:
            self.await_file("started")
        gc.disable()
        tensor = torch.ones(1000)
        storage = weakref.ref(tensor.untyped_storage())
        dist.all_reduce(tensor, async_op=True)
        del tensor
        self.assertIsNotNone(storage())
        self.publish("started")
        dist.barrier()
        self.assertIsNone(storage())

    @on_ranks(2)
    def test_groups_run_side_by_side(self):
        groups = [dist.new_group(), dist.new_group()]
        tensors = {group: torch.ones(1 << 20) for group in groups[:: 1 if self.rank else -1]}
        works = [dist.all_reduce(one, group=group, async_op=True) for group, one in tensors.items()]
        for work in works:
            work.wait()
            self.assertSame(work.result(), [torch.full((1 << 20,), 2.0)])


class Profiles(RanksTestCase):
    @on_ranks(2)
    def test_each_call_has_a_span_that_lasts_until_it_ends(self):
        if self.rank == 1:
            self.await_file("started")
        with torch.profiler.profile() as profile:
            work = dist.all_reduce(torch.ones(1), async_op=True)
            with torch.profiler.record_function("meanwhile"):
                pass
            self.publish("started")
            work.wait()
            (dist.send if self.rank else dist.recv)(torch.ones(1), 1 - self.rank)
            dist.barrier()
            with dist.record_comm("weights"):
                dist.broadcast(torch.ones(1), 0)
        spans = {one.name: one.time_range for one in profile.events() if one.is_user_annotation}
        message = "lockstep:send" if self.rank else "lockstep:recv"
        self.assertEqual(
            list(spans),
            ["lockstep:all_reduce", "meanwhile", message, "lockstep:barrier", "weights"],
        )
        end = spans["lockstep:all_reduce"].end
        self.assertTrue(self.rank == 1 or spans["meanwhile"].end <= end <= spans[message].start)

    @on_ranks(2)
    def test_a_span_ends_with_its_profile_if_the_call_goes_on(self):
        if self.rank == 1:
            self.await_file("stopped")
        with torch.profiler.profile():
            work = dist.all_reduce(torch.ones(1), async_op=True)
            ends = list(_profiling._open)
        self.assertTrue(self.rank == 1 or [end.done() for end in ends] == [True])
        self.publish("stopped")
        self.assertTrue(work.wait() and work.result()[0].item() == 2)


class Groups(RanksTestCase):
    @on_ranks(4)
    def test_subgroups(self):
        odd = dist.new_group([1, 3])
        if self.rank % 2:
            self.assertEqual(total(self.rank, odd), 4)
            dist.destroy_process_group(odd)
        pair, _ = dist.new_subgroups(2)
        self.assertEqual(total(self.rank, pair), [1, 5][self.rank // 2])
        mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("outer", "inner"))
        self.assertEqual(dist.get_backend(mesh.get_group("outer")), "lockstep")
        self.assertEqual(total(self.rank, mesh.get_group("outer")), [2, 4][self.rank % 2])

    @on_ranks(3)
    def test_split(self):
        group = dist.group.WORLD.split_group([2, 0], group_name="ends")
        if self.rank == 1:
            return self.assertIsNone(group)
        tensor = torch.tensor(self.rank)
        work = group.broadcast(tensor, 0)
        self.assertTrue(work.wait() and work.is_completed())
        self.assertEqual((tensor.item(), group.rank()), (2, 1 - self.rank // 2))
        group.shutdown()

    @on_ranks(4)
    def test_a_shrunk_subgroup_keeps_its_global_ranks(self):
        group = dist.new_group([1, 2, 3], timeout=timedelta(seconds=99))
        if self.rank in (1, 3):
            group = dist.shrink_group([1], group)
            self.assertEqual(dist.get_process_group_ranks(group), [1, 3])
            self.assertEqual(group._get_backend(torch.device("cuda")).options._timeout.seconds, 99)
            tensor = torch.tensor(self.rank)
            work = dist.broadcast(tensor, 3, group, async_op=True)
            self.assertTrue(work.wait() and work.is_completed())
            self.assertEqual(tensor.item(), 3)
        self.assertEqual(total(1), 4)

    @on_ranks(2, joined=False)
    def test_beside_gloo(self):
        for backends, mended in [
            ("cpu:lockstep,cuda:gloo", "cuda:gloo,cpu:lockstep"),
            ("cuda:lockstep,cpu:gloo", "cpu:gloo,cuda:lockstep"),
        ]:
            self.assertRaisesRegex(ValueError, f'write "{mended}"', self.join, backends)
        self.join("cpu:gloo,cuda:lockstep", name="mixed")
        work = dist.all_reduce(torch.ones(1), async_op=True)
        self.assertTrue(work.wait() and work.is_completed())
        self.assertEqual(dist.group.WORLD._get_backend(torch.device("cpu")).name(), "gloo")
        for backends in ["lockstep", "cuda:lockstep,cpu:lockstep"]:
            self.assertEqual(total(1, dist.new_group(backend=backends)), 2)

    @on_ranks(2, joined=False)
    def test_one_store_serves_again_and_nothing_is_left_running(self):
        store = dist.FileStore(str(self.folder / "store"), 2)
        counts = []
        for _ in range(3):
            dist.init_process_group("lockstep", store=store, rank=self.rank, world_size=2)
            (dist.send if self.rank else dist.recv)(torch.ones(1), 1 - self.rank)
            self.assertEqual(total(1), 2)
            group = dist.group.WORLD
            dist.destroy_process_group()
            self.assertRaisesRegex(DistBackendError, "destroyed", group.allreduce, torch.ones(1))
            self.assertEqual(threading.active_count(), 1)
            counts.append(open_files())
        self.await_that(lambda: open_files() <= counts[0])  # the library closes some a little later

    @on_ranks(3)
    def test_data_outlives_a_sender_that_leaves_while_its_receiver_connects(self):
        """Rank 2 pauses the others, so that rank 1 reads rank 0's answer only after it has left."""
        pair, pids = dist.new_group([0, 1]), [None] * 3
        dist.all_gather_object(pids, os.getpid())
        self.meet("ready")
        tensor = torch.tensor(7 if self.rank == 0 else 0)
        if self.rank == 2:
            os.kill(pids[0], signal.SIGSTOP)
            self.publish("ask")
            time.sleep(0.5)
            os.kill(pids[1], signal.SIGSTOP)
            os.kill(pids[0], signal.SIGCONT)
            time.sleep(0.2)
            self.publish("send")
            # If rank 1 was paused before it could ask, rank 0 needs it, and the run proves less.
            give_up = time.monotonic() + 3
            self.await_that(lambda: (self.folder / "left").exists() or time.monotonic() > give_up)
            return os.kill(pids[1], signal.SIGCONT)
        self.await_file("ask" if self.rank else "send")
        dist.broadcast(tensor, 0, pair)
        dist.destroy_process_group(pair)
        self.publish("left")
        self.assertEqual(tensor.item(), 7)

    @on_ranks(2)
    def test_a_forked_data_loader(self):
        loader = torch.utils.data.DataLoader(range(3), num_workers=1)
        self.assertEqual([total(batch.item()) for batch in loader], [0, 2, 4])


class Failures(RanksTestCase):
    def expect_rank_3_to_be_blamed(self, call):
        """In a subgroup, where it is rank 2."""
        group = dist.new_group([1, 2, 3])
        self.meet("ready")
        if self.rank in (1, 2):
            with self.assertRaisesRegex(RuntimeError, r"rank 3 \(host .*\) has not entered"):
                call(group)
            self.assertRaisesRegex(DistBackendError, "rank 3", total, 1, group)
        self.assertEqual(total(1), 4)

    @on_ranks(4, fails=True)
    def test_the_groups_time_out(self):
        def call(group):
            dist.set_timeout(SOON, group)
            dist.all_reduce(torch.ones(1), group=group, async_op=True).get_future().wait()

        self.expect_rank_3_to_be_blamed(call)

    @on_ranks(4, fails=True)
    def test_a_waits_time_out(self):
        self.expect_rank_3_to_be_blamed(lambda group: dist.barrier(group, True).wait(SOON))

    @on_ranks(4, fails=True)
    def test_a_barriers_time_out(self):
        self.expect_rank_3_to_be_blamed(lambda group: dist.barrier(group, timeout=SOON))

    @on_ranks(4, fails=True)
    def test_a_monitored_barrier(self):
        self.expect_rank_3_to_be_blamed(lambda group: dist.monitored_barrier(group, SOON))

    @on_ranks(2)
    def test_a_calls_own_time_out_ends_with_it(self):
        with mock.patch.object(_library, "comm_set_timeout") as limit:
            dist.barrier(timeout=timedelta(seconds=7))
            dist.barrier(async_op=True, timeout=timedelta(seconds=8)).wait()
        limits_s = [call.args[1] / 1000 for call in limit.call_args_list]
        self.assertEqual(limits_s, [7, TIMEOUT_S, 8, TIMEOUT_S])

    @on_ranks(2, fails=True)
    def test_ddp_reports_the_rank_that_skips_backward(self):
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
        loss = model(torch.ones(2))
        if self.rank == 0:
            dist.set_timeout(SOON)
            self.assertRaisesRegex(RuntimeError, "rank 1 .* has not entered", loss.backward)
        self.meet("done")

    @on_ranks(2, joined=False, fails=True)
    def test_a_rank_that_never_joins(self):
        for absent in range(2):
            if self.rank != absent:
                with self.assertRaisesRegex(DistBackendError, f"rank {absent}"):
                    self.join(timeout_s=0.5, name=f"store{absent}")

    @on_ranks(3, killed=2, fails=True)
    def test_a_killed_rank(self):
        if self.rank > 0:
            (dist.send if self.rank == 2 else dist.recv)(torch.ones(1), 3 - self.rank)
        self.meet("linked")
        if self.rank == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        # Rank 1 has a link to it, and rank 0 has none yet.
        self.assertRaisesRegex(DistBackendError, "rank 2 .*has gone", dist.recv, torch.ones(1), 2)
        self.meet("survived", ranks=2)
        self.assertRaisesRegex(DistBackendError, "rank 2 .*has gone", total, 1)
        self.meet("done", ranks=2)

    @on_ranks(4, killed=0, fails=True)
    def test_a_job_shrinks_past_a_killed_rank_and_a_stuck_call(self):
        self.meet("joined")
        if self.rank == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        self.assertRaisesRegex(DistBackendError, "rank 0 .*has gone", total, 1)
        dist.shrink_group([0])
        self.assertEqual((dist.get_rank(), total(self.rank)), (self.rank - 1, 6))
        if self.rank == 2:
            return self.await_file("done")
        stuck = dist.barrier(async_op=True)
        self.publish(f"stuck{self.rank}")
        self.await_file(f"stuck{4 - self.rank}")
        dist.shrink_group([1], shrink_flags=SHRINK_ABORT)
        self.assertRaisesRegex(DistBackendError, "aborted", stuck.wait)
        self.assertEqual(dist.get_process_group_ranks(dist.group.WORLD), [0, 1])
        self.assertEqual(total(self.rank, dist.new_group()), 4)
        self.publish("done")

    @on_ranks(2, fails=True)
    def test_calls_that_differ(self):
        with self.assertRaisesRegex(DistBackendError, "disagree on the count"):
            dist.all_reduce(torch.ones(10 + self.rank))
        self.meet("done")

    @on_ranks(2, fails=True)
    def test_an_abort_ends_a_blocked_call(self):
        if self.rank == 0:
            work = dist.barrier(async_op=True)
            aborter = threading.Timer(0.2, dist.group.WORLD.abort)
            aborter.start()
            self.assertRaisesRegex(DistBackendError, "aborted", total, 1)
            self.assertRaisesRegex(DistBackendError, "aborted", work.wait)
            aborter.join()
        self.meet("done")


LEAVES_WORK_UNFINISHED = """
import os, sys, lockstep
assert "torch" not in sys.modules
import torch, torch.distributed as dist
rank = int(os.fork() == 0)
dist.init_process_group("lockstep", f"file://{sys.argv[1]}/store", rank=rank, world_size=2)
groups = [dist.new_group(), dist.new_group()]
dist.all_reduce(torch.ones(1 << 20), group=groups[rank], async_op=True).get_future()
dist.irecv(torch.ones(1))
dist.barrier()
if rank == 0:
    assert os.wait()[1] == 0
"""


class Programs(unittest.TestCase):
    def run_python(self, *arguments):
        done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout

    def test_exit_does_not_wait_for_unfinished_work(self):
        with tempfile.TemporaryDirectory() as folder:
            self.run_python("-c", LEAVES_WORK_UNFINISHED, folder)

    def test_the_example_under_torchrun(self):
        torchrun = "-m torch.distributed.run --standalone --local-addr=127.0.0.1 --nproc-per-node=2"
        self.assertIn("2 ranks agree", self.run_python(*torchrun.split(), EXAMPLE))
