"""A training that can be suspended, as a function, a script, a Vertex trainer and an Optuna objective.

Its value at a step is that step. It prints each step that it trains.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

DEFAULTS = {
    "steps": 4,
    "seconds": 0.0,  # of each step
    "holds": [],  # the steps after which it waits for their gate
    "saves": "after",  # its report, or "before", "slowly" or "never"
    "every": 1,  # steps
    "resumes": True,
    "on_sigterm": "dies",  # or "returns", "raises" or "waits"
}


class Training:
    def __init__(self):
        vars(self).update({**DEFAULTS, **json.loads(os.environ["NASQ_ARGS"])})
        self.file = Path(os.environ["NASQ_CHECKPOINT_DIR"], f"rank-{os.environ['NASQ_RANK']}")
        self.is_signalled = False
        if self.on_sigterm != "dies":
            signal.signal(signal.SIGTERM, self._note_signal)

    def run(self, report):
        done = 0
        if self.resumes and self.file.exists():
            done = int(self.file.read_text())
        for step in range(done + 1, self.steps + 1):
            time.sleep(self.seconds)
            print("trained", step)
            self._save(step, "before")
            report(step)
            self._save(step, "after", "slowly")
            if step in self.holds:
                self._wait(step)
            if self.is_signalled:
                return self._end_early()
        return None

    def _save(self, step, *moments):
        if self.saves not in moments or step % self.every:
            return
        with self.file.open("w") as file:
            if self.saves == "slowly":
                self._wait("saved")
            file.write(str(step))

    def _wait(self, gate):
        while not (self.is_signalled or Path(self.gates, f"search-{gate}").exists()):
            time.sleep(0.01)

    def _note_signal(self, *_):
        self.is_signalled = True

    def _end_early(self):
        print("signalled")
        if self.on_sigterm == "raises":
            raise RuntimeError("interrupted")
        if self.on_sigterm == "waits":
            signal.pause()
        return 99


def function(trial):
    return Training().run(lambda step: trial.report(step, score=step))


def unnumbered(trial):
    return Training().run(lambda step: trial.report(score=step))


def running_mean(trial):
    def report(step):
        trial.report(step, score=0)
        trial.report(step, score=step)

    return Training().run(report)


class TrialPruned(Exception):
    pass


def objective(trial):
    def report(step):
        trial.report(step, step)
        if trial.should_prune():
            print("told to stop")
            raise TrialPruned

    trial.suggest_int("x", 0, 99)
    return Training().run(report)


def _report_as_vertex(step):
    entry = {"timestamp": time.time(), "score": str(step), "global_step": str(step)}
    with Path(os.environ["CLOUD_ML_HP_METRIC_FILE"]).open("a") as file:
        print(json.dumps(entry), file=file)


if __name__ == "__main__":
    training = Training()
    if "CLOUD_ML_TRIAL_ID" in os.environ:
        training.file = Path(sys.argv[-1].removeprefix("--job-dir="), "checkpoint")
        training.run(_report_as_vertex)
    else:
        training.run(lambda step: print(f"epoch {step}: score={step}"))
