"""Turns an interpreter that is starting the user's own command line into a warm interpreter.

Python imports this module after it has read its options and before it runs the program. The warm interpreter stays in this import.
Each fork of it returns from here, and Python itself goes on to run the program. So __main__, sys.argv, sys.path[0], tracebacks and
exit codes are those of a cold start, and no frame of Muster's is on the stack.

The wrapper's archive has this module in the folder "cold" too. From there it only shortens the wait for PyTorch's store.
"""

import os
import site
import sys

_HERE = os.path.dirname(__file__)
_ITSELF = sys.modules[__name__]


def _leave_the_path() -> None:
    """Takes this folder out of the places where the wrapper has put it, so that no child process comes here."""
    sys.path[:] = [entry for entry in sys.path if entry != _HERE]
    sys.path_importer_cache.pop(_HERE, None)
    entries = [entry for entry in os.environ.pop("PYTHONPATH", "").split(os.pathsep) if entry != _HERE]
    if entries:
        os.environ["PYTHONPATH"] = os.pathsep.join(entries)


def _customize() -> None:
    """Runs the modules that a cold start runs at this point, and which this one hides."""
    _leave_the_path()
    del sys.modules["sitecustomize"]
    site.execsitecustomize()
    if site.ENABLE_USER_SITE:
        site.execusercustomize()


def _serve() -> None:
    """Returns only in a fork that is to run the program."""
    try:
        before = set(sys.modules)
        import _muster_server

        # The program may have modules of its own under these names.
        for name in set(sys.modules) - before:
            del sys.modules[name]
        _muster_server.serve(_customize)
    except BaseException:
        # Python would print the error and run the program, which nobody has asked for yet.
        try:
            sys.excepthook(*sys.exc_info())
        finally:
            os._exit(1)


def _hasten_rendezvous() -> None:
    import _muster_rendezvous

    del sys.modules["_muster_rendezvous"]
    sys.meta_path.insert(0, _muster_rendezvous.HastenOnImport())


if os.path.basename(_HERE) == "cold":
    if sys.version_info >= (3, 9):  # noqa: UP036
        _hasten_rendezvous()
    _customize()
elif os.getsid(0) == os.getpid():
    _serve()
else:  # a script that stands for python, as pyenv's does, has run another interpreter first; only the command leads its session
    _customize()

if "sitecustomize" not in sys.modules:
    sys.modules["sitecustomize"] = _ITSELF  # Python removes it after the error, and 3.9 complains if it is missing
    raise ModuleNotFoundError("there is no other sitecustomize", name="sitecustomize")  # site expects this, and says nothing
