"""A job on the embedded fleet goes on when its terminal or pipe goes away."""

import fcntl
import json
import os
import subprocess
import sys
import termios

import pytest

from tests.harness import NASQ, job_spec, until

pytestmark = pytest.mark.system

WAITS = """
import sys, nasq
with nasq.local(1) as client:
    sys.exit(client.submit("job.json").wait(progress=True).state != "succeeded")
"""


def take_terminal():
    fcntl.ioctl(1, termios.TIOCSCTTY)


@pytest.mark.parametrize(
    ("program", "channel", "prepare"),
    [
        pytest.param([*NASQ, "run", "job.json"], os.openpty, take_terminal, id="run, with SIGHUP"),
        pytest.param([*NASQ, "run", "job.json", "--json"], os.pipe, None, id="run, into a pipe"),
        pytest.param([sys.executable, "-c", WAITS], os.openpty, None, id="wait, with no signal"),
    ],
)
def test_the_job_runs_to_its_end_and_the_exit_status_tells_its_result(machine, program, channel, prepare):
    machine.write(job_spec(3, 1, args=machine.held(0)))
    reader, writer = channel()
    with subprocess.Popen(
        program,
        env=machine.env | {"TERM": "xterm", "PYTHONUNBUFFERED": ""},
        stdin=subprocess.DEVNULL,
        stdout=writer,
        stderr=writer,
        start_new_session=True,
        preexec_fn=prepare,
    ) as process:
        try:
            os.close(writer)
            shown = b""
            while b"running" not in shown:
                more = os.read(reader, 4096)
                assert more, shown
                shown += more
            os.close(reader)
            machine.open("search", 0)
            assert process.wait(90) == 0
        finally:
            process.kill()
    until(lambda: not machine.processes())
    assert [job["state"] for job in json.loads(machine.nasq("list", "--json").out())] == ["succeeded"]
