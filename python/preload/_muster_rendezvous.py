"""Keeps a rank that starts warm from losing half a second at init_process_group.

Rank 0 hosts PyTorch's store. A rank that comes a moment before the store listens is refused, and PyTorch then sleeps for about half a
second, which is longer than all the rest of a warm start. So such a rank first waits for the store itself, with far shorter pauses.
"""

from __future__ import annotations

import os
import socket
import sys
import time
from typing import Any

# After this, PyTorch's own retries and errors take over.
_LIMIT_SECONDS = 1.0
_FIRST_PAUSE_SECONDS, _PAUSE_GROWTH = 0.002, 1.3


def hasten() -> None:
    """Adds the wait to PyTorch's handler for env://, if that has been imported."""
    handlers = getattr(sys.modules.get("torch.distributed.rendezvous"), "_rendezvous_handlers", {})
    handler = handlers.get("env")
    if handler is None:
        return

    def handle(url: str, **options: Any) -> Any:
        # The URL has the rank if the script has given one.
        query = dict(pair.partition("=")[::2] for pair in url.partition("?")[2].split("&"))
        if query.get("rank", os.environ.get("RANK", "0")) != "0":
            _await_store(os.environ.get("MASTER_ADDR", ""), os.environ.get("MASTER_PORT", ""))
        return handler(url, **options)  # a generator, so this frame is in no later stack

    handlers["env"] = handle


def _await_store(host: str, port: str) -> None:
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
