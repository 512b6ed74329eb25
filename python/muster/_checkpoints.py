"""Follows the job's requests for checkpoints, and tells the wrapper what this worker has saved."""

from __future__ import annotations

import contextlib
import threading
import traceback
from collections.abc import Iterator
from typing import Callable

from . import _socket
from ._errors import Error
from ._wire import Message, field

# The fields of a Saving.
_ABLE, _SAVED, _FAILED, _FAILURE, _SAVED_FOR_ALL, _ROLLS_BACK = 1, 2, 3, 4, 7, 8
# The field of a Standing, and those of the Phase in it.
_PHASE, _CHECKPOINT, _CHECKPOINT_WANTED = 4, 13, 14

_MAX_FAILURE = 256


class Checkpoints:
    """One process's part in checkpoints."""

    def __init__(self, wrapper: _socket.Wrapper) -> None:
        self._wrapper = wrapper
        # changed guards following and save, and is notified when they or asked change.
        self._changed = threading.Condition()
        self._following = False
        self._save: Callable[[int], object] | None = None
        # asked is the number that the job wants, or 0, and saved the last that this process has reported.
        self._asked = 0
        self._saved = 0

    def done(self, number: int, for_all: bool = False, rollback: bool = False) -> None:
        self._tell(field(_SAVED, number) + field(_SAVED_FOR_ALL, number if for_all else 0) + field(_ROLLS_BACK, int(rollback)))
        self._saved = number

    def latest(self) -> int:
        return _phase(self._wrapper.call(field(_socket.FOLLOW, True))).integer(_CHECKPOINT)

    def wanted(self) -> int:
        if not self._following:
            self._begin_following()
        asked = self._asked
        return asked if asked > self._saved else 0

    def on_request(self, save: Callable[[int], object]) -> None:
        self._begin_following()
        with self._changed:
            if self._save is None:
                threading.Thread(target=self._serve, name=_socket.THREAD_PREFIX + "requests", daemon=True).start()
            self._save = save

    def _tell(self, saving: bytes) -> None:
        self._wrapper.call(field(_socket.SAVING, saving))

    def _begin_following(self) -> None:
        """Tells the job that this worker can save, and returns once it knows what is wanted."""
        with self._changed:
            if self._following:
                return
            self._following = True
            # A task has no checkpoints, and an attempt that has ended is asked for no more.
            with contextlib.suppress(Error):
                self._tell(field(_ABLE, True))
                standings = self._wrapper.stream(field(_socket.FOLLOW, True))
                self._asked = _phase(next(standings, Message())).integer(_CHECKPOINT_WANTED)
                threading.Thread(target=self._follow, args=(standings,), name=_socket.THREAD_PREFIX + "follow", daemon=True).start()

    def _follow(self, standings: Iterator[Message]) -> None:
        with contextlib.suppress(Error):
            for reply in standings:
                with self._changed:
                    self._asked = _phase(reply).integer(_CHECKPOINT_WANTED)
                    self._changed.notify_all()
        self._asked = 0

    def _serve(self) -> None:
        """Has each request saved, one at a time."""
        served = 0
        while True:
            with self._changed:
                while self.wanted() in (0, served):
                    self._changed.wait()
                served = self._asked
            # A save runs the script's code, so its thread is among the stacks that the client shows.
            saving = threading.Thread(target=self._run_save, args=(self._save, served), name=f"checkpoint-{served}", daemon=True)
            saving.start()
            saving.join()

    def _run_save(self, save: Callable[[int], object], number: int) -> None:
        with contextlib.suppress(Error):  # the attempt has ended meanwhile
            try:
                save(number)
            except Exception as failure:
                traceback.print_exc()
                reason = f"{type(failure).__name__}: {failure}"
                self._tell(field(_FAILED, number) + field(_FAILURE, reason[:_MAX_FAILURE]))
                return
            if self._saved < number:
                self.done(number)


def _phase(reply: Message) -> Message:
    return reply.message(_socket.STANDING).message(_PHASE)
