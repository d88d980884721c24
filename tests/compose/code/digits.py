"""A small Keras trial that resumes from its checkpoint. As a program, it scores a saved model."""

import sys
import time

import keras
from sklearn.datasets import load_digits

X, Y = load_digits(return_X_y=True)
TRAIN, HELD_OUT = (X[:1400] / 16, Y[:1400]), (X[1400:] / 16, Y[1400:])


def accuracy(model):
    return float((model(HELD_OUT[0]).numpy().argmax(axis=1) == HELD_OUT[1]).mean())


def train(trial):
    done = max((int(path.stem) for path in trial.checkpoint_dir.glob("[0-9]*.keras")), default=0)
    if done:
        print(f"resuming after epoch {done}")
        model = keras.saving.load_model(trial.checkpoint_dir / f"{done}.keras")
    else:
        params = trial.params
        hidden = [keras.layers.Dense(params["width"], params["activation"]) for _ in range(params["depth"])]
        model = keras.Sequential([keras.Input([64]), *hidden, keras.layers.Dense(10, "softmax")])
        model.compile("adam", "sparse_categorical_crossentropy")
    for epoch in range(done + 1, trial.args["epochs"] + 1):
        model.fit(*TRAIN, verbose=0)
        model.save(draft := trial.checkpoint_dir / "draft.keras")
        draft.rename(trial.checkpoint_dir / f"{epoch}.keras")
        (trial.checkpoint_dir / f"{epoch - 1}.keras").unlink(missing_ok=True)
        trial.report(epoch, epoch=epoch, accuracy=accuracy(model))
        time.sleep(0.5 * (trial.stage == "train"))  # long enough to be killed in
    model.save(trial.output_dir / "model.keras")
    return accuracy(model)


if __name__ == "__main__":
    print(accuracy(keras.saving.load_model(sys.argv[1])))
