"""Keeps fake tensors from leaving the rank's process."""

import os
from concurrent.futures import Future
from typing import Any

import torch
from torch.distributed.checkpoint import state_dict_saver

from lockstep.torch.recording.stand_ins.files import Files
from lockstep.torch.recording.stand_ins.patching import (
    change_constructor,
    giving,
    once_imported,
    replace,
    with_arguments,
)


def warning_about(files: Files) -> str:
    """For a script that has failed."""
    if not files.withheld:
        return ""
    return (
        "The recorder may be the cause. Its tensors hold no weights, so it writes, moves and "
        f"deletes no checkpoint, and has left out: {', '.join([*files.withheld][-5:])}\n"
    )


def keep_fakes_in_this_process(files: Files) -> None:
    """A checkpoint of fake tensors must never replace a real one, and a worker cannot send them."""

    def destination(file: Any) -> Any:
        if isinstance(file, (str, os.PathLike)):
            return files.keep(file)
        files.keep_open_file(file)
        return file

    def leaving_out(name: str, result: object = None) -> Any:
        return lambda *args, **kwargs: files.withheld.setdefault(name) or result

    def save_file(tensors: object, filename: Any, metadata: object = None) -> None:
        torch.save(tensors, filename)

    files.stand_in()
    for save in (torch.save, torch.export.save, torch.jit.save):
        replace(save, with_arguments(save, f=destination))
    scripted = torch.jit._script.RecursiveScriptModule
    setattr(scripted, "save", with_arguments(scripted.save, f=destination))
    replace(torch.load, with_arguments(torch.load, f=files.to_read))
    saved: Future[None] = Future()
    saved.set_result(None)
    replace(state_dict_saver.save, leaving_out("torch.distributed.checkpoint.save"))
    replace(
        state_dict_saver.async_save, leaving_out("torch.distributed.checkpoint.async_save", saved)
    )
    once_imported("safetensors.torch", lambda module: replace(module.save_file, save_file))
    once_imported(  # it deletes the shards of an earlier checkpoint before it writes its own
        "transformers.modeling_utils",
        lambda module: setattr(
            module.PreTrainedModel, "save_pretrained", leaving_out("save_pretrained")
        ),
    )
    change_constructor(
        torch.utils.data.DataLoader,
        num_workers=giving(0),
        timeout=giving(0),
        **dict.fromkeys(("pin_memory", "persistent_workers"), giving(False)),
        **dict.fromkeys(("prefetch_factor", "multiprocessing_context"), giving(None)),
    )
