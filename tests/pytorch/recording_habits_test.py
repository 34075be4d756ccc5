"""Ordinary training scripts run unchanged in a pretend job, and harm no checkpoint."""

import contextlib
import copy
import io
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.attention.flex_attention import flex_attention
from torch.nn.parallel import DistributedDataParallel

from lockstep.torch.recording import record
from recordings import layers, sizes, statements, train


class Habits(unittest.TestCase):
    """What scripts for GPUs commonly do."""

    def test_spawn_runs_the_recorded_rank(self):
        def worker(index, width):
            assert index == dist.get_rank()
            dist.all_reduce(torch.empty(width))

        recording = record(lambda: torch.multiprocessing.spawn(worker, (64,), 4), 4, run_as=[0, 2])
        self.assertEqual(sizes(recording), [("allreduce", 256)] * 2)

    def test_synchronized_batch_norm_makes_its_calls(self):
        def script():
            model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.SyncBatchNorm(8)).cuda()
            train(nn.parallel.DistributedDataParallel(model), torch.empty(4, 3, 9, 9))

        made = sizes(record(script, 4))
        self.assertIn(("allgather", 4 * 17 * 4), made)
        self.assertIn(("allreduce", 16 * 4), made)

    def test_an_update_inside_another_is_not_a_step(self):
        class Logged(torch.optim.SGD):
            def step(self):
                super().step()

        def script():
            model = layers(1, 64)
            torch.optim.SGD(model.parameters())  # from now on, the base class calls the hooks too
            optimizer = Logged(model.parameters())
            for _ in range(3):
                model(torch.empty(8, 64)).sum().backward()
                optimizer.step()

        self.assertEqual(record(script, 1).flops, {0: 2 * 65536})

    def test_resuming_scaling_marking_and_logging(self):
        def script(path):
            model, scaler = layers(1, 64), torch.amp.GradScaler("cuda")
            model.load_state_dict(torch.load(path, map_location="cuda:0"))
            torch.cuda.set_stream(torch.cuda.Stream())
            with torch.cuda.device(0), torch.cuda.nvtx.range("forward"):
                logits = model(torch.empty(8, 64))
            assert not scaler.is_enabled()
            assert logits.argmax(1).cpu().numpy().tolist() == [1] * 8
            assert numpy.asarray(logits.detach()).shape == (8, 64)

        with tempfile.NamedTemporaryFile() as weights:
            torch.save(layers(1, 64).state_dict(), weights.name)
            recording = record(script, numpy.int64(2), arguments=[weights.name])
        self.assertEqual(recording.flops, {0: 65536})
        self.assertEqual(statements(recording, "compute")[0][2], "stream=stream1")

    def test_the_command_takes_a_module_and_writes_through_a_link(self):
        with tempfile.TemporaryDirectory() as folder:
            code = "import sys, torch; torch.distributed.all_reduce(torch.empty(int(sys.argv[1])))"
            Path(folder, "trainer.py").write_text(code)
            Path(folder, "link").symlink_to("step")
            command = "-m lockstep.torch.recording --ranks 2 -o link -m trainer 25".split()
            subprocess.run([sys.executable, *command], cwd=folder, check=True)
            self.assertIn("allreduce 100 ", Path(folder, "step").read_text())

    def test_modules_are_copied_and_converted(self):
        def script():
            model = copy.deepcopy(layers(1, 64)).to("cuda")
            average, weight = copy.deepcopy(model), model[0].weight
            assert isinstance(average[0].weight, nn.Parameter) and average[0].weight is not weight
            assert model.half()[0].weight is weight and weight.dtype == torch.half
            with torch.device("meta"):
                late = copy.deepcopy(nn.Linear(3, 5))
            assert not late.to_empty(device="cuda").weight.is_meta
            train(
                DistributedDataParallel(model).cuda(), average(torch.empty(8, 64)).detach().half()
            )

        recording = record(script, 2)
        self.assertEqual(recording.flops, {0: 2 * 65536})
        self.assertEqual(sizes(recording), [("allreduce", 2 * 64 * 64)])

    def test_a_thread_has_the_gpu_and_a_current_stream_of_its_own(self):
        def fetch(_):
            torch.cuda.set_stream(torch.cuda.Stream())
            return torch.randn(8, 64).to("cuda", non_blocking=True).t().t()

        def script():
            model = layers(1, 64)
            sys.setswitchinterval(1e-5)
            for batch in ThreadPoolExecutor(2).map(fetch, range(40)):
                assert not model(batch).is_meta and batch.device.type == "cpu"
                assert torch.cuda.current_stream() == torch.cuda.default_stream()

        self.assertEqual(record(script, 2).flops, {0: 40 * 65536})

    def test_the_profiler_is_quiet(self):
        def script(log):
            os.dup2(log.fileno(), 2)
            with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]):
                with torch.profiler.record_function("step"):
                    dist.barrier()

        with tempfile.TemporaryFile() as log:
            record(script, 2, arguments=[log])
            log.seek(0)
            self.assertNotIn(b"CUDA", log.read())

    def test_the_gpu_answers_questions(self):
        def script():
            torch.cuda.init()
            torch.cuda.profiler.start()
            torch.cuda.reset_accumulated_memory_stats()
            assert torch.cuda.memory_stats()["active_bytes.all.peak"] == 0
            assert torch.cuda.memory_summary() and torch.cuda.nccl.version() > (2, 20)
            assert torch.cuda.get_device_properties(0).multi_processor_count > 0
            dist.new_group(pg_options=dist.ProcessGroupNCCL.Options(is_high_priority_stream=True))
            batch = torch.cuda.FloatTensor(8, 64).type("torch.cuda.HalfTensor")
            model = layers(1, 64)
            model(batch.type(torch.cuda.FloatTensor)).sum().backward()
            torch.optim.AdamW(model.parameters(), capturable=True).step()

        self.assertEqual(record(script, 2).flops, {0: 2 * 65536})

    def test_what_cannot_be_recorded_says_so(self):
        def flex():
            flex_attention(*[torch.empty(1, 2, 128, 16, requires_grad=True)] * 3)

        def sparse():
            train(DistributedDataParallel(nn.Embedding(99, 8, sparse=True)), torch.arange(4))

        for script in (flex, sparse):
            with self.assertRaisesRegex(RuntimeError, f"the recorder cannot .*{script.__name__}"):
                record(script, 2)


