"""The exceptions of the client."""

from __future__ import annotations


class Error(Exception):
    """A call has failed. kind is the wrapper's name for the cause, as docs/socket.md lists them, or empty."""

    def __init__(self, message: str, kind: str = "") -> None:
        super().__init__(message)
        self.kind = kind


class Regrouped(Error):
    """The generation has ended, because a member has failed, left or joined."""


class PeerCompleted(Error):
    """A member has completed, and so cannot come to the barrier."""


class Stopped(Error):
    """This attempt is being stopped or has ended, or its wrapper has gone."""


class Timeout(Error, TimeoutError):
    """The call's timeout has run out."""


class Invalid(Error, ValueError):
    """An argument is wrong or past a limit, or the job is of a kind that has no such call."""


_BY_KIND: dict[str, type[Error]] = {
    "regrouped": Regrouped,
    "peer_completed": PeerCompleted,
    "fenced": Stopped,
    "stopped": Stopped,
    "dismissed": Stopped,
    "hung": Stopped,
    "not_found": Stopped,
    "timed_out": Timeout,
    "invalid": Invalid,
}


def error(kind: str, message: str) -> Error:
    """Returns the exception for a kind of failure."""
    return _BY_KIND.get(kind, Error)(message, kind)
