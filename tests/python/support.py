"""What the tests share. They run in the checkout, where datasets/ is."""

import csv
import io
import subprocess
import tempfile
import unittest
import warnings
from pathlib import Path

import lockstep
from lockstep.paths import PROGRAM

MI300X_DATA = "datasets/measurements/mi300x-rocmblog-graph.csv"
MI355X_DATA = "datasets/measurements/mi355x-dn26-2nodes.csv"
FSDP = "datasets/workloads/fsdp.workload"


def program(*words):
    """The rows of the program's CSV, with no settings from the environment."""
    command = [PROGRAM, *(part for word in words for part in str(word).split()), "--format", "csv"]
    done = subprocess.run(command, capture_output=True, text=True, check=True, env={})
    return list(csv.reader(io.StringIO(done.stdout)))


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.enterContext(warnings.catch_warnings())
        warnings.simplefilter("ignore", lockstep.LockstepWarning)
