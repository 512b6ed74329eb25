"""A data-parallel training loop on gloo, with checkpoints. It runs under torchrun as it is.

    muster run -n 4 --on-failure restart-all -- python examples/gloo/train.py /tmp/checkpoints

Under Muster it also reports its progress and its checkpoints, and resumes from the newest that all ranks
have saved. Each step's data depends only on the step and the rank, so any run ends with the same weights.
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.elastic.multiprocessing.errors import record

STEPS = 1500
STEPS_PER_REPORT = 20
STEPS_PER_CHECKPOINT = 100


def muster(*args: object) -> None:
    if "MUSTER_SOCKET" in os.environ:
        subprocess.run(["muster", *map(str, args)], check=True)


def train_step(model: torch.nn.Module, optimizer: torch.optim.Optimizer, step: int) -> float:
    data = torch.Generator().manual_seed(step * dist.get_world_size() + dist.get_rank())
    inputs = torch.randn(64, 16, generator=data)
    optimizer.zero_grad()
    loss = torch.nn.functional.mse_loss(model(inputs), inputs.sin().sum(dim=1, keepdim=True))
    loss.backward()
    for parameter in model.parameters():
        assert parameter.grad is not None
        dist.all_reduce(parameter.grad)
        parameter.grad /= dist.get_world_size()
    optimizer.step()
    return loss.item()


@record
def main(folder: Path) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(16, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

    def file(step: int) -> Path:
        return folder / f"step-{step}-rank-{dist.get_rank()}.pt"

    resumed = int(os.environ.get("MUSTER_CHECKPOINT", "0"))
    if resumed:
        saved = torch.load(file(resumed))
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])

    folder.mkdir(parents=True, exist_ok=True)
    for step in range(resumed + 1, STEPS + 1):
        loss = train_step(model, optimizer, step)
        if step % STEPS_PER_REPORT == 0:
            muster("progress", step, STEPS, "--text", f"loss {loss:.4f}")
        if step % STEPS_PER_CHECKPOINT == 0:
            # A half-written file does no harm: no rank resumes from it until all have said that they are done.
            torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, file(step))
            muster("checkpoint", "done", step)

    if dist.get_rank() == 0:
        weights = torch.cat([parameter.detach().flatten() for parameter in model.parameters()])
        print("weights", hashlib.sha256(repr(weights.tolist()).encode()).hexdigest()[:16])
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
