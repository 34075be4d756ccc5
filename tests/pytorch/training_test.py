"""Each kind of parallel training, once on gloo and once on Lockstep in the same processes."""

import torch
import torch._dynamo  # optimizers import it, and here that happens once for all ranks
import torch.distributed as dist
from ranks import RanksTestCase, on_ranks
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

WIDTH = 32
STEPS = 3


def make_model(blocks=2):
    torch.manual_seed(0)
    return nn.Sequential(
        *(
            nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))
            for _ in range(blocks)
        )
    )


def train(model, seed, backward=None):
    """Returns the parameters, and how far training has moved them."""

    def parameters():
        return [
            (one.full_tensor() if isinstance(one, DTensor) else one).detach().clone()
            for one in model.parameters()
        ]

    start = parameters()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    generator = torch.Generator().manual_seed(seed)
    for _ in range(STEPS):
        batch, target = torch.randn(2, 16, WIDTH, generator=generator)
        optimizer.zero_grad()
        if backward:
            backward(batch, target)
        else:
            nn.functional.mse_loss(model(batch), target).backward()
        optimizer.step()
    end = parameters()
    return end, max((after - before).abs().max() for before, after in zip(start, end))


def split_layers(model, mesh):
    for block in model:
        parallelize_module(block, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})


def shard(model, mesh):
    for module in [*model, model]:
        fully_shard(module, mesh=mesh)


class Training(RanksTestCase):
    def expect_gloos_results(self, run, exactly=False):
        """A sum of two terms is the same in any order. One of more may differ by rounding."""
        results = []
        for backend in ["gloo", "lockstep"]:
            self.join(backend, name=backend)
            parameters, moved = run()
            self.assertGreater(moved, 1e-4)
            results.append(parameters)
            dist.barrier()
            dist.destroy_process_group()
        tolerance = 0 if exactly or self.size == 2 else 1e-6
        torch.testing.assert_close(*results, rtol=0, atol=tolerance)

    @on_ranks(2, 4, joined=False)
    def test_ddp(self):
        def run():
            model = nn.parallel.DistributedDataParallel(make_model(), bucket_cap_mb=0.01)
            return train(model, self.rank)

        self.expect_gloos_results(run)

    @on_ranks(2, joined=False)
    def test_ddp_with_a_hook_and_unused_parameters(self):
        def run():
            inner = make_model()
            inner.unused = nn.Parameter(torch.ones(1))
            model = nn.parallel.DistributedDataParallel(inner, find_unused_parameters=True)
            model.register_comm_hook(None, fp16_compress_hook)
            return train(model, self.rank)

        self.expect_gloos_results(run)

    @on_ranks(2, 4, joined=False)
    def test_fsdp2(self):
        def run():
            model = make_model()
            shard(model, init_device_mesh("cpu", (self.size,)))
            return train(model, self.rank)

        self.expect_gloos_results(run)

    @on_ranks(2, 4, joined=False)
    def test_tensor_parallelism(self):
        def run():
            model = make_model()
            split_layers(model, init_device_mesh("cpu", (self.size,)))
            return train(model, 0)

        self.expect_gloos_results(run)

    @on_ranks(4, joined=False)
    def test_fsdp2_over_tensor_parallelism(self):
        def run():
            model = make_model()
            mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))
            split_layers(model, mesh["tensor"])
            shard(model, mesh["data"])
            return train(model, mesh.get_local_rank("data"))

        self.expect_gloos_results(run, exactly=True)

    @on_ranks(2, 4, joined=False)
    def test_1f1b_pipeline(self):
        def run():
            block = make_model(self.size)[self.rank]
            stage = PipelineStage(block, self.rank, self.size, torch.device("cpu"))
            schedule = Schedule1F1B(stage, n_microbatches=8, loss_fn=nn.functional.mse_loss)

            def backward(batch, target):
                inputs = [batch] if stage.is_first else []
                schedule.step(*inputs, target=target if stage.is_last else None)

            return train(block, 0, backward)

        self.expect_gloos_results(run, exactly=True)
