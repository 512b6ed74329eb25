"""What a script that Muster runs can tell its job, and ask of it.

    import muster

    for step in range(muster.checkpoint_latest() + 1, steps + 1):
        train(step)
        muster.progress(step, steps)
        if step % 1000 == 0:
            save(step)
            muster.checkpoint_done(step)

Every function may be called from any thread, and in a forked child. Outside Muster, reports do nothing and nothing waits.
"""

from __future__ import annotations

import atexit
import os
import pkgutil
from collections.abc import Iterator
from datetime import timedelta
from typing import Any, Callable, SupportsInt, TypeVar

from . import _checkpoints, _events, _progress, _socket, _stacks
from ._errors import Error, Invalid, PeerCompleted, Regrouped, Stopped, Timeout
from ._keys import Keys
from ._wire import field

__all__ = [
    "Error",
    "Invalid",
    "Keys",
    "PeerCompleted",
    "Regrouped",
    "Stopped",
    "Timeout",
    "active",
    "barrier",
    "checkpoint_done",
    "checkpoint_latest",
    "checkpoint_wanted",
    "emit",
    "events",
    "kv",
    "on_checkpoint",
    "progress",
]

# This package would hide a plain folder of its name, such as the muster/v1 that protoc generates from the schema.
__path__ = pkgutil.extend_path(__path__, __name__)

# The wrapper keeps a barrier's timeout, and then needs a moment to learn who is missing.
_ANSWER_SECONDS = 3.0
_MAX_NUMBER = 2**63 - 1

_Save = TypeVar("_Save", bound=Callable[[int], object])


class _Client:
    """This process's state. A forked child has none of its parent's threads, and so starts afresh."""

    def __init__(self, wrapper: _socket.Wrapper) -> None:
        self.wrapper = wrapper
        self._reset()
        os.register_at_fork(after_in_child=self._reset)
        atexit.register(lambda: self.reporter.flush())
        _socket.at_start(lambda: _stacks.offer(wrapper))

    def _reset(self) -> None:
        self.reporter = _progress.Reporter(self.wrapper)
        self.checkpoints = _checkpoints.Checkpoints(self.wrapper)


_wrapper = _socket.Wrapper.find()
_client = _Client(_wrapper) if _wrapper else None

#: The keys that all workers share. kv.generation has those that last only as long as the running generation.
kv = Keys(_wrapper)


def active() -> bool:
    """Returns whether Muster runs this process."""
    return _client is not None


def progress(step: SupportsInt = 0, total: SupportsInt | None = None, text: str = "", *, allow: float | timedelta = 0) -> None:
    """Shows how far this worker has come, and that it is not hung. It never blocks. Without a step it keeps the last one.

    The next report may take allow seconds, if that is more than the job's progress timeout.
    """
    done, whole = int(step), 0 if total is None else int(total)
    if not (0 <= done <= _MAX_NUMBER and 0 <= whole <= _MAX_NUMBER):
        raise Invalid(f"step {done} of {whole} is out of range; count from 0", "invalid")
    allowed = _socket.seconds(allow, "allow") if allow else 0.0
    if _client:
        _client.reporter.report(done, whole, str(text), allowed)


def barrier(name: str, timeout: float | timedelta | None = None, *, own_role: bool = False) -> None:
    """Waits until every member of the running generation, or of this worker's role, waits at the barrier of this name.

    Raises Regrouped if the generation ends, PeerCompleted if a member has completed, and Timeout, which names who is missing.
    """
    limit = None if timeout is None else _socket.seconds(timeout, "timeout")
    if not _client:
        return
    role = os.environ.get("MUSTER_ROLE", "") if own_role else ""
    call = field(2, field(1, str(name)) + field(2, role))
    if limit is not None:
        call += field(3, max(int(limit * 1e9), 1))
        limit += _ANSWER_SECONDS
    _client.wrapper.call(field(_socket.BARRIER, call), limit)


def checkpoint_done(number: SupportsInt, *, for_all: bool = False, rollback: bool = False) -> None:
    """Says that this worker has saved a checkpoint, with for_all on behalf of every worker. Numbers start at 1 and grow, like steps.

    One below the recorded checkpoint makes the wrapper warn and changes nothing, unless rollback is set.
    """
    if not 1 <= int(number) <= _MAX_NUMBER:
        raise Invalid(f"a checkpoint's number is 1 or more, such as the step that was saved, and not {number}", "invalid")
    if _client:
        _client.checkpoints.done(int(number), for_all, rollback)


def checkpoint_wanted() -> int:
    """Returns the number of the checkpoint that the job asks for, or 0 if it asks for none or this process has saved it.

    The first call tells the job that this worker saves on request. Later ones only read a variable. Ranks hear of a request
    at different steps, so those that save together must agree first, as muster.torch.checkpoint_wanted does.
    """
    return _client.checkpoints.wanted() if _client else 0


def checkpoint_latest() -> int:
    """Returns the newest checkpoint that all workers have saved, or 0. Older ones are no longer needed."""
    return _client.checkpoints.latest() if _client else 0


def on_checkpoint(save: _Save) -> _Save:
    """Has save called with the wanted number, on a thread of its own, whenever the job asks for a checkpoint.

    A return counts as checkpoint_done. An exception fails the request, and not the worker. It replaces any earlier function,
    and can be used as a decorator.
    """
    if _client:
        _client.checkpoints.on_request(save)
    return save


def emit(name: str, message: str = "") -> None:
    """Adds an event of the type custom to the job's history, and returns when it is stored."""
    if _client:
        _client.wrapper.call(field(_socket.EMIT, field(13, str(message)) + field(22, str(name))))


def events() -> Iterator[dict[str, Any]]:
    """Yields the events that are meant for workers, from this attempt's start until the job or the attempt ends."""
    if not _client:
        return
    try:
        for reply in _client.wrapper.stream(field(_socket.NOTICES, True)):
            yield _events.decode(reply.message(_socket.NOTICE))
    except Stopped:
        return