class Values(unittest.TestCase):
    def test_small_constants_keep_theirs_until_data_reaches_them(self):
        def script():
            assert [x.item() for x in torch.linspace(0, 0.75, 4)] == [0, 0.25, 0.5, 0.75]
            assert torch.zeros(3).sum().item() == 0
            assert (torch.tensor([2.0, 3.0]) * 2).tolist() == [4, 6]
            assert torch.arange(3.0).flip(0).numpy().tolist() == [2, 1, 0]
            assert (torch.arange(4.0) > 1).nonzero().tolist() == [[2], [3]]
            assert torch.equal(torch.ones(3), torch.ones(3))
            data = torch.randn(4096, 4096)
            sums = data.new_zeros(2)
            sums[1] += 64
            dist.all_reduce(sums)
            assert sums.tolist() == [0, 128] and f"{sums[1]:.1f}" == "128.0"
            sums[:1].add_(data[0, :1])
            assert sums.tolist() == [1, 1] and torch.rand(2).tolist() == [1, 1]
            arrived = torch.zeros(2)
            dist.recv(arrived, 1) if dist.get_rank() == 0 else dist.send(arrived, 0)
            assert arrived.tolist() == [1 - dist.get_rank()] * 2

        record(script, 2)

    def test_every_number_is_finite(self):
        def script():
            for data in (torch.randn(5), torch.randn(1 << 16, 1 << 16)):
                assert torch.isnan(data).sum() == 0 and (~torch.isfinite(data)).sum() == 0
                assert (data.isnan() | data.isinf()).float().mean() == 0
                assert (data != data).count_nonzero() == 0 and not data.isnan().max()
                assert data.isfinite().sum() == data.numel()

        record(script, 1)


