"""Trains with DDP and a DataLoader's workers. Rank 1 is killed in the first attempt."""

import os
import random
import signal
import sys

imported_before = "torch" in sys.modules

import numpy  # noqa: E402
import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402

import muster  # noqa: E402


def main() -> None:
    sys.stdout.write(f"draws {random.random()} {numpy.random.rand()} {torch.rand(1, dtype=torch.float64).item()}\n")
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    data = torch.utils.data.TensorDataset(torch.randn(64, 8))
    sampler = torch.utils.data.DistributedSampler(data)
    for (batch,) in torch.utils.data.DataLoader(data, 8, sampler=sampler, num_workers=1, multiprocessing_context="fork"):
        optimizer.zero_grad()
        (model(batch) - 1).square().mean().backward()
        optimizer.step()
        if os.environ["MUSTER_ATTEMPT"] == "1" and dist.get_rank() == 1:
            os.kill(os.getpid(), signal.SIGKILL)
    muster.barrier("trained")
    weights = [round(weight, 4) for weight in model.module.weight[0, :2].tolist()]
    sys.stdout.write(f"warm {imported_before}, client {muster.active()}, threads {torch.get_num_threads()}, weights {weights}\n")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
