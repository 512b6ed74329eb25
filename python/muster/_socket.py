"""Calls to the wrapper, each on a connection of its own. docs/socket.md describes the protocol."""

from __future__ import annotations

import contextlib
import os
import socket
import sys
import time
from collections.abc import Generator, Iterator
from datetime import timedelta
from typing import Callable

from ._errors import error
from ._wire import Message, field, read_varint, varint

# The fields of a Call.
_KEY, FOLLOW, NOTICES, PROGRESS, BARRIER, ENTRY, EMIT, SAVING, OFFER_STACKS, STACK_DUMP, ORDER = 1, 2, 4, 6, 7, 8, 9, 10, 15, 16, 17
# The fields of a Reply.
STANDING, NOTICE, _DONE, _ERROR, VALUE, STACK_WANTED = 1, 3, 4, 5, 6, 8

# The wrapper hangs up on a larger call without a word.
_MAX_CALL_BYTES = 20 << 20
# A longer time counts as this one, which still fits into a timeout of a socket.
_MAX_SECONDS = 24 * 24 * 3600.0
_MIN_SECONDS = 0.001

# The name of each thread that the client starts for itself begins with this.
THREAD_PREFIX = "muster-client-"
# sys.modules has this while --preload imports modules, which is before there is an attempt.
_PRELOADER = "_muster_preload"


def at_start(action: Callable[[], object]) -> None:
    """Does an action now, or in a warm interpreter when an attempt starts from it."""
    if _PRELOADER in sys.modules:
        sys.modules[_PRELOADER].at_start(action)
    else:
        action()


class Wrapper:
    """The wrapper of this process. Any number of threads may call it at once."""

    def __init__(self, address: str, key: str) -> None:
        self._aim(address, key)
        self._connections: set[socket.socket] = set()
        os.register_at_fork(after_in_child=self._close_inherited)

    @staticmethod
    def find() -> Wrapper | None:
        """Returns the wrapper that the environment names, or None outside Muster."""
        if _PRELOADER in sys.modules:
            wrapper = Wrapper("", "")
            at_start(wrapper._aim_by_environment)
            return wrapper
        address = os.environ.get("MUSTER_SOCKET")
        return Wrapper(address, os.environ.get("MUSTER_KEY", "")) if address else None

    def _aim(self, address: str, key: str) -> None:
        # Go writes the address of an abstract socket with @ for its leading zero byte.
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._key = field(_KEY, key)

    def _aim_by_environment(self) -> None:
        self._aim(os.environ["MUSTER_SOCKET"], os.environ["MUSTER_KEY"])

    def _close_inherited(self) -> None:
        """The wrapper ends a call when its connection closes, which a child's copy would prevent."""
        while self._connections:
            self._connections.pop().close()

    def _frame(self, request: bytes) -> bytes:
        if not self._address:  # a warm interpreter sees this read, and has its attempts start cold
            self._aim_by_environment()
        call = self._key + request
        if len(call) > _MAX_CALL_BYTES:
            raise error("invalid", f"{len(call)} bytes are past the limit of any call; keep large data in a file, and share its path")
        return varint(len(call)) + call

    def post(self, request: bytes) -> None:
        """Makes a small call if that is possible without waiting, and does not read its reply."""
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
            connection.setblocking(False)
            connection.connect(self._address)
            connection.send(self._frame(request), _no_sigpipe())

    def call(self, request: bytes, timeout: float | None = None) -> Message:
        """Makes a call, and returns its first reply."""
        with contextlib.closing(self.stream(request, timeout)) as replies:
            return next(replies, Message())

    def stream(self, request: bytes, timeout: float | None = None) -> Generator[Message, None, None]:
        """Makes a call, and yields its replies but for the last. The timeout is for all of them together."""
        frame = self._frame(request)
        deadline = None if timeout is None else time.monotonic() + timeout
        connection = socket.socket(socket.AF_UNIX)
        self._connections.add(connection)
        try:
            # None undoes the script's socket.setdefaulttimeout. With 0 the socket would not wait at all.
            connection.settimeout(None if timeout is None else max(timeout, _MIN_SECONDS))
            connection.connect(self._address)
            connection.sendall(frame, _no_sigpipe())
            for reply in _replies(connection, deadline):
                if reply.has(_ERROR):
                    trouble = reply.message(_ERROR)
                    raise error(trouble.text(1), trouble.text(2))
                if reply.integer(_DONE):
                    return
                yield reply
            raise error("fenced", "the wrapper no longer serves this attempt")
        except OSError as cause:
            if type(cause) is socket.timeout and deadline is not None and time.monotonic() >= deadline:
                raise error("timed_out", f"the call timed out after {timeout:g}s") from None
            if cause.errno is None:  # the wrapper's Timeout, or an exception of the script's signal handler
                raise
            raise error("fenced", f"the wrapper no longer serves this attempt: {cause}") from None
        finally:
            self._connections.discard(connection)
            connection.close()


def _no_sigpipe() -> int:
    """Returns the flag that keeps a wrapper which has gone from killing a script that has restored SIGPIPE."""
    return getattr(socket, "MSG_NOSIGNAL", 0)


def _replies(connection: socket.socket, deadline: float | None) -> Iterator[Message]:
    """Yields the messages of a connection until it closes."""
    received = bytearray()
    while True:
        frame = _take_frame(received)
        if frame is not None:
            yield Message(frame)
            continue
        if deadline is not None:
            connection.settimeout(max(deadline - time.monotonic(), _MIN_SECONDS))
        more = connection.recv(1 << 16)
        if not more:
            return
        received += more


def _take_frame(received: bytearray) -> bytes | None:
    """Removes the first message from what has been received, if it is whole."""
    try:
        size, start = read_varint(received, 0)
    except IndexError:
        return None
    if len(received) < start + size:
        return None
    frame = bytes(received[start : start + size])
    del received[: start + size]
    return frame


def seconds(duration: float | timedelta, name: str) -> float:
    """Reads an argument that is a number of seconds or a timedelta."""
    value = duration.total_seconds() if isinstance(duration, timedelta) else float(duration)
    if not value >= 0:
        raise error("invalid", f"{name} is {duration}; give a number of seconds that is not negative")
    return min(value, _MAX_SECONDS)
