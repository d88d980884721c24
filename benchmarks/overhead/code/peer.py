"""`python peer.py SYSTEM BODY TRIALS REDIS_URL` runs that many trials on 2 slots, sampled at random."""

import os
import sys
import time
from importlib import import_module
from multiprocessing import Process
from pathlib import Path

SLOTS = 2
system, body, trials, url = sys.argv[1], sys.argv[2], int(sys.argv[3]), sys.argv[4]


def with_ray(**options: bool) -> None:
    import ray
    from ray import tune

    def objective(config: dict[str, float]) -> dict[str, float]:
        return {"score": import_module(body).work(config["x"])}

    ray.init(num_cpus=SLOTS, include_dashboard=False, _node_ip_address="127.0.0.1")
    results = tune.Tuner(
        objective,
        param_space={"x": tune.uniform(0, 1)},
        tune_config=tune.TuneConfig(num_samples=trials, metric="score", mode="max", **options),
        run_config=tune.RunConfig(storage_path=str(Path.cwd()), verbose=0),
    ).fit()
    ray.shutdown()
    assert not results.errors, results.errors


def with_optuna() -> None:
    import optuna
    from optuna.storages.journal import JournalRedisBackend, JournalStorage

    def study() -> optuna.Study:
        storage, sampler = JournalStorage(JournalRedisBackend(url)), optuna.samplers.RandomSampler()
        return optuna.create_study(study_name="peer", storage=storage, sampler=sampler, load_if_exists=True)

    def slot() -> None:
        work = import_module(body).work
        study().optimize(lambda trial: work(trial.suggest_float("x", 0, 1)), trials // SLOTS)

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study()
    slots = [Process(target=slot) for _ in range(SLOTS)]
    for each in slots:
        each.start()
    for each in slots:
        each.join()


def with_celery() -> None:
    from celery import Celery

    app = Celery(broker=url, backend=url)
    task = app.task(name="work")(import_module(body).work)
    worker = Process(target=app.worker_main, args=[["--quiet", "worker", f"--concurrency={SLOTS}"]])
    worker.start()
    try:
        task.delay(0).get(60)
        for number in range(1, trials):
            task.delay(number / trials)
        deadline = time.monotonic() + 300
        while Path(os.environ["STAMPS"]).read_bytes().count(b"\n") < trials and time.monotonic() < deadline:
            time.sleep(0.2)
    finally:
        worker.terminate()
        worker.join()


if __name__ == "__main__":
    {
        "Ray Tune": with_ray,
        "Ray Tune with reuse_actors": lambda: with_ray(reuse_actors=True),
        "Optuna": with_optuna,
        "bare Celery": with_celery,
    }[system]()
