"""Scripts recorded in pretend jobs, and the replay of what they give."""

import csv
import subprocess
import sys
import tempfile
import unittest
from collections import Counter
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol
import torch.nn.functional as F
from torch import nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor import DTensor, Shard
from torch.utils.checkpoint import checkpoint

from lockstep import paths, replay
from lockstep.torch.recording import record
from recordings import layers, sizes, statements, train

LLAMA = Path(__file__).parents[2] / "examples/recording/llama.py"
MIB = 1 << 20


def lockstep(*arguments):
    command = [paths.PROGRAM, *map(str, arguments), "--format", "csv"]
    done = subprocess.run(command, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    return list(csv.DictReader(done.stdout.splitlines()))


def replayed(recording, machine="mi300x"):
    rows = replay(recording.workload, machine=machine)
    (step,) = (row for row in rows if row["operation"] == "step")
    return step


class Calls(unittest.TestCase):
    def test_each_collective_has_the_size_that_nccl_tests_would_give_it(self):
        def script():
            def new(count):
                return torch.empty(count, dtype=torch.bfloat16, device="cuda")

            world = dist.group.WORLD
            dist.all_reduce(new(10))
            dist.all_gather_single(new(44), new(11))
            dist.all_gather([new(12) for _ in range(4)], new(12))
            dist.reduce_scatter_single(new(13), new(52))
            dist.all_to_all_single(new(56), new(56))
            dist.all_to_all_single(new(4), new(10), [1, 1, 1, 1], [1, 2, 3, 4])
            dist.broadcast(new(15), 3)
            dist.reduce(new(16), 2)
            dist.gather(new(17), dst=1)
            dist.scatter(new(18), src=1)
            dist.barrier()
            funcol.all_reduce(new(19), "sum", world)
            funcol.all_gather_single(new(20), 0, world)
            funcol.reduce_scatter_single(new(84), "sum", 0, world)
            mesh = dist.init_device_mesh("cuda", (4,))
            DTensor.from_local(new((3, 8)), mesh, [Shard(0)]).redistribute(mesh, [Shard(1)])
            dist.all_reduce(new(99), group=dist.new_group([0]))

        recording = record(script, 4)
        self.assertEqual(
            sizes(recording),
            [
                *[("allreduce", 20), ("allgather", 88), ("allgather", 96), ("reducescatter", 104)],
                *[("alltoall", 112), ("alltoallv", 20), ("broadcast", 30), ("reduce", 32)],
                *[("gather", 136), ("scatter", 144), ("allreduce", 4), ("allreduce", 38)],
                *[("allgather", 160), ("reducescatter", 168), ("alltoall", 48)],
            ],
        )
        self.assertIn("counts=2,4,6,8", statements(recording, "alltoallv")[0])
        self.assertIn("root=3", statements(recording, "broadcast")[0])
        self.assertGreater(replayed(recording)["communication_us"], 0)

    def test_small_values_are_as_a_script_expects_them(self):
        def script():
            count = torch.ones(1, device="cuda")
            dist.all_reduce(count)
            assert count.item() == 8
            names = [None] * 8
            dist.all_gather_object(names, "host")
            assert names == ["host"] * 8
            config = [{"from": dist.get_rank()}]
            dist.broadcast_object_list(config, src=5)
            assert config == [{"from": 5}]
            assert torch.accelerator.device_count() == torch.cuda.device_count() == 8
            logits = torch.randn(64, 64, generator=torch.Generator("cuda")).cuda()
            assert logits.isfinite().all() and not logits.isnan().any()
            assert logits.mean().isfinite()

        self.assertIn(("allreduce", 4), sizes(record(script, 8)))

    def test_a_gloo_group_is_the_hosts_unless_the_whole_script_is_on_gloo(self):
        def script(backend):
            dist.init_process_group(backend)
            count = torch.ones(1, dtype=torch.int64)
            dist.all_reduce(count, group=dist.new_group(backend="gloo"))
            dist.all_reduce(torch.empty(count.item()), group=dist.new_group())

        beside, alone = (record(script, 8, arguments=[backend]) for backend in ("nccl", "gloo"))
        self.assertEqual(sizes(beside), [("allreduce", 32)])
        self.assertEqual(sizes(alone), [("allreduce", 8), ("allreduce", 32)])
        self.assertEqual(["gloo groups" in one.text for one in (beside, alone)], [True, False])

    def test_a_group_that_no_stride_describes_is_listed(self):
        def script():
            groups = [dist.new_group([first, first + 1, first + 4, first + 5]) for first in (0, 2)]
            dist.all_reduce(torch.empty(MIB), group=groups[dist.get_rank() % 4 // 2])

        recording = record(script, 8)
        self.assertEqual(
            [words[2] for words in statements(recording, "group")],
            ["ranks=0-1,4-5", "ranks=2-3,6-7"],
        )
        self.assertGreater(replayed(recording)["communication_us"], 0)

    def test_experts_get_even_shares_of_the_tokens(self):
        def script():
            tokens = torch.randn(512, 256)
            experts = nn.Linear(256, 8)(tokens).topk(2).indices.flatten()
            sending = experts.bincount()
            getting = torch.empty_like(sending)
            dist.all_to_all_single(getting, sending)
            routed = tokens[experts.argsort() // 2]
            arrived = routed.new_empty(getting.sum().item(), 256)
            dist.all_to_all_single(arrived, routed, getting.tolist(), sending.tolist())
            assert arrived.shape == (1024, 256) and tokens[experts[::2] == 0].shape == (128, 256)

        self.assertEqual(sizes(record(script, 8)), [("alltoall", 64), ("alltoall", MIB)])


class Computation(unittest.TestCase):
    def test_products_convolutions_and_attention_have_the_textbooks_flops(self):
        def flops(script):
            return record(script, 1).flops[0]

        def attend():
            query = torch.empty(2, 4, 256, 64, requires_grad=True)
            F.scaled_dot_product_attention(query, query, query, dropout_p=0.1).sum().backward()

        # The input needs no gradient, so the first of three layers has one product fewer.
        self.assertEqual(
            flops(lambda: train(layers(3, 128), torch.empty(32, 128))), 8 * 2 * 32 * 128 * 128
        )
        self.assertEqual(
            flops(lambda: train(nn.Conv2d(6, 16, 3, groups=2), torch.empty(4, 6, 12, 12))),
            2 * 2 * (4 * 10 * 10) * 16 * (3 * 3 * 3),
        )
        self.assertEqual(flops(attend), 3 * 4 * 8 * 256 * 256 * 64)

    def test_inference_recomputation_and_sharded_heads_count_what_they_run(self):
        def attend(query):
            query = query + torch.ones(64, device="cuda") if type(query) is not DTensor else query
            return F.scaled_dot_product_attention(query, query, query, is_causal=True).sin()

        def script(how):
            query = torch.empty(1, 4, 256, 64, requires_grad=True)
            if how == "inference":
                with torch.inference_mode():
                    attend(query)
            if how == "recomputed":
                checkpoint(attend, query, use_reentrant=False).sum().backward()
            if how == "sharded":
                attend(DTensor.from_local(query, dist.init_device_mesh("cuda", (2,)), [Shard(1)]))

        forward = 2 * 4 * 256 * 256 * 64
        for how, passes in {"inference": 1, "recomputed": 4, "sharded": 1}.items():
            self.assertEqual(record(script, 2, arguments=[how]).flops[0], passes * forward, how)

    def test_other_kernels_have_the_bytes_that_they_touch(self):
        def script():
            table, row = torch.empty(1000, 256), torch.empty(256)
            table.t().reshape(256, 1000).add_(1)
            table + row.expand(1000, 256)
            F.embedding(torch.arange(10), table)

        self.assertEqual(
            [words[2] for words in statements(record(script, 1), "kernel")],
            [f"memory={4 * count}" for count in (512_000, 512_256, 5120)],
        )

    def test_a_faster_gpu_computes_the_same_recording_sooner(self):
        def script():
            with torch.autocast("cuda", dtype=torch.bfloat16):
                train(layers(4, 8192).cuda(), torch.empty(16384, 8192, device="cuda:0"))

        recording = record(script, 8)
        slow, fast = (replayed(recording, name)["computation_us"] for name in ("a100", "h100"))
        self.assertAlmostEqual(slow / fast, 989 / 312, delta=0.5)
        self.assertTrue(0.5 < recording.flops[0] / 312e6 / slow < 1)


class Overlap(unittest.TestCase):
    def test_a_call_is_hidden_only_until_the_script_waits_for_it(self):
        def script(how):
            matrix, gradient = torch.empty(8192, 8192).bfloat16(), torch.empty(16 * MIB)
            side = torch.cuda.Stream()
            if how == "stream":
                with torch.cuda.stream(side):
                    dist.all_reduce(gradient)
            else:
                work = dist.all_reduce(gradient, async_op=how != "blocking")
            if how == "waited":
                work.wait()
            if how == "touched":
                gradient[:2].neg_()
            if how == "host":
                torch.cuda.synchronize()
            matrix @ matrix

        exposed = {
            how: replayed(record(script, 8, arguments=[how]))["communication_us"] > 0
            for how in ("async", "stream", "blocking", "waited", "touched", "host")
        }
        self.assertEqual([how for how in exposed if not exposed[how]], ["async", "stream"])

    def test_ddp_reduces_its_buckets_beside_the_backward_pass(self):
        def script():
            dist.init_process_group("nccl", device_id=torch.device("cuda", 0))
            model = nn.parallel.DistributedDataParallel(layers(8, 4096).to(0), device_ids=[0])
            train(model, torch.empty(4096, 4096).to("cuda"), steps=9)

        recording = record(script, 8)
        self.assertEqual(sizes(recording), [("allreduce", 64 * MIB)] * 8)
        alone = float(
            lockstep("sim", "allreduce", "--machine", "mi300x", "--bytes", "64M")[0]["time_us"]
        )
        self.assertTrue(0 < replayed(recording)["communication_us"] < 1.5 * alone)


class Stages(unittest.TestCase):
    def test_a_pipeline_has_a_program_for_each_stage_and_the_textbooks_bubble(self):
        def script():
            mesh = dist.init_device_mesh("cuda", (4, 4), mesh_dim_names=("pp", "dp"))["pp"]
            number, model = mesh.get_local_rank(), layers(16, 4096).cuda()
            stage = PipelineStage(model, number, 4, torch.device("cuda"), group=mesh.get_group())
            schedule = Schedule1F1B(stage, 8, loss_fn=F.mse_loss)
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            batch = torch.empty(8 * 2048, 4096, device="cuda")
            for _ in range(5):
                schedule.step(*[batch][: number == 0], target=batch if number == 3 else None)
                optimizer.step()

        recording = record(script, 16)
        self.assertEqual(
            [words[1] for words in statements(recording, "on")], ["0-3", "4-7", "8-11", "12-15"]
        )
        self.assertEqual(
            Counter(sizes(recording)), {("send", 32 * MIB): 48, ("recv", 32 * MIB): 48}
        )
        step = replayed(recording)
        self.assertAlmostEqual(step["bubble_us"] / step["computation_us"], 3 / 8, delta=0.03)

    def test_a_ring_is_one_program(self):
        def script():
            rank, ranks = dist.get_rank(), dist.get_world_size()
            passing = [
                dist.P2POp(dist.isend, torch.empty(MIB), (rank + 1) % ranks),
                dist.P2POp(dist.irecv, torch.empty(MIB), (rank - 1) % ranks),
            ]
            for work in dist.batch_isend_irecv(passing):
                work.wait()

        recording = record(script, 256)
        self.assertEqual(statements(recording, "on"), [["on", "0-255"]])
        self.assertGreater(replayed(recording)["communication_us"], 0)

    def test_ranks_that_differ_can_be_named(self):
        def script():
            train(layers(1 + dist.get_rank() // 2, 64), torch.empty(8, 64))

        recording = record(script, 4, run_as=[0, 2])
        self.assertEqual(recording.flops, {0: 2 * 65536, 2: 5 * 65536})
        with self.assertRaisesRegex(RuntimeError, "ranks 0,3 differ, and 4 ranks are not copies"):
            record(script, 4, run_as=[0, 3])


class Mistakes(unittest.TestCase):
    def test_bad_arguments_are_named(self):
        for message, arguments in {
            "ranks must be a whole number from 1": dict(script=print, ranks=0),
            "ranks must be .* not 8.0": dict(script=print, ranks=8.0),
            "skip must be .* not nan": dict(script=print, ranks=2, skip=float("nan")),
            "arguments must be a list": dict(script=print, ranks=2, arguments="--tp 8"),
            "run_as must be a list": dict(script=print, ranks=2, run_as=1),
            "there is no script nowhere.py": dict(script="nowhere.py", ranks=2),
            "run_as must be a whole number from 0 to 1": dict(script=print, ranks=2, run_as=[2]),
        }.items():
            with self.assertRaisesRegex(ValueError, message):
                record(**arguments)

    def test_a_script_that_fails_says_where_and_why(self):
        def both_receive():
            dist.recv(torch.zeros(2, dtype=torch.int64), 1 - dist.get_rank())

        for message, script in {
            r"(?s)recording_test.py.*nonzero.* needs the values": lambda: torch.rand(9).nonzero(),
            "asks for 4 ranks, and the job has 2": lambda: dist.init_process_group(world_size=4),
            r"ranks \[0, 1\] each wait": both_receive,
            "nothing to do": lambda: None,
        }.items():
            with self.assertRaisesRegex(RuntimeError, message):
                record(script, 2)


def bytes_by_group(workload):
    """Of each collective, by the size and the stride of its communicators."""
    groups, total = {}, Counter()
    for verb, argument, *rest in (line.split() + [""] for line in workload.splitlines()):
        options = dict(word.split("=") for word in rest if "=" in word)
        if verb == "group":
            groups[argument] = (options.get("size"), options.get("stride", "1"))
        elif "group" in options:
            total[*groups[options["group"]], verb] += int(argument) * int(options.get("calls", 1))
    return total


class Llama(unittest.TestCase):
    def test_70b_on_1024_ranks_moves_the_bytes_that_step_says(self):
        with tempfile.TemporaryDirectory() as folder:
            recorded, modelled = Path(folder, "recorded"), Path(folder, "modelled")
            command = [sys.executable, "-m", "lockstep.torch.recording", "--ranks", "1024"]
            subprocess.run([*command, "-o", recorded, LLAMA, "--model=70b", "--tp=8"], check=True)
            (predicted,) = lockstep(
                *"step --model llama3-70b --machine mi300x --gpus 1024 --tp 8".split(),
                *["--sharding", "full", "--workload", modelled],
            )
            step = lockstep("replay", recorded, "--machine", "mi300x")[-1]
            ours, theirs = (bytes_by_group(path.read_text()) for path in (recorded, modelled))
        # `step` leaves out the norms' weights, and the sums of their gradients and of the loss.
        self.assertLess(ours.pop(("8", "1", "allreduce")), 4 * MIB)
        self.assertEqual(ours.keys(), theirs.keys())
        for kind, size in theirs.items():
            self.assertAlmostEqual(ours[kind] / size, 1, delta=0.001, msg=kind)
        self.assertAlmostEqual(
            float(step["time_us"]) / 1e6 / float(predicted["predicted_s"]), 1, delta=0.25
        )


if __name__ == "__main__":
    unittest.main()
