"""Prints all that a script can see of how it was started, and then ends as its first argument says."""

import heavy  # isort: skip
import atexit
import ctypes
import faulthandler
import multiprocessing
import os
import resource
import signal
import sys
import threading
import time
import traceback
from pathlib import Path

# Their values differ between any two runs.
UNIQUE = ("MUSTER_SOCKET", "MUSTER_KEY", "MUSTER_ZK", "MUSTER_JOB", "MASTER_PORT", "TORCHELASTIC_ERROR_FILE", "TORCHELASTIC_RUN_ID")


def show(name: str, value: object) -> None:
    print(f"{name}: {value!r}")


def show_variables(name: str, entries: list[str]) -> None:
    for entry in sorted(entries):
        show(name, entry.partition("=")[0] if entry.startswith(UNIQUE) else entry)


def show_interpreter() -> None:
    show("main", [(name, type(value).__name__) for name, value in vars(sys.modules["__main__"]).items()])
    show("names", (__name__, __file__, __package__, __spec__ and __spec__.name))
    show("argv", (sys.argv, getattr(sys, "orig_argv", None), sys.executable))
    show("path", sys.path)
    show("options", (sys.flags, sys.warnoptions, sys._xoptions, __debug__, faulthandler.is_enabled()))
    show("modules", sorted(sys.modules))
    show("hooks", ([type(finder).__name__ for finder in sys.meta_path], sys.excepthook, sys.gettrace(), sys.getrecursionlimit()))
    show("stack", [(frame.filename, frame.name) for frame in traceback.extract_stack()])
    show("threads", [thread.name for thread in threading.enumerate()])
    for stream in sys.stdin, sys.stdout, sys.stderr:
        show("stream", (stream, type(stream.buffer), stream.errors, stream.line_buffering, stream.write_through, stream.seekable()))
    show("input", (sys.stdin is sys.__stdin__, sys.stdin.read()))
    show_variables("environ", [f"{name}={value}" for name, value in os.environ.items()])


def show_process() -> None:
    own = Path("/proc/self")
    show("folder", os.getcwd())
    show("leader", (os.getsid(0) == os.getpid(), os.getpgid(0) == os.getpid(), Path(f"/proc/{os.getppid()}/comm").read_text()))
    death_signal = ctypes.c_int()
    ctypes.CDLL(None).prctl(2, ctypes.byref(death_signal))
    show("death signal", death_signal.value)
    show("status", [line for line in (own / "status").read_text().splitlines() if line.startswith(("Name", "Umask", "SigB", "SigI"))])
    show("handlers", [getattr(signal.getsignal(number), "__name__", signal.getsignal(number)) for number in range(1, 32)])
    show("limits", [resource.getrlimit(limit) for limit in (resource.RLIMIT_NOFILE, resource.RLIMIT_STACK, resource.RLIMIT_CORE)])
    show("cgroup", (own / "cgroup").read_text())
    show("descriptors", (len(os.listdir(own / "fd")), [os.get_inheritable(number) for number in range(3)]))
    show("cmdline", (own / "cmdline").read_bytes())
    show_variables("proc environ", os.fsdecode((own / "environ").read_bytes()).split("\0"))
    show("library", (heavy.THREADS, heavy.SOURCE.read(10)))
    os.write(heavy.STDERR_COPY, b"through the copy\n")
    signal.raise_signal(signal.SIGUSR2)


def child(_: int) -> object:
    return __name__, sys.argv, sys.path, os.environ["RANK"], os.environ["PYTHONPATH"]


def end(how: str) -> None:
    if how == "raise":
        heavy.fail()
    elif how == "exit":
        sys.exit(7)
    elif how == "message":
        sys.exit("no more data")
    elif how == "thread":
        threading.Timer(0.1, print, ["a thread outlasts the script"]).start()
    elif how == "segfault":
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        ctypes.string_at(0)
    elif how.startswith("SIG"):
        signal.raise_signal(getattr(signal, how))
        time.sleep(60)
    elif how in multiprocessing.get_all_start_methods():
        pool = multiprocessing.get_context(how).Pool(1)
        seen = pool.map(child, [0])
        pool.close()
        pool.join()
        show("child", seen)


if __name__ == "__main__":
    print("started", "cold" if os.getpid() == heavy.IMPORTED_BY else "warm")
    atexit.register(print, "the script's atexit")
    show_interpreter()
    show_process()
    end(sys.argv[1])
