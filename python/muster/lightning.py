"""A callback for Lightning that reports progress, and saves when the job asks.

callback = muster.lightning.MusterCallback("checkpoints", every_n_steps=1000)
Trainer(callbacks=[callback]).fit(model, ckpt_path=callback.resume_path)
"""

from __future__ import annotations

import importlib
import importlib.util
import math
import os
import re
from datetime import timedelta
from pathlib import Path
from typing import Any

import muster
import muster.torch

__all__ = ["MusterCallback"]


def _callback_classes() -> list[Any]:
    """Lightning comes under two names, and the Trainer of each takes only callbacks that derive from its own class."""
    packages = [name for name in ("lightning.pytorch", "pytorch_lightning") if importlib.util.find_spec(name.partition(".")[0])]
    if not packages:
        raise ModuleNotFoundError("muster.lightning needs the package lightning or pytorch-lightning", name="lightning")
    return [importlib.import_module(name).Callback for name in packages]


_Callback: Any = type("_Callback", tuple(_callback_classes()), {})


class MusterCallback(_Callback):
    """Reports each step, and saves muster-STEP.ckpt in dirpath on request and every every_n_steps.

    Every node must see the same dirpath. The ranks ask each other every check_every steps whether a checkpoint is wanted. A save
    may take save_timeout seconds, if that is more than the job's progress timeout. Files that are older than the newest which
    the job has recorded are removed.
    """

    def __init__(
        self, dirpath: str | os.PathLike[str], every_n_steps: int = 0, *, check_every: int = 1, save_timeout: float | timedelta = 600
    ) -> None:
        if check_every < 1 or every_n_steps < 0:
            raise ValueError("check_every must be 1 or more, and every_n_steps 0 or more")
        if "://" in os.fspath(dirpath):
            raise ValueError(f"dirpath is the URL {dirpath}; give a folder that every node has mounted")
        self.dirpath = Path(dirpath)
        self.every_n_steps = every_n_steps
        self.check_every = check_every
        self.save_timeout = save_timeout
        self._step = 0
        self._total = 0

    @property
    def resume_path(self) -> str | None:
        """The checkpoint that all ranks had saved when this attempt started, for ckpt_path. It is None if there is none."""
        step = int(os.environ.get("MUSTER_CHECKPOINT") or 0)
        return str(self._path(step)) if step else None

    def _path(self, step: int) -> Path:
        return self.dirpath / f"muster-{step}.ckpt"

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        total = trainer.estimated_stepping_batches
        self._total = int(total) if 0 < total < math.inf else 0
        self._step = trainer.global_step
        muster.checkpoint_wanted()  # from now on the job waits for a save before it regroups

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        before, self._step = self._step, trainer.global_step
        muster.progress(self._step, self._total, f"epoch {trainer.current_epoch}")

        # The step stands still while gradients accumulate, and jumps with several optimizers.
        def passed_multiple_of(steps: int) -> bool:
            return steps > 0 and self._step // steps > before // steps

        wanted = passed_multiple_of(self.check_every) and muster.torch.checkpoint_wanted(trainer.strategy.root_device)
        if wanted or passed_multiple_of(self.every_n_steps):
            self._save(trainer)

    def _save(self, trainer: Any) -> None:
        muster.progress(allow=self.save_timeout)
        trainer.save_checkpoint(self._path(self._step))
        writer = trainer.strategy.checkpoint_io
        if any(kind.__name__ == "AsyncCheckpointIO" for kind in type(writer).__mro__):
            writer.teardown()  # waits for its write, and the next save sets it up again
        muster.checkpoint_done(self._step)
        if trainer.is_global_zero:
            self._remove_superseded(trainer)
        muster.progress()

    def _remove_superseded(self, trainer: Any) -> None:
        latest = muster.checkpoint_latest()
        for path in self.dirpath.iterdir():
            ours = re.fullmatch(r"muster-(\d+)\.ckpt", path.name)
            if ours and int(ours[1]) < latest:
                trainer.strategy.remove_checkpoint(path)

    def on_validation_batch_end(self, *args: Any, **kwargs: Any) -> None:
        muster.progress()

    def on_test_batch_end(self, *args: Any, **kwargs: Any) -> None:
        muster.progress()

    def on_predict_batch_end(self, *args: Any, **kwargs: Any) -> None:
        muster.progress()
