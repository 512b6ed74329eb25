"""Notices which of an attempt's variables the modules read while they are imported."""

from __future__ import annotations

import contextlib
import os
from collections import deque
from collections.abc import Iterator
from typing import Any, Callable


class Variables:
    """The variables in which attempts differ.

    One that places the attempt, such as RANK, ties the interpreter to attempts with the same value if it is read. One that is
    fleeting, such as MASTER_PORT, never has the same value again, so that reading it makes the interpreter useless.
    """

    def __init__(self, placing: list[str], fleeting: list[str], tell: Callable[[str], None], refuse: Callable[[str], None]) -> None:
        self._unread = set(placing)
        self._fleeting = set(fleeting)
        self._tell = tell
        self._refuse = refuse
        self._written: set[str] = set()
        # What is yet to come of a pass over the whole environment.
        self._passing: deque[Any] = deque()

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        """Sees all that goes through os.environ, os.environb and os.getenv meanwhile."""
        environ: Any = type(os.environ)
        get, put, iterate = environ.__getitem__, environ.__setitem__, environ.__iter__

        def watched_get(mapping: Any, name: Any) -> Any:
            self._note_read(name)
            return get(mapping, name)

        def watched_put(mapping: Any, name: Any, value: Any) -> None:
            put(mapping, name, value)
            self._written.add(os.fsdecode(name))

        def watched_iterate(mapping: Any) -> Any:
            self._passing = deque(iterate(mapping))
            return iterate(mapping)

        environ.__getitem__, environ.__setitem__, environ.__iter__ = watched_get, watched_put, watched_iterate
        try:
            yield
        finally:
            environ.__getitem__, environ.__setitem__, environ.__iter__ = get, put, iterate

    def _note_read(self, key: Any) -> None:
        # A copy of the whole environment does not count. Many libraries make one, to run a program with it.
        if self._passing and self._passing[0] == key:
            self._passing.popleft()
            return
        name = os.fsdecode(key) if isinstance(key, bytes) else key
        if name in self._written:
            return
        if name in self._fleeting:
            self._refuse(f"a module reads {name} as it is imported, and that is new in each attempt; preload only what it imports")
        if name in self._unread:
            self._unread.remove(name)
            self._tell(name)

    def apply(self, changes: dict[bytes, bytes | None]) -> None:
        """Gives this process its attempt's values. What a module has set stays, as it would after a cold start."""
        for name, value in changes.items():
            if os.fsdecode(name) in self._written:
                continue
            if value is None:
                os.environb.pop(name, None)
            else:
                os.environb[name] = value
