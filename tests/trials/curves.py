import time


def saves_each_step(trial):
    """Its score nears a value that x gives, at a pace that x gives too. Its checkpoint names its x."""
    x, saved, done = trial.params["x"], trial.checkpoint_dir / "step", 0
    if saved.exists():
        owner, done = map(int, saved.read_text().split())
        assert owner == x
    for step in range(done + 1, trial.args["steps"] + 1):
        time.sleep(trial.args["seconds"])
        saved.with_suffix(".new").write_text(f"{x} {step}")
        saved.with_suffix(".new").replace(saved)
        trial.report(step, score=(50 + x * 37 % 50) * step / (step + 1 + x % 3))
    (trial.output_dir / "model").write_text(str(x))
