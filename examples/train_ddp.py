"""Trains a small model with DistributedDataParallel, on Lockstep's CPU backend.

    PYTHONPATH=build/python torchrun --standalone --nproc-per-node 2 examples/train_ddp.py

Only the backend's name differs from a script for gloo.
"""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("lockstep")
torch.manual_seed(dist.get_rank())

model = DistributedDataParallel(torch.nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(100):
    batch = torch.randn(32, 8)
    loss = torch.nn.functional.mse_loss(model(batch), batch.sum(1, keepdim=True))
    optimizer.zero_grad()
    loss.backward()  # type: ignore[no-untyped-call]
    optimizer.step()

weights = torch.empty(dist.get_world_size(), 8)
dist.all_gather_single(weights, model.module.weight.detach())
assert (weights == weights[0]).all() and loss < 1e-6
if dist.get_rank() == 0:
    print(f"{len(weights)} ranks agree on the weights; the loss is {loss.item():.1e}")
dist.destroy_process_group()
