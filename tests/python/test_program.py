"""Each function gives the rows that its subcommand prints."""

import subprocess
import unittest

import lockstep
from lockstep.paths import PROGRAM
from support import FSDP, MI300X_DATA, MI355X_DATA, Case, program


def csv_cell(cell):
    return "" if cell is None else f"{cell:.10g}" if isinstance(cell, float) else str(cell)


class SameAsTheProgram(Case):
    def check(self, result, *words):
        header, *rows = program(*words)
        self.assertTrue(rows)
        self.assertEqual(result.columns, header)
        self.assertEqual([list(row) for row in result], [header] * len(rows))
        self.assertEqual([[csv_cell(cell) for cell in row.values()] for row in result], rows)

    def test_simulate(self):
        fault = "slow-nic:1:3:0.25"
        result = lockstep.simulate(
            "allgather", machine="mi355x", nodes=3, bytes="48M", faults=[fault]
        )
        self.check(result, "sim allgather --machine mi355x --nodes 3 --bytes 48M --fault", fault)
        self.assertEqual(result.time_us, result[0]["time_us"])

    def test_sweep(self):
        result = lockstep.sweep(
            "allreduce",
            machine=["mi300x", lockstep.Machine.load("mi355x")],
            nodes=range(1, 3),
            minbytes=2**20,
            maxbytes="4M",
            stepfactor=4,
            algo=["ring", "tree"],
            stock=True,
            measured=lockstep.Dataset.load(MI300X_DATA),
        )
        self.check(
            result,
            "sim allreduce --machine mi300x,mi355x --nodes 1,2 -b 1M -e 4M -f 4 --algo ring,tree",
            "--stock --measured",
            MI300X_DATA,
        )

    def test_explain(self):
        result = lockstep.explain("allgather", machine="mi300x", bytes="8M", dtype="bf16")
        self.check(result, "explain allgather --machine mi300x --bytes 8M --dtype bf16")
        (chosen,) = (row for row in result if row.verdict == "chosen")
        self.assertEqual((result.algo, result.predicted_us), (chosen.algo, chosen.predicted_us))
        self.assertIn(result.reason.split("; ")[0], "\n".join(result.remarks))

    def test_verify(self):
        result = lockstep.verify("allreduce", machine="mi300x", layout=[3, 4], bytes="1M")
        self.check(result, "verify allreduce --machine mi300x --layout 3,4 --bytes 1M")

    def test_plan(self):
        flags = "plan allreduce --machine mi300x --bytes 1M --algo ring --channels 2 --rank 3"
        result = lockstep.plan(
            "allreduce", machine="mi300x", bytes="1M", algo="ring", channels=2, rank=3
        )
        self.check(result, flags)
        listing = subprocess.check_output([PROGRAM, *flags.split()], text=True, env={})
        self.assertEqual(result.listing, listing)
        self.assertEqual((result.rank, result.algo, result.channels), (3, "ring", 2))
        self.assertEqual(result.lanes, len({row.lane for row in result}))
        moves = [{(r.lane, r.instruction, r.move) for r in rows} for rows in (result, result.ports)]
        self.assertEqual(*moves)
        for port in result.ports:
            name = f"fifo({port.peer}:{port.channel})" if port.kind == "fifo" else port.kind
            self.assertIn(name, port.move.split(" -> ")[port.side == "sink"])
        self.assertEqual(result.peers, sorted({port.peer for port in result.ports} - {3}))

    def test_replay(self):
        for source in (FSDP, lockstep.Workload.load(FSDP)):
            result = lockstep.replay(source, machine="mi300x", nodes=2)
            self.check(result, "replay", FSDP, "--machine mi300x --nodes 2")
            self.assertEqual(result.answer, result[-1])

    def test_step(self):
        result = lockstep.step("llama3-8b", machine="mi300x", gpus=8, tp=2, no_overlap=True)
        self.check(result, "step --model llama3-8b --machine mi300x --gpus 8 --tp 2 --no-overlap")
        again = lockstep.replay(result.workload, machine="mi300x")
        self.assertAlmostEqual(again.time_us / 1e6, result.predicted_s, places=5)

    def test_search(self):
        fixed = dict(pp=1, cp=1, micro_batch=1, recompute="none", sharding="optimizer")
        result = lockstep.step(
            "llama3-8b", machine="mi300x", global_batch=8, search=True, top=2, **fixed
        )
        flags = (f"--{name.replace('_', '-')} {value}" for name, value in fixed.items())
        self.check(
            result,
            "step --model llama3-8b --machine mi300x --global-batch 8 --search --top 2",
            *flags,
        )
        self.assertEqual(result.answer, result[0])

    def test_import(self):
        result = lockstep.import_data(MI300X_DATA, gpu="mine")
        self.check(result, "import", MI300X_DATA, "--gpu mine")
        result.dataset.save(self.folder / "saved.csv")
        self.check(result, "import", self.folder / "saved.csv")

    def test_calibrate(self):
        file = self.folder / "mi300x-calibrated.toml"
        result = lockstep.calibrate(lockstep.import_data(MI300X_DATA), machine="mi300x", graph=True)
        self.check(result, "calibrate", MI300X_DATA, "--machine mi300x --graph -o", file)
        self.assertEqual(result.machine.text(), file.read_text())

    def test_tune(self):
        for name, stock in (("table.toml", False), ("table.csv", True)):
            theirs, ours = self.folder / name, self.folder / f"our-{name}"
            result = lockstep.tune(MI355X_DATA, stock=stock)
            self.check(result, "tune", MI355X_DATA, "-o", theirs)
            result.table.save(ours)
            self.assertEqual(ours.read_text(), theirs.read_text())
        self.check(
            lockstep.verify("allreduce", machine="mi355x", nodes=2, bytes="1M", table=result.table),
            "verify allreduce --machine mi355x --nodes 2 --bytes 1M --table",
            theirs,
        )


if __name__ == "__main__":
    unittest.main()
