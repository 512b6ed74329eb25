"""The warm interpreter: it imports the modules, and then forks once for each attempt.

Its stdin is a socket to the wrapper. internal/runner/preload/server.go describes what is said on it.
"""

from __future__ import annotations

import contextlib
import gc
import json
import os
import socket
import sys
from typing import Any, Callable, NoReturn

import _muster_checks as checks
import _muster_process as process
import _muster_rendezvous as rendezvous
from _muster_imports import Imports, Sources
from _muster_variables import Variables


class _Wrapper:
    """The socket to the wrapper. It takes the place of stdin with the null device."""

    def __init__(self) -> None:
        self.socket = socket.socket(fileno=os.dup(0))
        null = os.open(os.devnull, os.O_RDONLY)
        os.dup2(null, 0)
        os.close(null)

    def settings(self) -> Any:
        with self.socket.makefile("rb") as lines:
            return json.loads(lines.readline())

    def tell(self, word: str, text: str = "") -> None:
        self.socket.sendall(f"{word} {' '.join(text.split())[:500]}\n".encode(errors="replace"))

    def refuse(self, reason: str) -> NoReturn:
        """Says why no attempt can start from this interpreter, and ends it."""
        self.tell("refused", reason)
        os._exit(0)


def serve(customize: Callable[[], None]) -> None:
    """Returns only in a fork, which by then has all that belongs to its attempt."""
    wrapper = _Wrapper()
    settings = wrapper.settings()
    if settings["probe"]:
        wrapper.tell("ready")
        os._exit(0)

    listing = process.Listing()
    listing.show([b"muster-preload", ",".join(settings["modules"]).encode()], listing.environment)
    output = process.HeldOutput()
    inherited = checks.descriptors()
    variables = Variables(settings["placing"], settings["fleeting"], lambda name: wrapper.tell("read", name), wrapper.refuse)
    imports = Imports(wrapper.refuse)
    with variables.watched(), imports.watched():
        customize()
        imports.load(settings["modules"])
    files = checks.OpenFiles(inherited, output.descriptors)
    obstacle = checks.cuda() or files.obstacle or checks.shared_memory() or checks.children() or checks.threads()
    if obstacle:
        wrapper.refuse(obstacle)
    rendezvous.hasten()
    sources = Sources()
    gc.collect()  # or each fork would soon do it, and copy most of the heap for that
    wrapper.tell("ready")

    with _await_fork(wrapper, sources) as attempt:
        stdio, changes = _receive_start(attempt)
        process.die_with_parent()
        printed = output.read()
        process.take_stdio(stdio)
        files.reopen()
        output.close()
        variables.apply(changes)
        listing.show(listing.arguments, _with_changes(listing.environment, changes, settings["path"]))
        imports.begin_attempt()
        attempt.sendall(b"started \n")
    process.replay(printed)


def _await_fork(wrapper: _Wrapper, sources: Sources) -> socket.socket:
    """Serves the wrapper's requests. In each fork it returns the socket of that fork's attempt."""
    while True:
        request, descriptors = _receive_descriptors(wrapper.socket, 1)
        if not descriptors:
            os._exit(0)
        attempt = socket.socket(fileno=descriptors[0])
        attempt.setblocking(True)  # a module may have set a default timeout
        changed = sources.changed() if request == b"c" else ""
        if changed:
            wrapper.tell("stale", changed)
            os._exit(0)
        if _fork_orphan(attempt):
            wrapper.socket.close()
            return attempt
        attempt.close()


def _receive_descriptors(source: socket.socket, count: int) -> tuple[bytes, list[int]]:
    """Receives one byte with its descriptors. socket.recv_fds would import a module that the program has not asked for."""
    byte, controls, _, _ = source.recvmsg(1, socket.CMSG_LEN(4 * count))
    return byte, [descriptor for _, _, packed in controls for descriptor in memoryview(packed).cast("i")]


def _fork_orphan(attempt: socket.socket) -> bool:
    """Forks twice, so that the guardian becomes the parent. It returns True in the new process."""
    go_between = os.fork()
    if go_between == 0:
        pid = os.fork()
        if pid == 0:
            os.setsid()
            return True
        attempt.sendall(b"pid %d\n" % pid)
        os._exit(0)
    with contextlib.suppress(ChildProcessError):  # a module may have set SIGCHLD to be ignored
        os.waitpid(go_between, 0)
    with contextlib.suppress(OSError):  # the attempt may have been called off
        attempt.sendall(b"orphaned \n", socket.MSG_NOSIGNAL)
    return False


def _receive_start(attempt: socket.socket) -> tuple[list[int], dict[bytes, bytes | None]]:
    """Waits for the attempt's standard files, and for its variables. One that has no value is to be removed."""
    _, stdio = _receive_descriptors(attempt, 3)
    if len(stdio) != 3:  # the attempt has been called off
        os._exit(0)
    with attempt.makefile("rb") as rest:
        entries = [entry.partition(b"=") for entry in rest.read().split(b"\0") if entry]
    return stdio, {name: value if has_value else None for name, has_value, value in entries}


def _with_changes(environment: list[bytes], changes: dict[bytes, bytes | None], path: str) -> list[bytes]:
    """Returns the environment with which a cold start would have begun."""
    changes = {**changes, b"PYTHONPATH": os.fsencode(path) or None}
    kept = [entry for entry in environment if entry.partition(b"=")[0] not in changes]
    return kept + [name + b"=" + value for name, value in changes.items() if value is not None]


if sys.version_info < (3, 9):  # noqa: UP036
    raise RuntimeError("it needs Python 3.9 or later")
