"""Lightning. Each replica is one rank, and the callback reports, saves checkpoints and resumes."""

import lightning
import rings
import torch
from torch import nn
from torch.utils.data import DataLoader

from nasq.lightning import TrialCallback


class Classifier(lightning.LightningModule):
    def __init__(self, width, lr):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(2, width), nn.ReLU(), nn.Linear(width, 2))
        self.lr = lr

    def training_step(self, batch, index):
        x, y = batch
        return nn.functional.cross_entropy(self.layers(x), y.long())

    def validation_step(self, batch, index):
        x, y = batch
        self.log("val_accuracy", (self.layers(x).argmax(1) == y).float().mean(), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.lr)


def train(trial, *callbacks):
    lightning.seed_everything(trial.seed)
    model = Classifier(**trial.params)
    trainer = lightning.Trainer(
        max_epochs=trial.args["epochs"],
        callbacks=[TrialCallback(trial), *callbacks],
        default_root_dir=trial.checkpoint_dir,
        enable_progress_bar=False,
    )
    training = DataLoader(list(zip(*rings.points(1920, 0))), batch_size=64, shuffle=True)
    trainer.fit(model, training, DataLoader(list(zip(*rings.held_out())), batch_size=500))
    rings.print_summary(trainer.world_size, model.cpu().state_dict().values())
    if trial.rank == 0:
        torch.save(model.state_dict(), trial.output_dir / "model.pt")
