"""Hugging Face's Trainer. The callback reports, and has the trainer save checkpoints and resume."""

import rings
import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments, set_seed

from nasq.transformers import TrialCallback

BINS = 16


def as_sentences(points, labels):
    """Each point becomes two tokens, which are the bins of its coordinates."""
    tokens = ((points + 1) / 2 * BINS).astype(int)
    tokens[:, 1] += BINS
    return [{"input_ids": ids, "labels": label} for ids, label in zip(tokens.tolist(), labels.tolist())]


def train(trial, *callbacks):
    set_seed(trial.seed)
    width = trial.params["width"]
    sizes = {
        "hidden_size": width,
        "intermediate_size": width,
        "num_attention_heads": 2,
        "num_hidden_layers": 1,
    }
    model = BertForSequenceClassification(BertConfig(vocab_size=2 * BINS, pad_token_id=None, **sizes))
    arguments = TrainingArguments(
        output_dir=str(trial.output_dir),
        num_train_epochs=trial.args["epochs"],
        learning_rate=trial.params["lr"] / 4,
        per_device_train_batch_size=64,
        per_device_eval_batch_size=500,
        eval_strategy="epoch",
        use_cpu=not torch.cuda.is_available(),
        seed=trial.seed,
        disable_tqdm=True,
    )
    trainer = Trainer(
        model,
        arguments,
        train_dataset=as_sentences(*rings.points(1920, 0)),
        eval_dataset=as_sentences(*rings.held_out()),
        compute_metrics=lambda result: {"accuracy": rings.accuracy(result.predictions)},
        callbacks=[TrialCallback(trial), *callbacks],
    )
    trainer.train()
    trainer.save_model()
    rings.print_summary(arguments.world_size, model.cpu().state_dict().values())
