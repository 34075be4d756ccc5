"""Keeps fake tensors from leaving the rank's process."""

from concurrent.futures import Future

import torch
from torch.distributed.checkpoint import state_dict_saver

from lockstep.torch.recording.stand_ins.patching import (
    change_constructor,
    giving,
    once_imported,
    replace,
)


def keep_fakes_in_this_process() -> None:
    """A checkpoint of fake tensors must never replace a real one, and a worker cannot send them."""
    replace(torch.save, giving(None))
    replace(state_dict_saver.save, giving(None))
    saved: Future[None] = Future()
    saved.set_result(None)
    replace(state_dict_saver.async_save, giving(saved))
    once_imported("safetensors.torch", lambda module: replace(module.save_file, giving(None)))
    once_imported(  # it deletes the shards of an earlier checkpoint before it writes its own
        "transformers.modeling_utils",
        lambda module: setattr(module.PreTrainedModel, "save_pretrained", giving(None)),
    )
    change_constructor(
        torch.utils.data.DataLoader,
        num_workers=giving(0),
        timeout=giving(0),
        **dict.fromkeys(("pin_memory", "persistent_workers"), giving(False)),
        **dict.fromkeys(("prefetch_factor", "multiprocessing_context"), giving(None)),
    )
