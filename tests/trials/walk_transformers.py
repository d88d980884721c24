"""See `walk.py`. `trainer` has more training arguments."""

import itertools

import safetensors.torch
import torch
from transformers import EarlyStoppingCallback, Trainer, TrainerCallback, TrainingArguments
from walk import Walk
from walk_torch import Net

from nasq.transformers import TrialCallback

EXAMPLE = {"labels": 0.0}


class Endless(torch.utils.data.IterableDataset):
    def __iter__(self):
        return itertools.repeat(EXAMPLE)


class Model(torch.nn.Module):
    def __init__(self, walk):
        super().__init__()
        self.walk, self.net = walk, Net()

    def forward(self, labels):
        if self.training:
            return {"loss": -self.walk.stride() * self.net().sum()}
        return {"loss": (self.net()[0] - self.walk.target).abs()}


class Validated(TrainerCallback):
    def __init__(self, walk):
        self.walk = walk

    def on_prediction_step(self, args, state, control, **others):
        self.walk.validated(state.global_step // 2)

    def on_evaluate(self, args, state, control, **others):
        control.should_training_stop |= self.walk.leaves(state.global_step // 2)


def train(trial):
    walk = Walk(trial)
    for _ in walk.each_model():
        model = Model(walk)
        if getattr(walk, "sharded", False):
            from torch.distributed.fsdp import fully_shard

            torch.distributed.init_process_group("gloo")
            fully_shard(model)
        fit(walk, model)
        walk.weights.append(model.net.weight[0].item())
    print("weights", model.net.weight.tolist())
    if trial.rank == 0:
        safetensors.torch.save_model(model, trial.output_dir / "model.safetensors")
    return walk.result()


def fit(walk, model):
    options = {"num_train_epochs": walk.epochs, "eval_strategy": "epoch"}
    data = [EXAMPLE] * 2 * walk.trial.world_size
    if walk.stream:
        options.update(max_steps=2 * walk.epochs, eval_strategy="steps", eval_steps=2)
        data = Endless()
    callbacks = [Validated(walk), TrialCallback(walk.trial, checkpoints=walk.checkpoints)]
    if walk.patience:
        options.update(
            load_best_model_at_end=True, save_strategy=options["eval_strategy"], save_total_limit=1
        )
        callbacks.append(EarlyStoppingCallback(walk.patience))
    options.update(getattr(walk, "trainer", {}), use_cpu=True, disable_tqdm=True, max_grad_norm=0)
    arguments = TrainingArguments("unused", per_device_train_batch_size=1, **options)
    optimizer = torch.optim.SGD(model.parameters(), walk.rate)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2, walk.decay)
    data = {"train_dataset": data, "eval_dataset": [EXAMPLE] * walk.trial.world_size}
    Trainer(model, arguments, callbacks=callbacks, optimizers=(optimizer, schedule), **data).train()
