"""Arguments, results, notebooks and types."""

import ast
import importlib.util
import inspect
import io
import json
import os
import pickle
import re
import subprocess
import sys
import unittest
from pathlib import Path
from unittest import mock

import lockstep
from lockstep import _native
from support import FSDP, MI300X_DATA, MI355X_DATA, Case

CALL = dict(machine="mi300x", bytes="1M")


class Arguments(Case):
    def test_bad_input_names_its_cause(self):
        for cause, changes in {
            "nonesuch": dict(machine="nonesuch"),
            "--nodes": dict(nodes=0),
            "2.5": dict(nodes=2.5),
            "--bytes": dict(bytes=-1),
            "spiral": dict(algo="spiral"),
            "gremlin": dict(faults=["gremlin:1"]),
            "no option 'node'": dict(node=2),
            "no option 'format'": dict(format="json"),
            "excludes": dict(nodes=2, layout=[7, 8]),
            "requires --fault": dict(adapt=True),
            "true or false": dict(exact="yes"),
            "cannot be true or false": dict(channels=True),
            "cannot be a Workload": dict(table=lockstep.Workload.load(FSDP)),
            "table cannot be a Tuning: give its .table": dict(table=lockstep.tune(MI355X_DATA)),
            "channels cannot be": dict(channels=object()),
            "starts no processes": dict(jobs=2),
            "LOCKSTEP_TIMEOUT_MS": dict(settings={"LOCKSTEP_TIMEOUT_MS": "soon"}),
            "bytes cannot be None": dict(bytes=None),
            "nodes cannot be empty": dict(nodes=[]),
            "algo cannot be empty": dict(algo=iter(())),
            "--nodes cannot be true or false": dict(nodes=False),
            "--dtype cannot be true or false": dict(dtype=False),
            "dtype cannot be <class 'memoryview'>": dict(dtype=memoryview),  # as numpy.float16
            "table cannot be an open file": dict(table=io.StringIO("rccl")),
            "no option 'options'": dict(options=3),
            "progress must be a function": dict(progress=True),
            "settings must be a dict": dict(settings="NCCL_ALGO=tree"),
            "NCCL_ALGO cannot be ['ring']": dict(settings={"NCCL_ALGO": ["ring"]}),
            "--table takes one value, not 2": dict(table=[lockstep.Table.load("rccl")] * 2),
            "null": dict(machine="mi300x\0"),
            "\udcff": dict(machine=b"\xff"),
        }.items():
            with self.subTest(ascii(cause)), self.assertRaisesRegex(ValueError, re.escape(cause)):
                lockstep.simulate("allreduce", **{**CALL, **changes})

    def test_an_unknown_option_lists_only_those_that_work(self):
        with self.assertRaisesRegex(ValueError, " nodes ") as caught:
            lockstep.simulate("allreduce", **CALL, node=2)
        self.assertNotIn(" jobs ", str(caught.exception))

    def test_no_fault_is_dropped(self):
        for given in (dict(fault="dead-rank:3", faults=[]), dict(fault=[], faults="dead-rank:3")):
            with self.assertRaisesRegex(RuntimeError, "rank 3"):
                lockstep.simulate("allreduce", **given, **CALL)
        with self.assertRaisesRegex(ValueError, "gremlin"):
            lockstep.simulate("allreduce", fault="gremlin:1", faults=["dead-rank:3"], **CALL)

    def test_a_setting_of_none_is_unset(self):
        settings = {"LOCKSTEP_TIMEOUT_MS": None, "NCCL_ALGO": "tree", "NCCL_MAX_NCHANNELS": 4.0}
        result = lockstep.explain("allreduce", settings=settings, **CALL)
        self.assertEqual((result.algo, result.channels, result.warnings), ("tree", 4, []))

    @unittest.skipUnless(importlib.util.find_spec("numpy"), "NumPy is not installed")
    def test_numpy_values_are_as_good_as_pythons(self):
        import numpy

        plain = dict(nodes=2, exact=True, channels=2, faults=["slow-nic:0:1:0.5"] * 2)
        arrays = {name: numpy.array(value) for name, value in plain.items()}
        self.assertEqual(
            lockstep.simulate("allreduce", **arrays, in_place=numpy.True_, **CALL),
            lockstep.simulate("allreduce", **plain, in_place=True, **CALL),
        )

    @unittest.skipUnless(importlib.util.find_spec("pandas"), "pandas is not installed")
    def test_a_data_frame_is_a_dataset(self):
        import pandas

        measured = lockstep.import_data(MI300X_DATA)
        simulated = lockstep.simulate("allreduce", **CALL)
        self.assertEqual(lockstep.import_data(pandas.DataFrame(measured)), measured)
        both = lockstep.import_data(pandas.DataFrame([measured[0], simulated[0]]))
        self.assertEqual([row.channels for row in both], [None, simulated.channels])
        with self.assertRaisesRegex(ValueError, "DataFrame .* is no dataset"):
            lockstep.import_data(pandas.DataFrame({"colour": ["red"]}))

    def test_a_dataset_warns_as_its_file_does(self):
        file = "tests/data/samples/several-runs.log"
        warned = lockstep.import_data(file).warnings
        self.assertTrue(warned)
        self.assertEqual(lockstep.import_data(lockstep.Dataset.load(file)).warnings, warned)

    def test_a_value_is_never_taken_for_a_flag(self):
        with self.assertRaisesRegex(ValueError, "--gpu=x: cannot read"):
            lockstep.import_data("--gpu=x")

    def test_a_stall_is_no_bad_input(self):
        with self.assertRaisesRegex(RuntimeError, "rank 3"):
            lockstep.simulate("allreduce", faults="dead-rank:3", **CALL)

    def test_the_environment_counts_only_when_asked_for(self):
        usual = lockstep.simulate("allreduce", **CALL)
        launched = dict(NCCL_ALGO="tree", OMPI_COMM_WORLD_RANK="1", OMPI_COMM_WORLD_SIZE="2")
        with mock.patch.dict(os.environ, launched):
            self.assertEqual(lockstep.simulate("allreduce", **CALL), usual)
            asked = lockstep.simulate("allreduce", settings=lockstep.from_environment(), **CALL)
        self.assertEqual(asked.algo, "tree")
        self.assertNotEqual(usual.algo, "tree")

    def test_each_call_warns(self):
        for _ in range(2):
            with self.assertWarnsRegex(lockstep.LockstepWarning, "NCCL_NONESUCH") as caught:
                result = lockstep.explain("allreduce", settings={"NCCL_NONESUCH": 1}, **CALL)
            self.assertEqual(caught.filename, __file__)
            self.assertEqual(result.warnings, [str(caught.warning)])


