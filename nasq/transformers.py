"""A callback for Hugging Face's `Trainer`. Like all that a trial imports, this module runs on Python 3.8."""

from __future__ import annotations

import functools
import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from transformers import Trainer, TrainerCallback

from nasq.runtime.checkpoints import agreed, next_folders
from nasq.runtime.trial import Trial

__all__ = ["TrialCallback"]


class TrialCallback(TrainerCallback):  # type: ignore[misc]
    """A `Trainer` callback that reports what is logged, and resumes training after a restart.

    The logs keep their names, such as `eval_loss`. Their step is the epoch with `eval_strategy="epoch"`, and
    otherwise the global step. What `evaluate` logs after the training is reported without a step. The trainer
    saves its checkpoints in `trial.checkpoint_dir`, also after each epoch, and `train` goes on from the last.
    With `train.inherit_checkpoints`, a train trial starts from its search trial's weights, with its own
    optimizer and at step 0.

    Args:
        trial: The trial to report to.
        checkpoints: Whether to save and restore checkpoints.
    """

    def __init__(self, trial: Trial, checkpoints: bool = True) -> None:
        self._trial = trial
        self._saves = checkpoints
        self._folder: Path | None = None
        self._inherit: Any = None
        self._is_training = False
        self._saved_step = 0
        _wrap_train()

    def _before_train(self, trainer: Any) -> Path | None:
        """Choose where the trainer saves. Return the checkpoint to resume from, if there is one."""
        if not self._saves:
            return None
        folder, of_search = next_folders(self._trial, "transformers")
        self._folder, trainer._get_output_dir = folder, lambda trial: str(folder)
        folder.mkdir(exist_ok=True)
        saved = _complete_checkpoints(folder)
        # The trainer would go on from the checkpoint at which it has stopped, even past `max_steps`.
        unfinished = [path for path, has_stopped in saved.items() if not has_stopped] or list(saved)
        own = agreed(unfinished[-1] if unfinished else None, trainer.args.world_size)
        last_of_search = [None, *_complete_checkpoints(of_search)][-1] if of_search and not own else None
        inherited = of_search and agreed(last_of_search, trainer.args.world_size)
        self._inherit = inherited and functools.partial(trainer._load_from_checkpoint, str(inherited))
        return own

    def on_train_begin(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        self._is_training = True
        if self._inherit and not state.global_step:
            self._inherit()
        for logs in state.log_history:  # a lost worker may not have sent every report
            self._report(args, state, logs)

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **others: Any) -> None:
        self._report(args, state, {**(logs or {}), "step": state.global_step})

    def on_epoch_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        control.should_save |= bool(self._folder) and state.global_step != self._saved_step

    def on_save(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        self._saved_step = state.global_step
        if not self._folder or not state.is_world_process_zero or control.should_training_stop:
            return
        kept = {f"checkpoint-{state.global_step}", Path(state.best_model_checkpoint or "").name}
        for path in self._folder.glob("checkpoint-*"):
            if path.name not in kept:
                shutil.rmtree(path, ignore_errors=True)

    def on_train_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        self._is_training = False

    def _report(self, args: Any, state: Any, logs: dict[str, Any]) -> None:
        metrics = {name: value for name, value in logs.items() if name not in ("step", "epoch")}
        if not state.is_world_process_zero:
            return
        if not self._is_training and state.global_step:
            self._trial._report_final(metrics)
        elif (getattr(args, "eval_strategy", None) or args.evaluation_strategy) == "epoch":
            self._trial.report(metrics, round(logs.get("epoch", 0), 6))
        else:
            self._trial.report(metrics, logs["step"])


def _complete_checkpoints(folder: Path) -> dict[Path, bool]:
    """Return a folder's checkpoints, oldest first, each with whether the training had stopped there."""
    found = {}
    for path in sorted(folder.glob("checkpoint-*"), key=lambda each: (len(each.name), each.name)):
        with suppress(OSError, ValueError):  # this file is written last
            callbacks = json.loads((path / "trainer_state.json").read_bytes()).get("stateful_callbacks") or {}
            found[path] = (
                callbacks.get("TrainerControl", {}).get("args", {}).get("should_training_stop", False)
            )
    return found


@functools.lru_cache(maxsize=None)
def _wrap_train() -> None:
    """Let a `TrialCallback` choose the checkpoint to resume from. A callback's own hooks come too late."""
    original = Trainer.train

    @functools.wraps(original)
    def train(self: Any, resume_from_checkpoint: Any = None, *arguments: Any, **options: Any) -> Any:
        for callback in self.callback_handler.callbacks:
            if isinstance(callback, TrialCallback) and (own := callback._before_train(self)):
                resume_from_checkpoint = str(own)
        return original(self, resume_from_checkpoint, *arguments, **options)

    Trainer.train = train
