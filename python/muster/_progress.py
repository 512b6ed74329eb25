"""Carries progress reports to the wrapper, without making the script wait."""

from __future__ import annotations

import os
import threading
import time
from typing import NamedTuple

from . import _socket
from ._errors import Error
from ._wire import field

# The least time between two reports that the thread sends.
_INTERVAL = 0.1
# The intervals without a report after which the thread waits to be woken.
_PACED_TURNS = 100
# A report that has waited for this long shows that the thread gets no turn.
_OVERDUE = 0.25
# As in job/limits.go.
_MAX_TEXT = 1024


class _Report(NamedTuple):
    step: int
    total: int
    text: str
    allow: float
    made: float

    def request(self) -> bytes:
        progress = field(1, self.step) + field(2, self.total) + field(3, self.text[:_MAX_TEXT]) + field(6, int(self.allow * 1e9))
        order = field(1, os.getpid()) + field(2, int(self.made * 1e9))
        return field(_socket.PROGRESS, progress) + field(_socket.ORDER, order)


class Reporter:
    """Keeps the latest report, which a thread of its own sends. It never waits for a lock, so a signal handler may report too.

    That thread cannot run while native code holds the interpreter's lock. So the caller itself also posts a report that
    asks for more time, the first one, and any that follows an overdue one.
    """

    def __init__(self, wrapper: _socket.Wrapper) -> None:
        self._wrapper = wrapper
        self._latest = _Report(0, 0, "", 0, 0)
        # The last report that the wrapper has acknowledged, and the allowance of the last that was sent in either way.
        self._delivered = self._latest
        self._allowed = 0.0
        # The thread waits on this lock, and a report releases it.
        self._bell = threading.Lock()
        self._bell.acquire()
        # Whoever gets this lock starts the thread.
        self._unstarted = threading.Lock()

    def report(self, step: int, total: int, text: str, allow: float) -> None:
        before, now = self._latest, time.monotonic()
        if not step and not total:
            # The wrapper does the same, but may never see the report before this one.
            step, total, text = before.step, before.total, text or before.text
        # After a long step the processor's caches are cold, and each call saved here counts.
        report = self._latest = tuple.__new__(_Report, (step, total, text, allow, now))
        first = not before.made and self._unstarted.acquire(blocking=False)
        overdue = before is not self._delivered and now - before.made > _OVERDUE
        if first or overdue or allow > self._allowed:
            self._allowed = allow
            self._wrapper.post(report.request())
        if first:
            threading.Thread(target=self._send_all, name=_socket.THREAD_PREFIX + "progress", daemon=True).start()
        if self._bell.locked():
            try:  # noqa: SIM105, since contextlib.suppress would double the cost of a report
                self._bell.release()
            except RuntimeError:  # another thread has just done so
                pass

    def flush(self) -> None:
        """Posts the latest report, if the thread has not got to it."""
        if self._latest is not self._delivered:
            self._wrapper.post(self._latest.request())

    def _send_all(self) -> None:
        """Also sends the reports that were posted, since a post can be lost."""
        while True:
            self._await_report()
            report = self._latest
            self._allowed = report.allow
            try:
                self._wrapper.call(report.request())
                self._delivered = report
            except (Error, OSError):
                pass  # the attempt has ended, or this process is out of descriptors for now
            time.sleep(_INTERVAL)

    def _await_report(self) -> None:
        """Keeps its pace for a while before it blocks: to wake a thread would cost the script more than all the rest of a report."""
        for _ in range(_PACED_TURNS):
            if self._bell.acquire(blocking=False):
                return
            time.sleep(_INTERVAL)
        self._bell.acquire()