class Results(Case):
    def test_a_sweep_has_no_one_time(self):
        result = lockstep.sweep("allreduce", machine="mi300x", maxbytes="2K")
        self.assertEqual([row.bytes for row in result], [1024, 2048])
        with self.assertRaisesRegex(AttributeError, "2 rows"):
            result.time_us

    def test_they_are_plain_data(self):
        result = lockstep.replay(FSDP, machine="mi300x")
        self.assertEqual(json.loads(json.dumps(result)), result)
        copy = pickle.loads(pickle.dumps(result))
        self.assertEqual((copy, copy.time_us), (result, result.time_us))
        self.assertEqual(copy.workload.text(), result.workload.text())

    def test_inputs_are_pickled_whole(self):
        for given in (
            lockstep.Machine.load("mi355x"),
            lockstep.Table.load("rccl"),
            lockstep.Dataset.load(Path(MI300X_DATA)),
        ):
            for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
                self.assertEqual(pickle.loads(pickle.dumps(given, protocol)).text(), given.text())

    def test_inputs_say_what_they_are(self):
        data = lockstep.import_data(MI300X_DATA)
        self.assertEqual(repr(data.dataset), f"<Dataset of {len(data)} timings>")
        self.assertEqual(repr(lockstep.Machine.load("mi355x")), "<Machine mi355x>")

    def test_saving_keeps_links_pipes_and_permissions(self):
        report = lockstep.Report("<p>")
        file, link, pipe = (self.folder / name for name in ("file", "link", "pipe"))
        file.touch(0o600)
        link.symlink_to(file)
        report.save(link)
        self.assertEqual((file.read_text(), file.stat().st_mode & 0o777), ("<p>", 0o600))
        os.mkfifo(pipe)
        with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
            report.save(pipe)
            self.assertEqual(reader.read(), "<p>")
        with self.assertRaisesRegex(FileNotFoundError, "there is no folder .*absent$"):
            report.save(self.folder / "absent" / "page.html")

    @unittest.skipUnless(importlib.util.find_spec("pandas"), "pandas is not installed")
    def test_pandas_takes_them(self):
        import pandas

        for result in (lockstep.simulate("allreduce", **CALL), lockstep.import_data(MI300X_DATA)):
            frame = pandas.DataFrame(result)
            self.assertEqual(list(frame.columns), result.columns)
            self.assertEqual(list(frame["time_us"]), [row.time_us for row in result])
            self.assertEqual(frame["bytes"].dtype, "int64")

    def test_a_notebook_shows_users_text_as_text(self):
        text = lockstep.Machine.load("mi300x").text()
        machine = lockstep.Machine.parse(text.replace('name = "mi300x"', 'name = "<script>"', 1))
        result = lockstep.sweep("allreduce", machine=machine, maxbytes="2K")
        html = result._repr_html_()
        self.assertNotIn("<script", html + result.report.html)
        self.assertIn("<td>&lt;script&gt;</td>", html)
        self.assertIn("&lt;svg", html)
        result.report.save(self.folder / "page.html")
        self.assertEqual([file.read_text() for file in self.folder.iterdir()], [result.report.html])


