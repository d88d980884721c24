"""What the trials `walk_FRAMEWORK.py` share. Their model is one weight, which each batch moves upwards.

The validation loss is the weight's distance from `target`, so the curve falls and then rises.
Each has `train(trial)`.
"""

import json
import os
import random
import signal
import sys
from importlib import import_module
from pathlib import Path

DEFAULTS = {
    "epochs": 7,
    "rate": 0.125,  # an epoch has two batches, so the weight is 1 after four
    "target": 1.0,
    "models": 1,
    "noisy": False,  # whether a repeated epoch ends with another weight
    "turns_back": False,  # whether the weight moves downwards after the kill
    "patience": None,  # of early stopping, which also restores the best weights where it can
    "leaves_at": None,  # the epoch after which a callback ends the training before the kill, as on a signal
    "plateau": False,  # whether the rate is halved when the loss rises
    "decay": 1.0,  # the rate's factor in each epoch
    "validates_every": 1,  # epochs
    "stream": False,  # whether the data has no length and no end
    "checkpoints": True,
    "best_file": True,  # whether the framework's `ModelCheckpoint` keeps the best model, or else the last
    "in_working_folder": False,  # whether it saves there, so that a restart finds nothing of it
    "kill": None,  # [model, epoch, file operations after that epoch's validation], in the first attempt
    "kills_guard": False,  # if not, a fork trains and is killed, and the same attempt then begins again
    "terminated_after": None,  # the epoch between whose report and checkpoint such a fork gets SIGTERM
    "holds": [],  # the epochs after which it waits for a signal, before it ends the next one
    "earlier_release": None,  # a folder with the nasq that trains until the kill
    "waits": False,  # whether it waits to be cancelled after the kill
}


class Walk:
    """A trial's options, which are its `args` and then those of `args["by_trial"][x]`."""

    def __init__(self, trial):
        own = trial.args.get("by_trial", {}).get(str(trial.params["x"]), {})
        vars(self).update({**DEFAULTS, **trial.args, **own})
        self.trial, self.model, self.batches, self.weights = trial, 0, 0, []
        self._operations_left = self._validated = None
        self._has_reported = False
        if os.environ["NASQ_ATTEMPT"] != "1" or trial.rank > 0:
            self.kill = None
        if self.kill and not self.kills_guard and "IS_EARLIER_RELEASE" not in os.environ:
            self._let_a_child_be_killed()
        if self.terminated_after:
            self._let_a_child_be_terminated()
        if self.kill:
            sys.addaudithook(self._count_operation)

    def each_model(self):
        """Yield for each model whether it is the last."""
        for number in range(1, self.models + 1):
            self.model = number
            yield number == self.models

    def stride(self):
        """Return how far the next batch moves the weight, in units of the rate."""
        self.batches += 1
        if self.turns_back and not self.kill:
            return -1.0
        return random.SystemRandom().uniform(0.2, 1.8) if self.noisy else 1.0

    def validated(self, epoch):
        if self._validated in self.holds and epoch > self._validated:
            signal.pause()
            sys.exit()  # Lightning handles the signal, and would end the epoch
        self._validated = epoch
        if self.kill and self.kill[:2] == [self.model, epoch] and self._operations_left is None:
            self._operations_left = self.kill[2]
            if not self._operations_left:
                self._die(f"in the validation of epoch {epoch}")

    def leaves(self, epoch):
        return bool(self.kill) and epoch == self.leaves_at

    def result(self, **more):
        if self.kill:
            self._die("after the training")
        return {"weights": self.weights, "batches": self.batches, **more}

    def _count_operation(self, event, arguments):
        is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if not self._operations_left or not (is_write or event in ("os.rename", "os.remove")):
            return
        self._operations_left -= 1
        if not self._operations_left:
            if is_write and not isinstance(arguments[0], int):
                os.open(arguments[0], arguments[2])  # which leaves a file that is being replaced empty
            self._die(f"at {event} {Path(str(arguments[0])).name}")

    def _die(self, moment):
        print("killed", moment, flush=True)
        if self.kills_guard:
            os.kill(os.getppid(), signal.SIGKILL)
        os.kill(os.getpid(), signal.SIGKILL)

    def _let_a_child_be_killed(self):
        """Return in the child, and in this process once that is dead. This spares a new fork server."""
        child = os.fork()
        if not child:
            if self.earlier_release:
                self._change_to_earlier_release()
            return
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
        self.kill = None
        if self.waits:
            self.trial.report(waiting=1)
            signal.pause()

    def _let_a_child_be_terminated(self):
        child = os.fork()
        if child:
            os.waitpid(child, 0)
        else:
            sys.addaudithook(self._terminate_after_report)

    def _terminate_after_report(self, event, arguments):
        if self._validated != self.terminated_after or event not in ("open", "os.mkdir", "os.rename"):
            return
        if self._has_reported:
            self.terminated_after = -1
            os.kill(os.getpid(), signal.SIGTERM)
        self._has_reported = arguments[0] == os.environ["NASQ_METRICS_FILE"]

    def _change_to_earlier_release(self):
        module = os.environ["NASQ_FUNCTION"].partition(":")[0]
        code = f"import nasq, {module}; {module}.train(nasq.current_trial())"
        path = os.pathsep.join([self.earlier_release, str(Path(__file__).parent)])
        env = {**os.environ, "PYTHONPATH": path, "IS_EARLIER_RELEASE": "1"}
        os.execve(sys.executable, [sys.executable, "-c", code], env)


def saved_weight(framework, path):
    """Return the weight in a saved model. Lightning and Transformers are slow to import, and not needed."""
    if framework == "keras":
        return import_module("nasq.keras").keras.models.load_model(str(path)).get_weights()[0].item()
    if framework == "transformers":
        return import_module("safetensors.numpy").load_file(path)["net.weight"][0].item()
    saved = import_module("torch").load(path, weights_only=framework == "torch")
    if framework == "lightning":
        return saved["state_dict"]["net.weight"][0].item()
    return saved["weight"][0].item()


if __name__ == "__main__":  # FRAMEWORK FOLDER...: print the weight in each saved model of each folder
    folders = [Path(each) for each in sys.argv[2:]]
    models = [[path for path in folder.iterdir() if path.name != "nasq.json"] for folder in folders]
    print(json.dumps([{path.name: saved_weight(sys.argv[1], path) for path in paths} for paths in models]))
