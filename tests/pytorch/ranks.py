"""Runs a test's body on every rank of a job.

Importing PyTorch takes seconds, so the ranks are forked from the test's process, which has it
loaded. That process must therefore start no threads, and leave tensors alone.
"""

import functools
import multiprocessing
import os
import sys
import tempfile
import time
import unittest
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.tensor  # or assert_close would import it in every rank

TIMEOUT_S = 100
LONGEST_TEST_S = 200


class RanksTestCase(unittest.TestCase):
    """In a rank, it has `rank`, `size` and a `folder` that all ranks share."""

    def join(self, backend="lockstep", timeout_s=TIMEOUT_S, name="store"):
        dist.init_process_group(
            backend,
            init_method=f"file://{self.folder / name}",
            rank=self.rank,
            world_size=self.size,
            timeout=timedelta(seconds=timeout_s),
        )

    def publish(self, name):
        (self.folder / name).touch()

    def await_that(self, holds):
        """If it never does, the job fails after LONGEST_TEST_S."""
        while not holds():
            time.sleep(0.005)

    def await_file(self, name):
        self.await_that((self.folder / name).exists)

    def meet(self, name, ranks=None):
        """A barrier of the first `ranks` that works whatever has become of the process group."""
        self.publish(f"{name}{self.rank}")
        for rank in range(ranks or self.size):
            self.await_file(f"{name}{rank}")

    def assertSame(self, actual, expected):
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def _be_rank(test, body, rank, joined, ranks_per_host):
    test.rank = rank
    with open(test.folder / f"output{rank}", "w") as output:
        os.dup2(output.fileno(), sys.stderr.fileno())
    if ranks_per_host:
        os.environ["NCCL_HOSTID"] = f"host{rank // ranks_per_host}"
    if joined:
        test.join()
    body(test)
    if dist.is_initialized():
        dist.destroy_process_group()


def _run_job(test, body, size, joined, ranks_per_host, killed, fails):
    fork = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as folder:
        test.size, test.folder = size, Path(folder)
        ranks = [
            fork.Process(target=_be_rank, args=(test, body, rank, joined, ranks_per_host))
            for rank in range(size)
        ]
        expected = [-9 if rank == killed else 0 for rank in range(size)]
        for process in ranks:
            process.start()
        deadline = time.monotonic() + LONGEST_TEST_S
        while any(process.is_alive() for process in ranks) and time.monotonic() < deadline:
            if any(one.exitcode not in (None, code) for one, code in zip(ranks, expected)):
                deadline = min(deadline, time.monotonic() + 2)
            time.sleep(0.01)
        codes = [process.exitcode for process in ranks]
        for process in ranks:
            process.kill()
            process.join()
        output = "".join(path.read_text() for path in sorted(test.folder.glob("output*")))
    test.assertEqual(codes, expected, output)
    if not fails:
        test.assertNotIn("LOCKSTEP", output)


def on_ranks(*sizes, joined=True, ranks_per_host=0, killed=None, fails=False):
    """Runs the method in a job of each size. The library may print only if the job `fails`."""

    def decorate(body):
        @functools.wraps(body)
        def run(test):
            for size in sizes:
                _run_job(test, body, size, joined, ranks_per_host, killed, fails)

        return run

    return decorate