class Package(Case):
    def test_importing_loads_nothing_heavy(self):
        code = "import sys, lockstep; print({'torch', 'lockstep._native'} & set(sys.modules))"
        self.assertEqual(subprocess.check_output([sys.executable, "-c", code]), b"set()\n")

    def test_the_paths_need_no_import_of_their_own(self):
        subprocess.check_call([sys.executable, "-c", "import lockstep; lockstep.paths.PROGRAM"])

    def test_the_version_is_the_programs(self):
        printed = subprocess.check_output([lockstep.paths.PROGRAM, "--version"], text=True)
        self.assertEqual(lockstep.__version__, printed.strip())

    def test_another_python_is_told_what_it_lacks(self):
        code = "import lockstep; lockstep.simulate"
        sources = {"PYTHONPATH": "python"}
        done = subprocess.run([sys.executable, "-Bc", code], env=sources, capture_output=True)
        self.assertRegex(
            done.stderr, rb"ImportError: .* none for Python 3\.\d+: run .* pip install"
        )

    @unittest.skipUnless(Path(".git").exists(), "this is no git checkout")
    def test_the_source_distribution_describes_itself_without_the_checkout(self):
        def hook(source, name):
            code = f"import wheel_backend; print(wheel_backend.{name}({str(self.folder)!r}))"
            command = [sys.executable, "-Bc", code]
            return subprocess.run(command, cwd=source / "packaging", capture_output=True, text=True)

        sdist = hook(Path(), "build_sdist").stdout.strip()
        subprocess.check_call(["tar", "xf", sdist], cwd=self.folder)
        source = self.folder / sdist.removesuffix(".tar.gz")
        info = self.folder / hook(source, "prepare_metadata_for_build_wheel").stdout.strip()
        self.assertEqual((info / "METADATA").read_bytes(), (source / "PKG-INFO").read_bytes())
        self.assertIn("needs a git checkout", hook(source, "build_sdist").stderr)

    @unittest.skipUnless(importlib.util.find_spec("torch"), "PyTorch is not installed")
    def test_pytorch_can_be_imported_afterwards(self):
        subprocess.check_call([sys.executable, "-c", "from lockstep import simulate; import torch"])

    def test_every_name_is_typed_and_documented(self):
        tree = ast.parse(Path(lockstep.__file__).read_text())
        typed = next(node for node in tree.body if isinstance(node, ast.If))
        self.assertCountEqual([n.name for line in typed.body for n in line.names], lockstep.__all__)
        for name in lockstep.__all__:
            self.assertTrue(inspect.getdoc(getattr(lockstep, name)), name)

    def test_the_manual_runs(self):
        blocks = re.findall(r"```python\n(.*?)```", Path("docs/python.md").read_text(), re.DOTALL)
        self.assertTrue(blocks)
        subprocess.check_output([sys.executable, "-c", "".join(blocks)])

    def check_stub(self, nodes, owner):
        stubs = {node.name: node for node in nodes if hasattr(node, "name")}
        public = {name for name in vars(owner) if not name.startswith("_")}
        self.assertEqual({name for name in stubs if not name.startswith("_")}, public)
        for name, stub in stubs.items():
            real = getattr(owner, name)
            if isinstance(stub, ast.ClassDef):
                self.check_stub(stub.body, real)
            elif isinstance(real, property):
                self.assertEqual([mark.id for mark in stub.decorator_list], ["property"])
            else:  # pybind11 starts a docstring with the signature
                parameters = re.findall(r"(\w+): ", real.__doc__.splitlines()[0])
                self.assertEqual([argument.arg for argument in stub.args.args], parameters, name)

    def test_the_stubs_are_those_of_the_module(self):
        stubs = Path(lockstep.__file__).with_name("_native.pyi")
        self.check_stub(ast.parse(stubs.read_text()).body, _native)


if __name__ == "__main__":
    unittest.main()
