"""For training loops on torch.distributed."""

from __future__ import annotations

import torch
import torch.distributed as dist

import muster

__all__ = ["checkpoint_wanted"]


def checkpoint_wanted(device: torch.device | None = None) -> int:
    """Is muster.checkpoint_wanted with the same answer on every rank. All ranks must call it at the same step.

    It costs an all-reduce of one number: on the CPU if the process group has gloo, and else on device, which is by default the
    current CUDA device. Outside Muster it costs nothing.
    """
    wanted = muster.checkpoint_wanted()
    if not (muster.active() and dist.is_available() and dist.is_initialized()):
        return wanted
    highest = torch.tensor(wanted, dtype=torch.int64, device="cpu" if "gloo" in dist.get_backend() else device or "cuda")
    dist.all_reduce(highest, op=dist.ReduceOp.MAX)
    return int(highest.item())
