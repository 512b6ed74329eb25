"""A data-parallel training loop on gloo that survives failures, hangs, pre-emption and changes of size.

    muster torchrun --nproc-per-node 4 --max-restarts 3 examples/gloo/train.py /tmp/checkpoints

Every node must see the folder. Rank 0 saves for all, so a group of any size can resume. Each step's data depends only on the
step, and the ranks share it out. So any run at one size ends with the same weights, and other sizes differ only by rounding.
"""

import hashlib
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.elastic.multiprocessing.errors import record

import muster
import muster.torch

STEPS = int(os.environ.get("STEPS", 1500))
STEPS_PER_CHECKPOINT = 100
BATCH_SIZE = 240


def train_step(model: torch.nn.Module, optimizer: torch.optim.Optimizer, step: int) -> float:
    """Returns the loss of the whole batch."""
    batch = torch.randn(BATCH_SIZE, 16, generator=torch.Generator().manual_seed(step))
    inputs = batch[dist.get_rank() :: dist.get_world_size()]
    optimizer.zero_grad()
    loss = (model(inputs) - inputs.sin().sum(dim=1, keepdim=True)).square().sum() / BATCH_SIZE
    loss.backward()
    for tensor in [loss.detach(), *(parameter.grad for parameter in model.parameters())]:
        dist.all_reduce(tensor)
    optimizer.step()
    return loss.item()


def save(folder: Path, step: int, state: dict[str, object]) -> None:
    """A half-written file does no harm: the job records a checkpoint only when every rank has said that it is done."""
    if dist.get_rank() == 0:
        torch.save(state, folder / f"step-{step}.pt")
        recorded = muster.checkpoint_latest()
        for file in folder.glob("step-*.pt"):
            if int(file.stem.removeprefix("step-")) < recorded:
                file.unlink()
    muster.checkpoint_done(step)


@record
def main(folder: Path) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(16, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

    resumed = int(os.environ.get("MUSTER_CHECKPOINT", "0"))
    if resumed:
        saved = torch.load(folder / f"step-{resumed}.pt")
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])

    folder.mkdir(parents=True, exist_ok=True)
    for step in range(resumed + 1, STEPS + 1):
        loss = train_step(model, optimizer, step)
        muster.progress(step, STEPS, f"loss {loss:.4f}")
        # The job asks for a checkpoint before it grows, and before a node leaves.
        if muster.torch.checkpoint_wanted() or step % STEPS_PER_CHECKPOINT == 0:
            save(folder, step, {"model": model.state_dict(), "optimizer": optimizer.state_dict()})

    if dist.get_rank() == 0:
        weights = torch.cat([parameter.detach().flatten() for parameter in model.parameters()])
        print("weights", hashlib.sha256(repr(weights.tolist()).encode()).hexdigest()[:16])
        print(f"norm {weights.norm():.3f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
