"""Threads, forks, Ctrl-C and exit."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import unittest
from concurrent.futures import ThreadPoolExecutor

import lockstep
from support import Case

HANG_S = 120

# Each would take far longer than a test may.
ENDLESS = {
    "sweep": "lockstep.sweep('allreduce', machine='mi300x', nodes=range(2, 900), progress=hear)",
    "verify": "lockstep.verify('allreduce', machine='mi300x', nodes=4, bytes='1024G', algo='ring',"
    " proto='simple', exact=True, progress=hear)",
    "search": "lockstep.step('llama3-405b', machine='mi300x', gpus=8192, global_batch=2048,"
    " search=True, faults='slow-nic:1:3:0.5', progress=hear)",
    "calibrate": "while True: lockstep.calibrate('datasets/measurements/mi355x-dn26-2nodes.csv',"
    " machine='mi300x', progress=hear)",
}
PRELUDE = """
import os, lockstep
def hear(*_):
    try:
        os.waitpid(-1, os.WNOHANG)
        os.write(1, b"it has started a process\\n")
    except ChildProcessError:
        os.write(1, b"at work\\n")  # Ctrl-C could cut a print in two
"""


def time_of(nodes):
    # With `exact`, every step is a flow of SimGrid's.
    return lockstep.simulate(
        "allreduce", machine="mi300x", nodes=nodes, bytes="64K", algo="ring", channels=1, exact=True
    ).time_us


class Stop(Exception):
    pass


class Processes(Case):
    def test_threads_get_what_one_would(self):
        shapes = [1, 2, 3] * 4
        with ThreadPoolExecutor(6) as pool:
            times = list(pool.map(time_of, shapes))
        self.assertEqual(times, [time_of(nodes) for nodes in shapes[:3]] * 4)

    def test_a_fork_can_simulate_too(self):
        expected = [time_of(nodes) for nodes in (1, 2)]
        with multiprocessing.get_context("fork").Pool(2) as pool:
            self.assertEqual(pool.map_async(time_of, (1, 2)).get(HANG_S), expected)

    def test_other_threads_run_meanwhile_and_progress_can_stop_it(self):
        before = time_of(2)
        heard, callers = [], set()
        answered = threading.Event()

        def hear(stage, fraction):
            heard.append((stage, fraction))
            callers.add(threading.current_thread())
            if answered.is_set() and fraction is not None:
                raise Stop

        with ThreadPoolExecutor(1) as pool:
            call = pool.submit(
                lockstep.sweep, "allreduce", machine="mi300x", nodes=range(2, 900), progress=hear
            )
            try:
                self.assertEqual(time_of(2), before)
            finally:
                answered.set()
            self.assertRaises(Stop, call.result)
        self.assertEqual([thread.name[:18] for thread in callers], ["ThreadPoolExecutor"])
        self.assertRegex(heard[-1][0], r"row \d+ of \d+")
        self.assertTrue(0 <= heard[-1][1] <= 1)
        self.assertEqual(time_of(2), before)

    def start(self, code):
        child = subprocess.Popen(
            [sys.executable, "-c", PRELUDE + code],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self.enterContext(child)
        self.addCleanup(child.kill)
        return child

    def test_ctrl_c_stops_a_call_and_leaves_nothing_behind(self):
        for name, call in ENDLESS.items():
            with self.subTest(name):
                child = self.start(
                    f"try:\n {call}\nexcept KeyboardInterrupt:\n"
                    " print(lockstep.simulate('allreduce', machine='mi300x', bytes=4).ranks)"
                )
                for _ in range(3):
                    self.assertEqual(child.stdout.readline(), "at work\n")
                os.kill(child.pid, signal.SIGINT)
                out, _ = child.communicate(timeout=HANG_S)
                self.assertEqual((child.returncode, out.splitlines()[-1]), (0, "8"))

    def test_the_process_may_exit_while_a_daemon_thread_simulates(self):
        child = self.start(
            "import threading\nbegun = threading.Event()\nhear = lambda *_: begun.set()\n"
            f"threading.Thread(target=lambda: {ENDLESS['sweep']}, daemon=True).start()\n"
            "begun.wait()"
        )
        child.communicate(timeout=HANG_S)
        self.assertEqual(child.returncode, 0)


if __name__ == "__main__":
    unittest.main()
