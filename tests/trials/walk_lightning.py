"""See `walk.py`. `trainer` has more options for the trainer, and `sharded` names a strategy."""

import itertools
import shutil

import lightning
import torch
from lightning.pytorch import callbacks, loggers, strategies
from torch.utils.data import DataLoader, IterableDataset
from walk import Walk
from walk_torch import Net, whole

from nasq.lightning import TrialCallback


class Endless(IterableDataset):
    def __iter__(self):
        return itertools.repeat(0.0)


class Module(lightning.LightningModule):
    def __init__(self, walk):
        super().__init__()
        self.walk, self.net = walk, Net()

    def configure_model(self):
        if hasattr(self.walk, "sharded"):
            from torch.distributed.fsdp import fully_shard

            fully_shard(self.net)

    def training_step(self, batch, index):
        return -self.walk.stride() * self.net().sum()

    def validation_step(self, batch, index):
        self.log("val_loss", abs(self.position()[0] - self.walk.target), batch_size=1)
        if not self.trainer.sanity_checking:
            self.walk.validated(self.global_step // 2)

    def position(self):
        return whole(self.net.state_dict()["weight"]).tolist()

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), self.walk.rate)
        schedule = {"scheduler": torch.optim.lr_scheduler.ExponentialLR(optimizer, self.walk.decay)}
        if self.walk.plateau:
            schedule["scheduler"] = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "min", 0.5, 0)
            schedule["monitor"] = "val_loss"
        return {"optimizer": optimizer, "lr_scheduler": schedule}


def train(trial):
    walk = Walk(trial)
    for is_last in walk.each_model():
        module = Module(walk)
        saver = fit(walk, module, trial.output_dir if is_last else f"model-{walk.model}")
        walk.weights.append(module.position()[0])
    print("weights", weight := module.position())
    if trial.rank == 0:
        torch.save({"state_dict": {"net.weight": torch.tensor(weight)}}, trial.output_dir / "model.pt")
    if walk.in_working_folder:
        shutil.copy(saver.best_model_path, trial.output_dir)
    return walk.result()


def fit(walk, module, folder):
    options = {"max_epochs": walk.epochs, "logger": False, "accelerator": "cpu"}
    options["check_val_every_n_epoch"] = walk.validates_every
    ranks = getattr(walk, "trainer", {}).get("devices", walk.trial.world_size)
    data = DataLoader([0.0] * 2 * ranks)
    if walk.stream:
        options.update(max_steps=2 * walk.epochs, val_check_interval=2, check_val_every_n_epoch=None)
        data = DataLoader(Endless())
    if walk.in_working_folder:  # in the logger's folder, which has a new name in each attempt
        folder, options["logger"] = None, loggers.CSVLogger(".", version=str(id(module)) + str(walk.kill))
    if getattr(walk, "sharded", None) == "model_parallel":
        options["strategy"] = strategies.ModelParallelStrategy(data_parallel_size=2, tensor_parallel_size=1)
    elif hasattr(walk, "sharded"):
        torch.distributed.init_process_group("gloo")
        options["strategy"] = strategies.SingleDeviceStrategy()
    saver = callbacks.ModelCheckpoint(folder, monitor="val_loss" if walk.best_file else None)
    chosen = [TrialCallback(walk.trial, checkpoints=walk.checkpoints), saver]
    if walk.patience:
        chosen.append(callbacks.EarlyStopping("val_loss", patience=walk.patience))
    if getattr(walk, "averages", False):
        chosen.append(callbacks.WeightAveraging())
    options.update(getattr(walk, "trainer", {}), enable_progress_bar=False, enable_model_summary=False)
    lightning.Trainer(callbacks=chosen, **options).fit(module, data, DataLoader([0.0]))
    return saver
