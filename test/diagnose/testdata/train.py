"""Trains with DDP on gloo, until the rank CULPRIT suffers the fault FAULT after step 4.

It uses nothing of Muster's but the command `muster progress`, and that only if REPORT is set.
"""

import atexit
import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from datetime import timedelta

import torch
import torch._dynamo  # DDP would import this later, in what should be a short silence
import torch.distributed as dist
from torch.distributed.elastic.multiprocessing.errors import record
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset

FAULT = os.environ["FAULT"]
IS_CULPRIT = os.environ["RANK"] == os.environ["CULPRIT"]
LAST_GOOD_STEP = 4
FOREVER = 3600


def strikes(fault: str, step: int) -> bool:
    return fault == FAULT and IS_CULPRIT and step == LAST_GOOD_STEP + 1


def flush_slowly() -> None:
    dist.destroy_process_group()
    for line in range(200):
        print(f"uploading log {line}", file=sys.stderr)
    time.sleep(5)


def read_shard(step: int) -> torch.Tensor:
    if FAULT == "alike" and step > LAST_GOOD_STEP:
        time.sleep(FOREVER)
    if any(strikes(fault, step) for fault in ("sleep", "loader", "silent", "no-timeout")):
        time.sleep(FOREVER)
    while strikes("spin", step):
        sum(range(1000))
    if strikes("lock", step):
        lock = threading.Lock()
        with lock:
            lock.acquire()
    if strikes("gil", step):
        ctypes.PyDLL(None).sleep(FOREVER)
    if strikes("other-collective", step):
        dist.broadcast(torch.ones(3), 0)
    if strikes("sigstop", step):
        os.kill(os.getpid(), signal.SIGSTOP)
    if strikes("sigkill", step):
        os.kill(os.getpid(), signal.SIGKILL)
    if strikes("segfault", step):
        ctypes.string_at(0)
    if strikes("full-disk", step):
        with open("/dev/full", "w") as cache:
            cache.write("shard")
    if strikes("early-exit", step):
        sys.exit(0)
    if strikes("slow-exit", step) or strikes("slow-exit-unrecorded", step):
        atexit.register(flush_slowly)
        raise ValueError("bad shard")
    if strikes("exception", step):
        raise ValueError("bad shard")
    return torch.randn(8, 4)


class Shards(Dataset[torch.Tensor]):
    def __len__(self) -> int:
        return 100

    def __getitem__(self, index: int) -> torch.Tensor:
        return read_shard(index + 1)


def batches() -> Iterator[torch.Tensor]:
    if FAULT == "loader":
        return iter(DataLoader(Shards(), batch_size=None, num_workers=2, multiprocessing_context="fork"))
    return (read_shard(step) for step in range(1, 100))


def check_gradient(step: int) -> None:
    if strikes("hook", step):
        time.sleep(FOREVER)


def report(step: int) -> None:
    if os.environ.get("REPORT"):
        # On a busy machine, only the step with the fault may run out of time.
        subprocess.run(["muster", "progress", str(step), *(["--allow=5m"] if step < LAST_GOOD_STEP else [])], check=True)
    print(f"step {step} at {time.time()}")


def train() -> None:
    dist.init_process_group("gloo")
    model = DistributedDataParallel(torch.nn.Linear(4, 1))
    for step, batch in enumerate(batches(), 1):
        loss = model(batch).sum()
        loss.register_hook(lambda _, step=step: check_gradient(step))
        loss.backward()
        if not strikes("skipped-collective", step):
            dist.all_reduce(loss.detach())
        if step == LAST_GOOD_STEP and (timeout := os.environ.get("COLLECTIVE_TIMEOUT")):
            dist.distributed_c10d._set_pg_timeout(timedelta(seconds=float(timeout)))
        dist.barrier()
        report(step)


if __name__ == "__main__":
    (record(train) if FAULT == "slow-exit" else train)()
