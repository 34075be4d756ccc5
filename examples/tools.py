"""From a cluster's measurements to a machine, a table and a training step.

Run it where datasets/ is.
"""

import lockstep

data = lockstep.import_data("datasets/measurements/mi355x-dn26-2nodes.csv")
tuning = lockstep.tune(data)
print(tuning)

choice = lockstep.explain("allreduce", machine="mi355x", nodes=2, bytes="4M", table=tuning.table)
print(f"a 4 MiB all-reduce gets {choice.algo}/{choice.proto}: {choice.reason}")

fit = lockstep.calibrate(
    "datasets/measurements/mi300x-rocmblog-graph.csv", machine="mi300x", graph=True
)
for row in lockstep.sweep("allreduce", machine=fit.machine, minbytes="1M", stepfactor=32):
    print(f"{row.bytes:>10} bytes: {row.time_us:8.1f} us, by {row.algo}")

healthy = lockstep.step("llama3-8b", machine=fit.machine, gpus=16, sharding="full")
slowed = lockstep.step(
    "llama3-8b", machine=fit.machine, gpus=16, sharding="full", faults=["slow-nic:1:3:0.25"]
)
print(f"a step takes {healthy.predicted_s:.3f} s, and {slowed.predicted_s:.3f} s with a slow NIC")
assert slowed.predicted_s > healthy.predicted_s
