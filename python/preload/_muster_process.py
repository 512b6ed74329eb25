"""Gives a fork what the kernel gives to a new command: its streams, its death with the guardian, and its entry in ps."""

from __future__ import annotations

import contextlib
import ctypes
import io
import os
import signal
import sys
from typing import Any

_PR_SET_PDEATHSIG, _PR_SET_MM, _PR_SET_MM_MAP = 1, 35, 14
_MFD_CLOEXEC = 1

_libc = ctypes.CDLL(None)
_libc.prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]
_libc.sbrk.argtypes = [ctypes.c_ssize_t]
_libc.sbrk.restype = ctypes.c_size_t
_libc.malloc.argtypes = [ctypes.c_size_t]
_libc.malloc.restype = ctypes.c_size_t


def die_with_parent() -> None:
    _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def take_stdio(descriptors: list[int]) -> None:
    """Makes three descriptors the standard ones. Stdout and stderr are pipes as before, so their objects stay."""
    for standard, descriptor in enumerate(descriptors):
        os.dup2(descriptor, standard)
        os.close(descriptor)
    # The old object remembers that it is no terminal, and cannot seek.
    old: Any = sys.__stdin__
    binary: Any = open(0, "rb", closefd=False)  # noqa: SIM115
    binary.raw.name = "<stdin>"
    by_line = binary.isatty() and not old.write_through
    new: Any = io.TextIOWrapper(binary, old.encoding, old.errors, "\n", line_buffering=by_line, write_through=old.write_through)
    new.mode = "r"
    if sys.stdin is old:
        sys.stdin = new
    vars(sys)["__stdin__"] = new


class HeldOutput:
    """Keeps what the imports print, such as warnings, so that each attempt can print it as a cold start would."""

    def __init__(self) -> None:
        #: For stdout and stderr, the file in memory that takes their place. Some builds of Python lack os.memfd_create.
        self.descriptors = {stream: _libc.memfd_create(b"output", _MFD_CLOEXEC) for stream in (1, 2)}
        for stream, held in self.descriptors.items():
            os.dup2(held, stream)

    def read(self) -> dict[int, bytes]:
        return {stream: os.pread(held, os.fstat(held).st_size, 0) for stream, held in self.descriptors.items()}

    def close(self) -> None:
        for held in self.descriptors.values():
            os.close(held)


def replay(printed: dict[int, bytes]) -> None:
    for stream, text in printed.items():
        with contextlib.suppress(OSError), open(stream, "wb", closefd=False) as file:
            file.write(text)


class _MemoryMap(ctypes.Structure):
    """The kernel's struct prctl_mm_map."""

    _fields_ = (
        ("code_and_data", ctypes.c_uint64 * 4),
        ("start_brk", ctypes.c_uint64),
        ("brk", ctypes.c_uint64),
        ("start_stack", ctypes.c_uint64),
        ("arguments_and_environment", ctypes.c_uint64 * 4),
        ("auxv", ctypes.c_void_p),
        ("auxv_size", ctypes.c_uint32),
        ("exe_fd", ctypes.c_int32),
    )


class Listing:
    """What /proc, and so ps, shows as a process's arguments and environment."""

    def __init__(self) -> None:
        self.arguments = _read("cmdline").split(b"\0")[:-1]
        self.environment = _read("environ").split(b"\0")[:-1]

    def show(self, arguments: list[bytes], environment: list[bytes]) -> None:
        """Points the kernel at new texts. Where it does not allow that, the old ones stay, which harms no program."""
        line, variables = (b"".join(text + b"\0" for text in texts) for texts in (arguments, environment))
        start = _libc.malloc(len(line + variables))  # it must outlast the interpreter's own end
        ctypes.memmove(start, line + variables, len(line + variables))
        middle = start + len(line)
        # The call sets the whole layout, so the rest is repeated. The keys are the numbers of the fields in proc(5).
        status = dict(enumerate(_read("stat").rpartition(b")")[2].split(), start=3))
        layout = _MemoryMap(
            code_and_data=tuple(int(status[number]) for number in (26, 27, 45, 46)),
            start_brk=int(status[47]),
            start_stack=int(status[28]),
            arguments_and_environment=(start, middle, middle, middle + len(variables)),
            exe_fd=-1,
        )
        # The heap's end may move between the look and the call, and the kernel must not be left with the old one.
        while layout.brk != _libc.sbrk(0):
            layout.brk = _libc.sbrk(0)
            _libc.prctl(_PR_SET_MM, _PR_SET_MM_MAP, ctypes.addressof(layout), ctypes.sizeof(layout), 0)


def _read(name: str) -> bytes:
    with open("/proc/self/" + name, "rb") as file:
        return file.read()
