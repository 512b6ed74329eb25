"""Looks for what the imports have left that forks would share or lack. A check returns the obstacle, or an empty string."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import os
import stat
import sys
import time

_ADVICE = "; preload only what that module imports"
_CUDA_ERROR_NOT_INITIALIZED = 3
# The allocator starts its thread again in a fork.
_HARMLESS_THREADS = {"jemalloc_bg_thd"}
# A thread that has been joined stays listed for a moment, and nothing announces its end.
_THREAD_LOOKS, _THREAD_PAUSE_SECONDS = 20, 0.01


def cuda() -> str:
    """Asks CUDA's driver whether it has been started, if it is loaded at all. The question does not start it."""
    try:
        driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    except OSError:
        return ""
    if driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == _CUDA_ERROR_NOT_INITIALIZED:
        return ""
    return "a module starts CUDA as it is imported" + _ADVICE


def threads() -> str:
    """A fork has no other threads. Libraries that know this, such as OpenBLAS, end theirs at a fork, so one is made first."""
    threading = sys.modules.get("threading")
    if threading and threading.active_count() > 1:
        return f"a module starts the thread {threading.enumerate()[-1].name} as it is imported" + _ADVICE
    trial = os.fork()
    if trial == 0:
        os._exit(0)
    with contextlib.suppress(ChildProcessError):
        os.waitpid(trial, 0)
    for _ in range(_THREAD_LOOKS):
        others = [task for task in os.listdir("/proc/self/task") if int(task) != os.getpid()]
        if {_read(f"/proc/self/task/{task}/comm").strip() for task in others} <= _HARMLESS_THREADS:
            return ""
        time.sleep(_THREAD_PAUSE_SECONDS)
    return "a module starts threads in compiled code as it is imported, as a parallel computation does" + _ADVICE


def children() -> str:
    try:
        running = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None
    except ChildProcessError:
        return ""
    return "a module starts a process as it is imported" + _ADVICE if running else ""


def shared_memory() -> str:
    """Finds memory without a file, such as a lock of multiprocessing, that all attempts would have in common."""
    for line in _read("/proc/self/maps").splitlines():
        if line.split()[1] == "rw-s" and line.endswith("(deleted)"):
            return "a module makes shared memory or a lock of multiprocessing as it is imported" + _ADVICE
    return ""


def descriptors() -> set[int]:
    listed = {int(name) for name in os.listdir("/proc/self/fd")}
    return {descriptor for descriptor in listed if os.path.lexists(f"/proc/self/fd/{descriptor}")}  # not that of the listing


class OpenFiles:
    """The files that the modules have left open. Each fork opens them again, or all would share one position."""

    def __init__(self, inherited: set[int], held_output: dict[int, int]) -> None:
        self.obstacle = ""
        self._positions: dict[int, int] = {}
        # The copies that modules have made of stdout and stderr, each with the number of its original.
        self._copies: dict[int, int] = {}
        if not all(os.path.sameopenfile(stream, held) for stream, held in held_output.items()):
            self.obstacle = "a module redirects stdout or stderr as it is imported" + _ADVICE
        for descriptor in descriptors() - inherited:
            status = os.fstat(descriptor)
            streams = [stream for stream in held_output if os.path.sameopenfile(descriptor, stream)]
            if streams:
                self._copies[descriptor] = streams[0]
            elif stat.S_ISREG(status.st_mode) and status.st_nlink > 0:
                self._positions[descriptor] = os.lseek(descriptor, 0, os.SEEK_CUR)
            elif not stat.S_ISCHR(status.st_mode) and not stat.S_ISDIR(status.st_mode):
                self.obstacle = f"a module leaves {os.readlink(f'/proc/self/fd/{descriptor}')} open as it is imported" + _ADVICE

    def reopen(self) -> None:
        for descriptor, stream in self._copies.items():
            os.dup2(stream, descriptor, os.get_inheritable(descriptor))
        for descriptor, position in self._positions.items():
            own = os.open(f"/proc/self/fd/{descriptor}", fcntl.fcntl(descriptor, fcntl.F_GETFL) & ~os.O_NOFOLLOW)
            os.lseek(own, position, os.SEEK_SET)
            os.dup2(own, descriptor, os.get_inheritable(descriptor))
            os.close(own)


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:  # a thread may have ended
        return ""
