"""`python peer.py TUNER SLOTS SEED` searches with Optuna or Ray Tune, in the working folder, until killed.

The `nasq.Trial` here has no worker. It only brings the training its parameters, seed and checkpoint folder.
"""

import sys
import tempfile
from collections.abc import Callable
from multiprocessing import Process
from pathlib import Path
from random import Random
from typing import Any

from space import EPOCHS, SPACE

FIRST_RUNG, FACTOR = 1, 3


def train(params: dict[str, Any], seed: int, tell: Callable[[int, float], None]) -> float:
    import training

    import nasq

    trial_seed = Random(f"{seed} {sorted(params.items())}").randrange(2**31)
    with tempfile.TemporaryDirectory() as folder:
        return training.train(nasq.Trial(params, checkpoint_dir=folder, seed=trial_seed), tell)


def with_optuna(slots: int, seed: int) -> None:
    import optuna
    import torch._dynamo  # noqa: F401  # imported once for all slots, as is the data
    import training  # noqa: F401
    from optuna.storages.journal import JournalFileBackend, JournalStorage

    def study(slot: int) -> optuna.Study:
        return optuna.create_study(
            study_name=f"seed-{seed}",
            storage=JournalStorage(JournalFileBackend("journal.log")),
            sampler=optuna.samplers.TPESampler(seed=seed * slots + slot),
            pruner=optuna.pruners.HyperbandPruner(FIRST_RUNG, EPOCHS, FACTOR),
            direction="maximize",
            load_if_exists=True,
        )

    def objective(trial: optuna.Trial) -> float:
        for name, node in SPACE.items():
            if isinstance(node, list):
                trial.suggest_categorical(name, node)
            elif node["type"] == "int":
                trial.suggest_int(name, node["low"], node["high"], log=node.get("log", False))
            else:
                trial.suggest_float(name, node["low"], node["high"], log=node.get("log", False))

        def tell(epoch: int, accuracy: float) -> None:
            trial.report(accuracy, epoch)
            if epoch < EPOCHS and trial.should_prune():
                raise optuna.TrialPruned

        return train(trial.params, seed, tell)

    def run_slot(slot: int) -> None:
        study(slot).optimize(objective)

    study(0)
    processes = [Process(target=run_slot, args=[slot]) for slot in range(slots)]
    for each in processes:
        each.start()
    for each in processes:
        each.join()


def with_ray(slots: int, seed: int) -> None:
    """ASHA over Ray Tune's default, random search. Actors are reused, so no trial imports PyTorch again."""
    import ray
    from ray import tune
    from ray.tune.schedulers import ASHAScheduler
    from ray.tune.search import BasicVariantGenerator

    def domain(node: Any) -> Any:
        if isinstance(node, list):
            return tune.choice(node)
        if node["type"] == "int":
            draw = {False: tune.randint, True: tune.lograndint}[node.get("log", False)]
            return draw(node["low"], node["high"] + 1)
        draw = {False: tune.uniform, True: tune.loguniform}[node.get("log", False)]
        return draw(node["low"], node["high"])

    def objective(config: dict[str, Any]) -> None:
        train(config, seed, lambda epoch, accuracy: tune.report({"epoch": epoch, "accuracy": accuracy}))

    ray.init(num_cpus=slots, include_dashboard=False, _node_ip_address="127.0.0.1")
    asha = ASHAScheduler(time_attr="epoch", max_t=EPOCHS, grace_period=FIRST_RUNG, reduction_factor=FACTOR)
    tune.Tuner(
        objective,
        param_space={name: domain(node) for name, node in SPACE.items()},
        tune_config=tune.TuneConfig(
            metric="accuracy",
            mode="max",
            num_samples=-1,
            scheduler=asha,
            search_alg=BasicVariantGenerator(random_state=seed),
            reuse_actors=True,
        ),
        run_config=tune.RunConfig(
            storage_path=str(Path.cwd()), verbose=0, failure_config=tune.FailureConfig(fail_fast=True)
        ),
    ).fit()


if __name__ == "__main__":
    {"optuna": with_optuna, "ray": with_ray}[sys.argv[1]](int(sys.argv[2]), int(sys.argv[3]))
