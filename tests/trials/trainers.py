"""The PyTorch examples, held in the middle of their training until the test opens a gate.

`args["examples"]` is their folder. Each prints the optimizer steps that it has taken in this attempt.
"""

import sys
from importlib import import_module
from pathlib import Path

import torch
from scripted import wait_for
from torch.optim.optimizer import register_optimizer_step_post_hook


def run(trial):
    sys.path.append(trial.args["examples"])
    steps = []

    def count(optimizer, *others):
        steps.append(sum(float(each.detach().abs().sum()) for each in optimizer.param_groups[0]["params"]))
        if len(steps) == trial.args.get("held_at") and trial.rank == 0:
            trial.report(waiting=1)
            wait_for(Path(trial.args["gates"], f"{trial.stage}-0"))

    register_optimizer_step_post_hook(count)
    import_module(f"with_{trial.args['example']}").train(trial)
    print(f"optimizer steps: {len(steps)}; checkpoints in {trial.checkpoint_dir.resolve()}")


def lightning_ranks(trial):
    """Returns the sum, over the ranks that have really met, of 1."""
    import lightning

    class Net(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)

        def training_step(self, batch, _):
            if trial.args.get("fails") and self.global_rank == 1:
                raise KeyError("rank 1 is broken")
            self.met = self.trainer.strategy.reduce(torch.ones(1), reduce_op="sum")
            return self.layer(batch).pow(2).mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    options = {"accelerator": "cpu", "max_epochs": 1, "logger": False, "enable_checkpointing": False}
    lightning.Trainer(**options, **trial.args["trainer"]).fit(
        net := Net(), torch.utils.data.DataLoader(torch.ones(8, 4))
    )
    return net.met


def with_model_checkpoint(trial):
    """The score falls from epoch 2 on. It validates twice an epoch, and keeps its best weights."""
    import lightning
    from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint

    from nasq.lightning import TrialCallback

    class Net(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)

        def training_step(self, batch, index):
            if (self.current_epoch, index) == (2, 0):
                trial.report(waiting=1)
                wait_for(Path(trial.args["gates"], "search-0"))
            return self.layer(batch).pow(2).mean()

        def validation_step(self, batch, _):
            self.log("score", -abs(self.global_step - 8.0))

        def on_train_epoch_end(self):
            self.log("late", float(self.current_epoch))

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    best = ModelCheckpoint(trial.output_dir, monitor="score", mode="max", save_last=True)
    callbacks = [TrialCallback(trial), best, EarlyStopping("score", mode="max", patience=4)]
    trainer = lightning.Trainer(max_epochs=9, val_check_interval=2, logger=False, callbacks=callbacks)
    data = torch.utils.data.DataLoader(torch.ones(4, 4))
    trainer.fit(Net(), data, data)
    return {"best": best.best_model_score, "file": Path(trainer.checkpoint_callback.best_model_path).name}


def objective_with_optunas_callback(trial):
    import lightning
    from optuna_integration import PyTorchLightningPruningCallback

    height = trial.suggest_float("height", 0, 1)

    class Net(lightning.LightningModule):
        def training_step(self, batch, _):
            pass

        def validation_step(self, batch, _):
            self.log("score", height)

        def configure_optimizers(self):
            pass

    callback, data = PyTorchLightningPruningCallback(trial, "score"), torch.utils.data.DataLoader([0])
    lightning.Trainer(max_epochs=5, logger=False, callbacks=[callback]).fit(Net(), data, data)
    callback.check_pruned()
    return height
