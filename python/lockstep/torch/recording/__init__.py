"""Records a training script's step as a workload, for a job of any size and with no GPU.

The script runs as one rank of a *pretend job*, whose other ranks do not exist. Its large tensors
are fake, so they have shapes and take no memory. What it would have asked of a GPU is written
down instead: each kernel's shape, each collective, and which stream waits for which.

| file | job |
|---|---|
| job.py | chooses the ranks to run, and passes messages between them |
| rank.py | runs the script as one rank, and finds where a step starts and ends |
| stand_ins/ | makes the CPU answer for a GPU, and the pretend job for any backend |
| dispatch.py | sees every operator, and hands it to the next three |
| tensors.py, kernels.py, calls.py | its result; its work; or its collective |
| values.py | what a fake tensor holds, where that depends on no data |
| arguments.py | finds the tensors in an operator's arguments |
| timeline.py | operations on streams, and the waits between them |
| workload.py | the ranks' timelines as a workload file |
"""

from lockstep.torch.recording.job import record
from lockstep.torch.recording.workload import Recording

__all__ = ["Recording", "record"]
