"""Parameters that are too long for an environment variable."""

import pytest

from tests.harness import command, job_spec

pytestmark = pytest.mark.system


READS_ITS_TRIAL = """
import nasq, os
trial = nasq.current_trial()
print(*sorted(name for name in os.environ if name.startswith(("NASQ_PARAMS", "NASQ_ARGS"))))
trial.report(score=len(trial.params["text"]) + len(trial.args["text"]))
"""


def test_parameters_too_long_for_a_variable_come_in_a_file(ready):
    fits = 131_072 - len('NASQ_PARAMS={"text": ""}\0')
    space = {"text": {"type": "choice", "values": ["a" * fits, "a" * (fits + 1)]}}
    args = {"text": "é" * 30_000}
    job = ready.run(job_spec(2, job=command("python", "-c", READS_ITS_TRIAL, args=args), space=space))
    assert [(trial.value, job.logs(trial.id)) for trial in job.trials()] == [
        (fits + 30_000, "NASQ_ARGS_FILE NASQ_PARAMS\n"),
        (fits + 30_001, "NASQ_ARGS_FILE NASQ_PARAMS_FILE\n"),
    ]
    job = ready.run(job_spec(1, job=command("echo", "--text={text}{text}"), space=space))
    assert job.trial(1).reason.startswith("argument 1 of the command, which starts with '--text=aaa")
    job = ready.run(job_spec(1, job={"args": args}))
    assert job.state == "succeeded"
