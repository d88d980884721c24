"""A callback for Hugging Face's `Trainer`. Like all that a trial imports, this module runs on Python 3.8."""

from __future__ import annotations

import functools
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

from transformers import Trainer, TrainerCallback
from transformers.trainer_utils import has_length

from nasq.runtime import checkpoints, torch_state, transformers_state
from nasq.runtime.checkpoints import Checkpoint
from nasq.runtime.training import Training, report_final
from nasq.runtime.training_reports import TrainingReports
from nasq.runtime.transformers_state import TransformersWeights
from nasq.runtime.trial import Trial

__all__ = ["TrialCallback"]


class TrialCallback(TrainerCallback):  # type: ignore[misc]
    """A `Trainer` callback that reports what is logged, and resumes training after a restart.

    The logs keep their names, such as `eval_loss`. Their step is the epoch with `eval_strategy="epoch"` and
    data that has a length, and otherwise the global step. What `evaluate` logs after the training is reported
    without a step. The trainer saves its checkpoints in `trial.checkpoint_dir`, also after each evaluation
    and epoch, and `train` goes on from the last. With `use: best`, `train` leaves the model with the weights
    of its best step. With `train.inherit_checkpoints`, a train trial starts from its search trial's weights,
    with its own optimizer and at step 0.

    Args:
        trial: The trial to report to.
        checkpoints: Whether to save and restore checkpoints.

    Raises:
        TypeError: During `train`, if the model is sharded in a way that cannot be saved or loaded.
    """

    def __init__(self, trial: Trial, checkpoints: bool = True) -> None:
        self._trial = trial
        self._saves = checkpoints
        self._run: _Run | None = None
        self._is_training = False
        _wrap_train()

    def on_train_begin(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        self._is_training = True
        if self._run is not None:
            self._run.begin(others["train_dataloader"])

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **others: Any) -> None:
        logs = {**(logs or {}), "step": state.global_step}
        if self._run is not None:
            self._run.report(logs)
        elif not state.is_world_process_zero:
            return
        elif self._is_training or not state.global_step:  # a subclass may have a `train` of its own
            self._trial.report(_metrics(logs), state.global_step)
        else:
            report_final(self._trial, _metrics(logs))

    def on_step_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        if self._run is None or not self._saves:
            return
        if float(state.epoch).is_integer() or control.should_training_stop:
            control.should_save = False  # until the epoch's evaluation is done

    def on_evaluate(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        self.on_epoch_end(args, state, control)
        if self._run is not None and self._saves and control.should_save:
            self._run.begin_saving()

    def on_epoch_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        if self._run is not None and self._saves:
            control.should_save = state.global_step != self._run.saved_step

    def on_save(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        if self._run is not None and self._saves:
            self._run.saved_step = state.global_step
            if not control.should_training_stop:  # else it is committed when the training has ended
                self._run.commit(has_ended=False)

    def on_train_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        run, self._run, self._is_training = self._run, None, False
        if run is not None:
            run.end()


class _Run:
    """Resumes, reports and commits one call of `train`. `stack` is closed when that call returns.

    Attributes:
        resume_from: The checkpoint that `train` must be given, if there is one.
        saved_step: The global step of the last checkpoint that the trainer has written.
    """

    def __init__(self, trial: Trial, saves: bool, trainer: Any, stack: ExitStack) -> None:
        self._trainer = trainer
        self._weights = TransformersWeights(trainer)
        is_first = trainer.is_world_process_zero()
        self._training = Training(trial, "transformers", saves=saves, is_first_rank=is_first)
        self._checkpoint: Checkpoint | None = None
        self._until_commit = stack.enter_context(ExitStack())
        self._counts_epochs = False
        self._had_ended = False
        self.resume_from: Path | None = None
        self.saved_step = 0
        if self._training.uses_best:
            self._check_can_load("`use: best`; keep `use: last`, and set load_best_model_at_end")
        if (saves or self._training.uses_best) and not transformers_state.shards_itself(trainer):
            self._check_not_sharded()
        if saves:
            self._redirect_checkpoints(stack)
            self._choose_checkpoint(stack)

    def begin(self, loader: Any) -> None:
        trainer, training, checkpoint = self._trainer, self._training, self._checkpoint
        strategy = getattr(trainer.args, "eval_strategy", None) or trainer.args.evaluation_strategy
        self._counts_epochs = strategy == "epoch" and has_length(loader)
        if checkpoint is None:
            self._inherit()
        elif training.is_current(checkpoint):
            self._resume(checkpoint)
        else:
            _use_own_intervals(trainer.state, trainer.args)
            torch_state.advance(trainer.lr_scheduler, trainer.state.global_step)
            if training.is_first_rank:
                transformers_state.set_aside(training.folder, checkpoint)
        training.begin(self._weights)

    def report(self, logs: dict[str, Any]) -> None:
        if not self._had_ended:  # else these are the statistics of a training without steps
            self._training.report(_metrics(logs), self._step(logs))

    def begin_saving(self) -> None:
        self._until_commit.enter_context(self._training.saving())

    def commit(self, has_ended: bool) -> None:
        best = Path(self._trainer.state.best_model_checkpoint or "").name
        self._training.commit(f"checkpoint-{self.saved_step}", {"has_ended": has_ended}, [best])
        self._until_commit.close()

    def end(self) -> None:
        trainer, training, state = self._trainer, self._training, self._trainer.state
        if training.saves and self.saved_step:
            self.commit(has_ended=transformers_state.is_complete(trainer))
        training.end()
        has_loaded = trainer.args.load_best_model_at_end and state.best_model_checkpoint is not None
        if has_loaded or training.uses_best:
            transformers_state.share_weights(trainer)
        if has_loaded and training.best_step is None:
            training.report_final(_metrics(self._logs_of_best_checkpoint()))
        if training.is_first_rank and not training.saves:
            checkpoints.remove(training.folder)

    def _check_can_load(self, purpose: str) -> None:
        if transformers_state.shards_itself(self._trainer):
            raise TypeError(f"nasq cannot load weights under FSDP or DeepSpeed for {purpose}")

    def _check_not_sharded(self) -> None:
        if torch_state.has_shards(list(self._trainer.model.parameters())):
            raise TypeError(
                "the model is sharded, but the trainer would save only rank 0's shards; leave the sharding "
                "to TrainingArguments' fsdp, or give TrialCallback checkpoints=False and keep `use: last`"
            )

    def _redirect_checkpoints(self, stack: ExitStack) -> None:
        """Have the trainer save in the training's folder whenever it is told to, and delete nothing."""
        trainer, args, folder = self._trainer, self._trainer.args, self._training.folder
        folder.mkdir(exist_ok=True)
        stack.enter_context(patch.object(trainer, "_get_output_dir", lambda trial: str(folder)))
        stack.enter_context(patch.object(args, "save_total_limit", None))
        if args.save_strategy == "best":
            stack.enter_context(patch.object(args, "save_strategy", type(args.save_strategy)("epoch")))

    def _choose_checkpoint(self, stack: ExitStack) -> None:
        trainer, training = self._trainer, self._training
        found = transformers_state.read_checkpoint(training.folder, prefers_running=True)
        self._checkpoint = checkpoint = torch_state.agreed(found, trainer.args.world_size)
        training.restore_files(checkpoint)
        if checkpoint is None:
            (training.folder / transformers_state.UNCOMMITTED).touch()
            return
        stack.enter_context(patch.object(trainer.args, "eval_on_start", False, create=True))
        if training.is_current(checkpoint):
            self.resume_from = training.folder / checkpoint.name
            self._had_ended = checkpoint.details["has_ended"]
            if self._had_ended:
                transformers_state.skip_all_epochs(trainer, stack)
            return
        self._check_can_load("--keep-checkpoints")
        self.resume_from = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        transformers_state.write_weights_only(trainer, training.folder / checkpoint.name, self.resume_from)

    def _resume(self, checkpoint: Checkpoint) -> None:
        state, folder = self._trainer.state, self._training.folder
        self.saved_step = state.global_step
        transformers_state.restore_callbacks(self._trainer)
        best = transformers_state.read_state(folder / checkpoint.name).get("best_model_checkpoint")
        if best and (folder / Path(best).name).is_dir():  # the trial's folders may have moved
            state.best_model_checkpoint = str(folder / Path(best).name)
        if not checkpoint.is_recorded:
            for logs in state.log_history:
                checkpoint.reports.append(self._training.line(_metrics(logs), self._step(logs)))
        self._training.resume(checkpoint, self._weights, self._read_best)

    def _inherit(self) -> None:
        """In a train trial, load the weights that the search trial's training left."""
        trainer, folder = self._trainer, self._training.search_folder
        if folder is None or trainer.state.global_step:
            return
        found = transformers_state.read_checkpoint(folder, prefers_running=False)
        checkpoint = torch_state.agreed(found, trainer.args.world_size)
        if checkpoint is not None:
            trainer._load_from_checkpoint(str(folder / (checkpoint.best_name or checkpoint.name)))

    def _read_best(self, reports: TrainingReports, step: float, path: Path) -> Path | None:
        """Copy the trainer's best checkpoint to `path`, if it is that of `step`."""
        best = self._trainer.state.best_model_checkpoint
        if best is None or self._step(self._logs_of_best_checkpoint()) != step:
            return None
        if self._training.is_first_rank:
            shutil.copytree(best, path, dirs_exist_ok=True)
        return path

    def _logs_of_best_checkpoint(self) -> dict[str, Any]:
        state = self._trainer.state
        found = {"step": int(state.best_model_checkpoint.rpartition("-")[2])}
        for logs in state.log_history:
            if logs["step"] == found["step"]:
                found.update(logs)
        return found

    def _step(self, logs: dict[str, Any]) -> float:
        step: float = logs["step"]
        if self._counts_epochs:
            step = round(logs.get("epoch", 0), 6)
        return step


def _metrics(logs: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in logs.items() if name not in ("step", "epoch")}


def _use_own_intervals(state: Any, args: Any) -> None:
    """Take `logging_steps` and the like from the arguments. A resumed trainer takes the checkpoint's."""
    if hasattr(state, "compute_steps"):
        state.compute_steps(args, state.max_steps)


@functools.lru_cache(maxsize=None)
def _wrap_train() -> None:
    """Let a `TrialCallback` choose the checkpoint to resume from. A callback's own hooks come too late."""
    original = Trainer.train

    @functools.wraps(original)
    def train(self: Any, resume_from_checkpoint: Any = None, *arguments: Any, **options: Any) -> Any:
        with ExitStack() as stack:
            for callback in self.callback_handler.callbacks:
                if isinstance(callback, TrialCallback):
                    callback._run = _Run(callback._trial, callback._saves, self, stack)
                    stack.callback(setattr, callback, "_run", None)
                    if callback._run.resume_from is not None:
                        resume_from_checkpoint = str(callback._run.resume_from)
            return original(self, resume_from_checkpoint, *arguments, **options)

    Trainer.train = train
