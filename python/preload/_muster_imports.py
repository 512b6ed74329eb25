"""Imports the modules as the program would, and makes up for what a fork inherits from them."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from typing import Any, Callable

# While the modules are imported, sys.modules has the Imports under this name. The client looks for it.
_ANNOUNCEMENT = "_muster_preload"
# With this, torch.cuda.is_available() asks the driver's management library and leaves CUDA alone.
_CHECK_WITHOUT_CUDA = "PYTORCH_NVML_BASED_CUDA_CHECK"


def program_folder() -> str | None:
    """Returns what Python is going to put at the start of sys.path, if anything."""
    program = sys.argv[0]
    if program not in ("-c", "-m") and (os.path.isdir(program) or program.endswith((".zip", ".pyz"))):
        return os.path.abspath(program)
    if getattr(sys.flags, "safe_path", False):
        return None
    if program == "-c":
        return ""
    return os.getcwd() if program == "-m" else os.path.dirname(os.path.realpath(program))


class Imports:
    """Imports modules, and meanwhile looks after those that have a random generator or could start CUDA."""

    def __init__(self, refuse: Callable[[str], None]) -> None:
        self._refuse = refuse
        self._awaited: dict[str, Callable[[Any], None]] = {
            "random": self._watch_seed,
            "numpy.random": self._watch_seed,
            "torch._C": self._watch_torch,
        }
        self._undo = contextlib.ExitStack()
        self._at_start: list[Callable[[], object]] = []

    def at_start(self, action: Callable[[], object]) -> None:
        """Has an action done in each fork, once it has its attempt's variables."""
        self._at_start.append(action)

    def begin_attempt(self) -> None:
        """Renews in a fork what a cold start would have made anew."""
        for action in self._at_start:
            action()
        if "multiprocessing.process" in sys.modules:
            sys.modules["multiprocessing.process"].current_process().authkey = os.urandom(32)
        # A folder of sys.path that was missing may be there by now.
        for folder in [folder for folder, finder in sys.path_importer_cache.items() if finder is None]:
            del sys.path_importer_cache[folder]

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        finder: Any = self
        with self._undo:
            sys.modules[_ANNOUNCEMENT] = finder
            self._undo.callback(sys.modules.pop, _ANNOUNCEMENT)
            sys.meta_path.insert(0, finder)
            self._undo.callback(lambda: sys.meta_path.remove(finder))
            if _CHECK_WITHOUT_CUDA not in os.environ:
                os.environ[_CHECK_WITHOUT_CUDA] = "1"
                self._undo.callback(os.environ.pop, _CHECK_WITHOUT_CUDA, None)
            for name in self._awaited.keys() & sys.modules.keys():
                self._awaited.pop(name)(sys.modules[name])
            yield

    def load(self, modules: list[str]) -> None:
        folder = program_folder()
        if folder is not None:
            sys.path.insert(0, folder)
        for name in modules:
            try:
                __import__(name)
            except BaseException as error:
                self._refuse(f"import {name} has failed: {type(error).__name__}: {error}")
        if folder in sys.path:
            sys.path.remove(folder)

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        """Is the import system's hook. It finds an awaited module as usual, and has it looked at as soon as it has run."""
        look = self._awaited.pop(name, None)
        if look is None:
            return None
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in sys.meta_path)), None)
        if spec is None:
            return None
        loader = spec.loader
        run = loader.exec_module

        def run_and_look(module: Any) -> None:
            del loader.exec_module
            run(module)
            look(module)

        # A loader that is a class serves other modules too. Those that have a generator are not built in.
        if not isinstance(loader, type):
            loader.exec_module = run_and_look
        return spec

    def _watch_seed(self, module: Any) -> None:
        """Gives each fork a fresh seed for random or numpy.random, unless a module chooses one."""
        seed = getattr(module, "seed", None)
        if seed is None:  # it is the user's own module of that name
            return
        chosen = False

        @functools.wraps(seed)
        def watched_seed(*arguments: Any, **keywords: Any) -> Any:
            nonlocal chosen
            chosen = any(value is not None for value in [*arguments[:1], keywords.get("a"), keywords.get("seed")])
            return seed(*arguments, **keywords)

        def finish() -> None:
            if module.seed is watched_seed:
                module.seed = seed
            # Python reseeds random at every fork, so a chosen state has to be put back.
            if not chosen:
                self.at_start(seed)
            elif module.__name__ == "random":
                self.at_start(functools.partial(module.setstate, module.getstate()))

        module.seed = watched_seed
        self._undo.callback(finish)

    def _watch_torch(self, native: Any) -> None:
        """Does the same for PyTorch's generator, and stops PyTorch before it starts CUDA."""
        generator = native.default_generator
        first_seed = generator.initial_seed()
        self.at_start(lambda: generator.initial_seed() == first_seed and generator.seed())
        if hasattr(native, "_cuda_init"):
            self._undo.callback(setattr, native, "_cuda_init", native._cuda_init)
            native._cuda_init = lambda: self._refuse("a module uses CUDA as it is imported; preload only what that module imports")


class Sources:
    """The files of the modules that have been imported. A cold start would see a change to them."""

    def __init__(self) -> None:
        self._folder = program_folder()
        # A lazy module would load itself if it were asked in the usual way.
        modules = [module for module in list(sys.modules.values()) if isinstance(module, type(sys))]
        files = [object.__getattribute__(module, "__dict__").get("__file__") for module in modules]
        self._stamps = {file: _stamp(file) for file in files if isinstance(file, str)}

    def changed(self) -> str:
        """Returns a file that has changed, or an empty string."""
        if program_folder() != self._folder:
            return sys.argv[0]
        return next((file for file, stamp in self._stamps.items() if _stamp(file) != stamp), "")


def _stamp(file: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
