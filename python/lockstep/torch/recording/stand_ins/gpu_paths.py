"""Where PyTorch runs other operators on the CPU than on a GPU, this steers it back."""

import sys
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.tensor._collective_utils
from torch._subclasses.fake_tensor import FakeTensor
from torch.nn.attention import flex_attention

from lockstep.torch.recording.stand_ins.patching import giving, replace


def _fused_attention(
    query: Any,
    key: Any,
    value: Any,
    mask: Any = None,
    dropout: float = 0.0,
    causal: bool = False,
    **options: Any,
) -> Any:
    """The CPU's own has no dropout, and DTensor cannot shard it. A mask changes no shape."""
    aten = torch.ops.aten
    if query.dim() != 4:
        return aten._scaled_dot_product_attention_math(query, key, value)[0]
    if query.size(3) != value.size(3):
        fused = aten._scaled_dot_product_efficient_attention
        return fused(query, key, value, None, True, dropout, causal)[0]
    return aten._scaled_dot_product_flash_attention(query, key, value, dropout, causal)[0]


def _sync_batch_norm(layer: torch.nn.SyncBatchNorm, batch: torch.Tensor) -> torch.Tensor:
    """PyTorch's has kernels only for GPUs, so this is a plain batch norm with the same calls.

    The ranks gather each channel's mean and variance, and their counts. Backward, they add up two
    sums for each channel.
    """
    group, sums = layer.process_group, 2 * layer.num_features

    def add_up(gradient: torch.Tensor) -> None:
        dist.all_reduce(torch.empty(sums), group=group)

    if layer.training:
        gathered = torch.empty(dist.get_world_size(group) * (sums + 1))
        dist.all_gather_single(gathered, torch.empty(sums + 1), group)
    if layer.training and batch.requires_grad:
        batch = batch.view_as(batch)
        batch.register_hook(add_up)  # type: ignore[no-untyped-call]
    return torch.nn.modules.batchnorm._BatchNorm.forward(layer, batch)


def _refuse_flex_attention(*tensors: torch.Tensor) -> None:
    raise RuntimeError(
        "the recorder cannot run flex_attention, whose kernels are compiled for its mask: "
        "use scaled_dot_product_attention"
    )


def take_gpu_paths() -> None:
    setattr(torch.nn.SyncBatchNorm, "forward", _sync_batch_norm)
    ddp = torch.nn.parallel.DistributedDataParallel
    setattr(ddp, "_passing_sync_batchnorm_handle", giving(None))  # it only refuses the CPU
    torch.library.impl("aten::scaled_dot_product_attention", "AutogradCPU", _fused_attention)

    def shard_dim_alltoall(tensor: Any, gather: int, shard: int, mesh: Any, dim: int) -> Any:
        group = mesh.get_group(dim).group_name
        return torch.ops._dtensor.shard_dim_alltoall(tensor, gather, shard, group)

    replace(dist.tensor._collective_utils.shard_dim_alltoall, shard_dim_alltoall)
    replace(torch.utils._foreach_utils._get_foreach_kernels_supported_devices, giving(["cpu"]))
    setattr(flex_attention, "_validate_device", _refuse_flex_attention)
    replace(sys.modules["torch.optim.optimizer"]._get_capturable_supported_devices, giving(["cpu"]))
    sys.modules["torch.optim.optimizer"]._foreach_supported_types.append(FakeTensor)
    torch.utils._foreach_utils._foreach_supported_types.append(FakeTensor)
    torch.backends.mkldnn.enabled = False  # type: ignore[assignment]
    torch.compiler.set_stance("force_eager")
