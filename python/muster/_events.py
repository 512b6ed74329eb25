"""Turns an Event of proto/muster/v1/store.proto into its form in muster events --json."""

from __future__ import annotations

from datetime import datetime, timedelta, timezone
from typing import Any

from ._wire import Message

_TEXTS = {"type": 5, "host": 8, "cause": 10, "signal": 12, "message": 13, "stderr_tail": 14, "traceback": 20, "role": 21, "evidence": 26}
_NUMBERS = {"seq": 1, "epoch": 3, "generation": 4, "worker": 6, "attempt": 7, "pid": 9, "exit_code": 11, "size": 16, "omitted": 19}
_FLAGS = {"knock_on": 15, "undetermined": 27}
_UNIX_MICROS, _MISSING = 2, 17


def decode(event: Message) -> dict[str, Any]:
    when = datetime(1970, 1, 1, tzinfo=timezone.utc) + timedelta(microseconds=event.integer(_UNIX_MICROS))
    decoded: dict[str, Any] = {"time": when.isoformat().replace("+00:00", "Z")}
    decoded.update({name: event.text(number) for name, number in _TEXTS.items() if event.has(number)})
    decoded.update({name: event.integer(number) for name, number in _NUMBERS.items() if event.has(number)})
    decoded.update({name: True for name, number in _FLAGS.items() if event.has(number)})
    if event.has(_MISSING):
        decoded["missing"] = event.integers(_MISSING)
    return decoded
