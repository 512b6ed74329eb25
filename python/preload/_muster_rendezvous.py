"""Keeps a rank from losing half a second at init_process_group.

Rank 0 hosts PyTorch's store. A rank that comes a moment before the store listens is refused, and PyTorch then sleeps for about half a
second, which is longer than all the rest of a warm start. So such a rank first waits for the store itself, with far shorter pauses.

A cold start imports this module too, so at first it imports nothing that Python does not have already.
"""

from __future__ import annotations

import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# By this time the pauses have grown as long as PyTorch's, whose own retries and errors then take over.
_LIMIT_SECONDS = 2.0
_FIRST_PAUSE_SECONDS, _PAUSE_GROWTH = 0.002, 1.2


def hasten() -> bool:
    """Adds the wait to PyTorch's handler for env://. It returns False if that has not been imported."""
    handlers = getattr(sys.modules.get("torch.distributed.rendezvous"), "_rendezvous_handlers", {})
    handler = handlers.get("env")
    if handler is None:
        return False

    def handle(url: str, **options: Any) -> Any:
        # The URL has the rank if the script has given one.
        query = dict(pair.partition("=")[::2] for pair in url.partition("?")[2].split("&"))
        if query.get("rank", os.environ.get("RANK", "0")) != "0":
            _await_store(os.environ.get("MASTER_ADDR", ""), os.environ.get("MASTER_PORT", ""))
        return handler(url, **options)  # a generator, so this frame is in no later stack

    handlers["env"] = handle
    return True


class HastenOnImport:
    """An entry of sys.meta_path that finds no module. It adds the wait at the first import that follows that of PyTorch's handler."""

    def __init__(self) -> None:
        self._done = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        self._done = self._done or hasten()


def _await_store(host: str, port: str) -> None:
    import socket

    deadline = time.monotonic() + _LIMIT_SECONDS
    pause = _FIRST_PAUSE_SECONDS
    address: Any = (os.fsencode(host), port)  # a host given as text would import a codec
    while time.monotonic() < deadline:
        try:
            socket.create_connection(address, _LIMIT_SECONDS).close()
            return
        except ConnectionRefusedError:
            time.sleep(pause)
            pause *= _PAUSE_GROWTH
        except OSError:  # PyTorch meets it too, and reports it
            return
