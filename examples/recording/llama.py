"""Trains a Llama-shaped model with FSDP and tensor parallelism, on random tokens.

It is an ordinary script for torchrun and GPUs, which knows nothing of Lockstep:

    python -m lockstep.torch.recording --ranks 1024 -o step.workload llama.py --model 70b --tp 8
"""

import argparse
import os
from typing import NamedTuple

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    PrepareModuleInput,
    RowwiseParallel,
    SequenceParallel,
    loss_parallel,
    parallelize_module,
)


class Shape(NamedTuple):
    layers: int
    hidden: int
    heads: int
    kv_heads: int
    ffn: int
    vocab: int
    seq: int


SHAPES = {
    "tiny": Shape(2, 1024, 8, 4, 2048, 4096, 512),
    "8b": Shape(32, 4096, 32, 8, 14336, 128256, 8192),
    "70b": Shape(80, 8192, 64, 8, 28672, 128256, 8192),
}
HEAD_WIDTH = 128


def rotate(x: Tensor, angles: Tensor) -> Tensor:
    first, second = x.chunk(2, dim=-1)
    return x * angles[0] + torch.cat((-second, first), dim=-1) * angles[1]


class Attention(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.query = nn.Linear(shape.hidden, shape.heads * HEAD_WIDTH, bias=False)
        self.key = nn.Linear(shape.hidden, shape.kv_heads * HEAD_WIDTH, bias=False)
        self.value = nn.Linear(shape.hidden, shape.kv_heads * HEAD_WIDTH, bias=False)
        self.out = nn.Linear(shape.heads * HEAD_WIDTH, shape.hidden, bias=False)

    def forward(self, x: Tensor, angles: Tensor) -> Tensor:
        query, key, value = (
            project(x).unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2)
            for project in (self.query, self.key, self.value)
        )
        mixed = F.scaled_dot_product_attention(
            rotate(query, angles), rotate(key, angles), value, is_causal=True, enable_gqa=True
        )
        result: Tensor = self.out(mixed.transpose(1, 2).flatten(2))
        return result


class FeedForward(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.gate = nn.Linear(shape.hidden, shape.ffn, bias=False)
        self.up = nn.Linear(shape.hidden, shape.ffn, bias=False)
        self.down = nn.Linear(shape.ffn, shape.hidden, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.down(F.silu(self.gate(x)) * self.up(x))
        return result


class Layer(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.attention_norm = nn.RMSNorm(shape.hidden)
        self.attention = Attention(shape)
        self.mlp_norm = nn.RMSNorm(shape.hidden)
        self.mlp = FeedForward(shape)

    def forward(self, x: Tensor, angles: Tensor) -> Tensor:
        x = x + self.attention(self.attention_norm(x), angles)
        result: Tensor = x + self.mlp(self.mlp_norm(x))
        return result


class Llama(nn.Module):
    angles: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.embedding = nn.Embedding(shape.vocab, shape.hidden)
        self.layers = nn.ModuleList(Layer(shape) for _ in range(shape.layers))
        self.norm = nn.RMSNorm(shape.hidden)
        self.head = nn.Linear(shape.hidden, shape.vocab, bias=False)
        rates = 500_000 ** -torch.linspace(0, 1, HEAD_WIDTH // 2).repeat(2)
        turns = torch.outer(torch.arange(shape.seq), rates)
        self.register_buffer("angles", torch.stack((turns.cos(), turns.sin())).bfloat16())

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embedding(tokens)
        for layer in self.layers:
            x = layer(x, self.angles)
        logits: Tensor = self.head(self.norm(x))
        return logits


def shard(model: Llama, mesh: DeviceMesh) -> None:
    """Tensor and sequence parallelism within `tp`, and FSDP over `dp`."""
    by_token, whole = Shard(1), Replicate()
    plan = {
        "embedding": RowwiseParallel(input_layouts=whole, output_layouts=by_token),
        "norm": SequenceParallel(),
        "head": ColwiseParallel(
            input_layouts=by_token, output_layouts=Shard(-1), use_local_output=False
        ),
        "layers.*.attention": PrepareModuleInput(
            input_layouts=(by_token, None), desired_input_layouts=(whole, None)
        ),
        "layers.*.mlp": PrepareModuleInput(input_layouts=by_token, desired_input_layouts=whole),
        "layers.*.*_norm": SequenceParallel(),
    }
    for name in ("attention.query", "attention.key", "attention.value", "mlp.gate", "mlp.up"):
        plan[f"layers.*.{name}"] = ColwiseParallel()
    for name in ("attention.out", "mlp.down"):
        plan[f"layers.*.{name}"] = RowwiseParallel(output_layouts=by_token)
    parallelize_module(model, mesh["tp"], plan)
    policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.bfloat16)
    for part in (*model.layers, model.head, model):
        fully_shard(part, mesh=mesh["dp"], mp_policy=policy, reshard_after_forward=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=SHAPES, default="tiny")
    parser.add_argument("--tp", type=int, default=2)
    parser.add_argument("--steps", type=int, default=100)
    given = parser.parse_args()
    shape = SHAPES[given.model]

    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
    sizes = (dist.get_world_size() // given.tp, given.tp)
    mesh = init_device_mesh("cuda", sizes, mesh_dim_names=("dp", "tp"))
    with torch.device("cuda"):
        model = Llama(shape)
    shard(model, mesh)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    for step in range(given.steps):
        tokens = torch.randint(shape.vocab, (1, shape.seq + 1), device="cuda")
        with loss_parallel():
            loss = F.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())
            torch.autograd.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        if dist.get_rank() == 0:
            print(f"step {step}: loss {loss.item():.3f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
