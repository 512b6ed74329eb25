"""Trains with DDP. At step 5, rank 2 hangs in its data loader, or with --crash raises there."""

import sys
import time

import torch
import torch.distributed as dist

import muster


def read_shard(step: int) -> torch.Tensor:
    if dist.get_rank() == 2 and step == 5:
        if "--crash" in sys.argv:
            raise ValueError("shard 17 is truncated")
        time.sleep(3600)
    return torch.randn(8, 4)


dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
for step in range(1, 10):
    model(read_shard(step)).sum().backward()
    muster.progress(step)
