"""Small values that all workers share."""

from __future__ import annotations

from datetime import timedelta

from . import _socket
from ._errors import Error, Timeout, error
from ._wire import field


class Keys:
    """The keys of the job, or of the running generation. A read sees every write that has returned.

    A value is text or bytes, of up to 64 KiB. Outside Muster the keys are those of this process alone.
    """

    def __init__(self, wrapper: _socket.Wrapper | None, scoped: bool = False) -> None:
        self._wrapper = wrapper
        self._scoped = scoped
        self._local: dict[str, bytes] = {}
        #: The keys that last only as long as the running generation.
        self.generation: Keys = self if scoped else Keys(wrapper, scoped=True)

    def get(self, key: str) -> str | None:
        """Returns a key's value, or None if it is not set."""
        value = self.get_bytes(key)
        return None if value is None else _text(value)

    def get_bytes(self, key: str) -> bytes | None:
        """Is get for a value that is not text."""
        try:
            return self._do("get", key)
        except Error as failure:
            if failure.kind != "no_key":
                raise
            return None

    def wait(self, key: str, timeout: float | timedelta | None = None) -> str:
        """Returns a key's value as soon as it is set. Raises Timeout after that many seconds."""
        return _text(self.wait_bytes(key, timeout))

    def wait_bytes(self, key: str, timeout: float | timedelta | None = None) -> bytes:
        """Is wait for a value that is not text."""
        limit = None if timeout is None else _socket.seconds(timeout, "timeout")
        try:
            return self._do("wait", key, timeout=limit)
        except Timeout:
            raise error("timed_out", f"the key {key!r} was not set within {limit:g}s") from None

    def set(self, key: str, value: str | bytes) -> None:
        self._do("set", key, _bytes(value))

    def create(self, key: str, value: str | bytes) -> bool:
        """Sets a key if it is not set, and returns whether it did."""
        return self.cas(key, None, value)

    def cas(self, key: str, old: str | bytes | None, value: str | bytes) -> bool:
        """Sets a key if it holds old, and returns whether it did. None stands for a key that is not set."""
        try:
            self._do("swap", key, _bytes(value), None if old is None else _bytes(old))
        except Error as failure:
            if failure.kind != "conflict":
                raise
            return False
        return True

    def delete(self, key: str) -> None:
        """Removes a key if it is set."""
        self._do("delete", key)

    def _do(self, verb: str, key: str, value: bytes = b"", old: bytes | None = None, timeout: float | None = None) -> bytes:
        if self._wrapper is None:
            return self._do_locally(verb, key, value, old)
        call = field(1, verb) + field(2, self._scoped) + field(4, field(1, str(key)) + field(2, value))
        if old is not None:
            call += field(5, old)
        return self._wrapper.call(field(_socket.ENTRY, call), timeout).blob(_socket.VALUE)

    def _do_locally(self, verb: str, key: str, value: bytes, old: bytes | None) -> bytes:
        present = self._local.get(key)
        if verb in ("get", "wait") and present is None:
            raise error("no_key", f"the key {key!r} is not set, and outside Muster no other process can set it")
        if verb == "swap" and present != old:
            raise error("conflict", f"the key {key!r} holds something else")
        if verb in ("set", "swap"):
            self._local[key] = value
        elif verb == "delete":
            self._local.pop(key, None)
        return present or b""


def _bytes(value: str | bytes) -> bytes:
    if isinstance(value, str):
        return value.encode(errors="surrogateescape")
    if not isinstance(value, (bytes, bytearray, memoryview)):
        raise TypeError(f"a value is str or bytes, not {type(value).__name__}; convert it with str() or json.dumps()")
    return bytes(value)


def _text(value: bytes) -> str:
    return value.decode(errors="surrogateescape")
