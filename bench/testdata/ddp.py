"""Trains a small model with DistributedDataParallel on gloo, for ever. Each rank says when its first step is done."""

import os
import sys
import time

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel


def join_group() -> None:
    if os.environ["TORCHELASTIC_USE_AGENT_STORE"] != "True":
        dist.init_process_group("gloo")
        return
    # torchrun's store outlasts a restart. Without a prefix, new ranks may read the addresses of the dead ones, and never recover.
    store, rank, size = next(dist.rendezvous("env://"))
    prefix = "attempt-" + os.environ["TORCHELASTIC_RESTART_COUNT"]
    dist.init_process_group("gloo", store=dist.PrefixStore(prefix, store), rank=rank, world_size=size)


def step(model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> None:
    optimizer.zero_grad()
    model(torch.randn(32, 64)).square().mean().backward()
    optimizer.step()


def main() -> None:
    join_group()
    model = DistributedDataParallel(torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1)))
    optimizer = torch.optim.AdamW(model.parameters())
    step(model, optimizer)
    sys.stdout.write(f"stepped: restart {os.environ['TORCHELASTIC_RESTART_COUNT']}, rank {dist.get_rank()}, pid {os.getpid()}\n")
    while True:
        time.sleep(0.01)  # stands for the time on an accelerator
        step(model, optimizer)


if __name__ == "__main__":
    main()
