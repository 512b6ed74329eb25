"""Stands for the package muster in the archive that a wrapper adds to PYTHONPATH.

PYTHONPATH comes before the installed packages, so the client cannot lie there itself: it would hide a muster that the user has
installed. This module imports the user's if there is one, and else the copy in the archive's folder client.
"""

import importlib
import importlib.util
import os
import sys


def _replace_this_module() -> None:
    archive = os.path.dirname(__file__)
    path = sys.path[:]
    sys.path[:] = [entry for entry in path if os.path.abspath(entry) != archive]
    del sys.modules["muster"]
    own = importlib.util.find_spec("muster")
    # A folder with no __init__.py has no origin. It may be any folder of this name, and the client keeps its modules importable.
    if own is not None and own.origin is not None:
        importlib.import_module("muster")
        return
    sys.path.insert(0, os.path.join(archive, "client"))
    try:
        importlib.import_module("muster")
    finally:
        sys.path[:] = path  # multiprocessing gives it to new interpreters, which must find this module again


_replace_this_module()
