"""Gives this process's stacks to the wrapper whenever it asks, for muster stacks and for the diagnosis of a hang."""

from __future__ import annotations

import contextlib
import sys
import threading
from types import FrameType

from . import _socket
from ._errors import Error
from ._wire import field

# These are faulthandler's limits too.
_MAX_THREADS = 100
_MAX_FRAMES = 100
_MAX_NAME = 500


def offer(wrapper: _socket.Wrapper) -> None:
    threading.Thread(target=_serve, args=(wrapper,), name=_socket.THREAD_PREFIX + "stacks", daemon=True).start()


def _serve(wrapper: _socket.Wrapper) -> None:
    # An error means that the attempt has ended, or that its wrapper takes no stacks.
    with contextlib.suppress(Error, OSError):
        for reply in wrapper.stream(field(_socket.OFFER_STACKS, True)):
            if reply.integer(_socket.STACK_WANTED):
                with contextlib.suppress(Error, OSError):  # a dump that comes too late does not end the offer
                    wrapper.call(field(_socket.STACK_DUMP, dump()))


def dump() -> str:
    """Describes the script's threads as faulthandler would, with the main thread last.

    faulthandler itself writes only to a file, and cannot leave the client's threads out.
    """
    frames = sys._current_frames()
    own = {thread.ident for thread in threading.enumerate() if thread.name.startswith(_socket.THREAD_PREFIX)}
    main = threading.main_thread().ident
    threads = sorted(frames.keys() - own, key=lambda ident: (ident == main, ident))
    return "\n".join(_describe(ident, frames[ident]) for ident in threads[-_MAX_THREADS:])


def _describe(thread: int, frame: FrameType | None) -> str:
    lines = [f"Thread 0x{thread:016x} (most recent call first):\n"]
    while frame is not None and len(lines) <= _MAX_FRAMES:
        code = frame.f_code
        lines.append(f'  File "{_escape(code.co_filename)}", line {frame.f_lineno or 0} in {_escape(code.co_name)}\n')
        frame = frame.f_back
    if frame is not None:
        lines.append("  ...\n")
    return "".join(lines)


def _escape(name: str) -> str:
    return name[:_MAX_NAME].encode("unicode_escape").decode()
