"""Stands for a large library: it prints, holds files, has a handler and changes the environment as it is imported."""

import atexit
import multiprocessing
import os
import random
import signal
import sys

IMPORTED_BY = os.getpid()
THREADS = os.environ.get("OMP_NUM_THREADS")
SOURCE = open(__file__, "rb", buffering=0)  # noqa: SIM115
STDERR_COPY = os.dup(2)
NAMES = sorted(name for name in os.environ.copy() if name.startswith("LC_"))

print("heavy is imported")
print("heavy warns", file=sys.stderr)
os.environ["SET_BY_HEAVY"] = "yes"
atexit.register(print, "heavy's atexit")
signal.signal(signal.SIGUSR2, lambda *_: print("heavy's handler"))


def draw() -> str:
    return f"{random.random()} {multiprocessing.current_process().authkey.hex()}"


def fail() -> None:
    raise ValueError("shard 17 is truncated")
