"""A callback for the Trainer of transformers that reports progress, and saves when the job asks.

trainer = Trainer(model, args, train_dataset=data, callbacks=[muster.transformers.MusterCallback()])
trainer.train(resume_from_checkpoint=muster.transformers.resume_path(args.output_dir))
"""

from __future__ import annotations

import os
from datetime import timedelta
from typing import Any

from transformers import TrainerCallback

import muster
import muster.torch

__all__ = ["MusterCallback", "resume_path"]


def resume_path(output_dir: str | os.PathLike[str]) -> str | None:
    """Returns the checkpoint that all ranks had saved when this attempt started, or None if there is none."""
    step = int(os.environ.get("MUSTER_CHECKPOINT") or 0)
    return os.path.join(output_dir, f"checkpoint-{step}") if step else None


class MusterCallback(TrainerCallback):
    """Reports each step and each of the Trainer's checkpoints, and makes it save one on request.

    The ranks ask each other every check_every steps whether a checkpoint is wanted. A save may take save_timeout seconds, if
    that is more than the job's progress timeout.
    """

    def __init__(self, *, check_every: int = 1, save_timeout: float | timedelta = 600) -> None:
        if check_every < 1:
            raise ValueError("check_every must be 1 or more")
        self.check_every = check_every
        self.save_timeout = save_timeout

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if muster.active() and args.save_total_limit == 1:
            raise ValueError("with save_total_limit=1 the Trainer deletes a checkpoint before the job has recorded the next; use 2 or more")
        muster.checkpoint_wanted()  # from now on the job waits for a save before it regroups

    def on_substep_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        muster.progress()

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if state.global_step % self.check_every == 0 and muster.torch.checkpoint_wanted(args.device):
            control.should_save = True
        muster.progress(state.global_step, max(state.max_steps, 0), allow=self._allowance(control))

    def on_epoch_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        muster.progress(allow=self._allowance(control))

    def on_prediction_step(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        muster.progress()

    def on_evaluate(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # Whether a best model is saved is decided only after this.
        muster.progress(allow=self.save_timeout)

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if state.global_step > 0:
            muster.checkpoint_done(state.global_step)
        muster.progress()

    def _allowance(self, control: Any) -> float | timedelta:
        return self.save_timeout if control.should_save else 0