class Checkpoints(unittest.TestCase):
    def test_tensors_pass_through_buffers_and_object_collectives(self):
        def script():
            buffer, gathered = io.BytesIO(), [None] * 2
            torch.save({"weight": nn.Parameter(torch.randn(1 << 15, 1 << 15))}, buffer)
            weight = torch.load(io.BytesIO(buffer.getvalue()))["weight"]
            assert isinstance(weight, nn.Parameter) and weight.shape == (1 << 15, 1 << 15)
            dist.all_gather_object(gathered, [torch.randn(8, 4), torch.arange(2.0)])
            assert gathered[1][0].shape == (8, 4) and gathered[1][1].tolist() == [0, 1]

        record(script, 2)

    def test_a_script_finds_what_it_saved_and_the_folder_stays_as_it_was(self):
        def script(folder):
            os.chdir(folder)
            state = layers(1, 64).state_dict()
            os.replace("last.pt", "before.pt")
            assert torch.load("before.pt") == "real"
            torch.save(state, "draft")
            os.replace("draft", "last.pt")
            shutil.copy2("last.pt", "best")
            shutil.copyfile("last.pt", "copy")
            os.remove("latest")
            os.symlink("last.pt", "latest")
            for name in ("unnamed", "new"):
                with open(name, "wb") as file:
                    torch.save(state, file)
            Path("new").rename("newer")
            Path("bytes.ckpt").write_bytes(Path("last.pt").read_bytes())
            Path("bytes").write_bytes(Path("last.pt").read_bytes())
            shutil.move("bytes", "moved")
            for name in "last.pt best copy latest unnamed newer bytes.ckpt moved".split():
                assert os.path.getsize(name) and torch.load(name).keys() == state.keys(), name
            for _ in range(2):
                os.remove("last.pt")
            os.remove("newest")
            os.symlink("old", "newest")
            torch.save(state, "newest/weights")
            shutil.rmtree("old")
            Path("log").write_text("as usual")
            dist.barrier()

        def contents(folder):
            return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (folder / "old").mkdir()
        for name in ("last.pt", "best", "unnamed", "old/weights"):
            torch.save("real", folder / name)
        (folder / "latest").symlink_to("best")
        (folder / "newest").symlink_to("old")
        before = contents(folder)
        record(script, 2, arguments=[folder])
        self.assertEqual(contents(folder), before | {folder / "log": b"as usual"})

    def test_no_other_way_to_a_checkpoint_changes_it(self):
        remove, rename, rmtree = os.remove, os.rename, shutil.rmtree  # as if imported by name

        def script(folder):
            os.chdir(folder)
            for change in (
                lambda: remove("model.pt"),
                lambda: remove("model.pt", dir_fd=os.open(folder, os.O_RDONLY)),
                lambda: rename("log", "model.pt"),
                lambda: rmtree(folder),
                lambda: os.truncate("model.pt", 0),
                lambda: os.open("model.pt", os.O_WRONLY | os.O_TRUNC),
            ):
                self.assertRaisesRegex(PermissionError, "recorder changes no checkpoint", change)
            model = nn.Linear(8, 8)
            with contextlib.suppress(RuntimeError):  # it cannot write fake weights
                torch.jit.script(model).save("model.pt")
            torch.export.save(torch.export.export(model, (torch.randn(2, 8),)), "model.pt")
            os.remove("step1.pt.gz")
            remove(tempfile.mkstemp(".pt", dir=".")[1])
            dist.barrier()

        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        names = {"log", "model.pt", "step1.pt.gz"}
        for name in names:
            (folder / name).write_text(name)
        record(script, 2, arguments=[folder])
        self.assertEqual({path.read_text() for path in folder.iterdir()}, names)

    def test_ordinary_files_are_written_and_an_append_sees_what_was_there(self):
        def script(folder):
            os.chdir(folder)
            for name in ("log", "corpus.pt.txt", "history.pkl"):
                with open(name, "a") as file:
                    file.write("new")
            assert Path("history.pkl").read_text() == "old new"
            os.symlink(".", "here")
            with open("here/draft", "wb") as file:
                torch.save({}, file)
            os.replace("here/draft", "here/model.pt")
            assert torch.load("model.pt") == {}
            dist.barrier()

        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (folder / "log").write_text("read set/data.pkl ")
        (folder / "history.pkl").write_text("old ")
        record(script, 2, arguments=[folder])
        self.assertEqual(
            {path.name: path.read_text() for path in folder.iterdir() if path.is_file()},
            {"log": "read set/data.pkl new", "corpus.pt.txt": "new", "history.pkl": "old "},
        )

    def test_a_script_that_misses_one_is_told_why(self):
        def script(folder):
            torch.save({}, Path(folder, "step1.pt"))
            max(Path(folder).glob("*.pt"))

        with tempfile.TemporaryDirectory() as folder:
            with self.assertRaisesRegex(RuntimeError, "The recorder may be the cause.*step1.pt"):
                record(script, 2, arguments=[folder])

    def test_a_checkpoint_is_not_replaced_by_fake_weights(self):
        def script(path):
            model = layers(1, 64)
            data = torch.utils.data.DataLoader(torch.empty(8, 64), 8, num_workers=2)
            train(model, next(iter(data)), steps=1)
            torch.save(model.state_dict(), path)

        with tempfile.TemporaryDirectory() as folder:
            weights = Path(folder, "weights.pt")
            weights.write_text("real")
            recording = record(script, 2, arguments=[weights])
            self.assertEqual(weights.read_text(), "real")
        self.assertIn("ended after step 1", recording.notes[0])
        self.assertFalse(dist.is_initialized())

    def test_nor_do_hugging_faces_libraries_touch_one(self):
        doubles = {
            "safetensors/torch.py": "import os\ndef save_file(tensors, path): os.remove(path)",
            "transformers/modeling_utils.py": "import os\nclass PreTrainedModel:\n"
            " def save_pretrained(self, path): os.remove(path)",
        }

        def script(folder, path):
            sys.path.insert(0, folder)
            from safetensors.torch import save_file
            from transformers.modeling_utils import PreTrainedModel

            save_file({}, path)
            PreTrainedModel().save_pretrained(path)
            dist.barrier()

        with tempfile.TemporaryDirectory() as folder:
            for name, code in doubles.items():
                module = Path(folder, name)
                module.parent.mkdir()
                module.with_name("__init__.py").touch()
                module.write_text(code)
            weights = Path(folder, "model.safetensors")
            weights.write_text("real")
            record(script, 2, arguments=[folder, weights])
            self.assertEqual(weights.read_text(), "real")


if __name__ == "__main__":
    unittest.main()
