"""What a fleet's two published ports carry, before and after `make up` of this release."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

from tests.compose.stack import Stack
from tests.format_support.release import COMMITS, has_release
from tests.harness import ROOT, Machine, command, job_spec, until
from tests.support.web import fetch

pytestmark = pytest.mark.timeout(3600)

ADDRESS = "127.0.0.2"
"""It is not the default, and yet nothing leaves this machine."""
SIZE = 1 << 20


@contextmanager
def captured(machine, stack):
    """Yield a file that gets the packets of the fleet's Redis and S3 ports, and no others."""
    file = machine.folder / "packets"
    ports = f"host {ADDRESS} and (tcp port {stack.ports['REDIS']} or tcp port {stack.ports['S3']})"
    options = ["-i", "lo", "-B", 65536, "--immediate-mode", "-Z", "root", "-w", file]
    capture = machine.start(*options, ports, program=["tcpdump"])
    until(lambda: "listening on" in capture.err() or capture.poll() is not None)
    assert capture.poll() is None, capture.err()
    yield file
    capture.send_signal(signal.SIGINT)
    capture.wait(30)
    assert "\n0 packets dropped by kernel" in capture.err()


def run_a_job_outside(stack, folder):
    """Run a job on a machine that has only `.env`. Return its id, its model, and what a capture shows."""
    (folder / "code").mkdir(parents=True)
    shutil.copy(stack.folder / ".env", folder)
    # Compression leaves random bytes as they are.
    (folder / "code" / "source").write_bytes(code := os.urandom(SIZE))
    script = f"head -c {SIZE} /dev/urandom >$NASQ_OUTPUT_DIR/model && echo score=1"
    block = command("sh", "-c", script, metric_patterns={"score": r"score=(\d)"})
    spec = job_spec(1, code=folder / "code", job=block)
    stack.run("docker compose up --detach --wait --scale worker=0")
    with closing(Machine(folder)) as machine, captured(machine, stack) as file:
        worker = machine.start("worker")
        id = machine.nasq("submit", machine.write(spec)).out().strip()
        machine.nasq("wait", id)
        machine.nasq("download", id, "winner")
        worker.terminate()
        assert worker.wait(60) == 0, worker.err()
    model, packets = (folder / "winner" / "model").read_bytes(), file.read_bytes()
    assert len(model) == SIZE
    assert len(packets) > 4 * SIZE  # the code and the model have each gone up and down
    pieces = {
        "Redis's password": [stack.setting("NASQ_REDIS_PASSWORD").encode()],
        "S3's access key": [stack.setting("NASQ_S3_ACCESS_KEY").encode()],
        "code": [code[start : start + 16] for start in range(0, SIZE, 4096)],
        "model": [model[start : start + 16] for start in range(0, SIZE, 4096)],
    }
    found = {name for name, wanted in pieces.items() if any(piece in packets for piece in wanted)}
    print(f"\nIn {len(packets):,} bytes of packets: {sorted(found) or 'nothing'}")
    return id, model, found


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("tcpdump"), reason="needs root and tcpdump")
@pytest.mark.skipif(not has_release(ROOT, COMMITS[2]), reason="needs the git history")
def test_a_fleet_that_was_readable_on_the_network_keeps_its_data_and_is_no_longer(tmp_path):
    stack, without_tls = Stack(tmp_path / "clone"), ("docker-compose.yml", "scripts/make_env.py")
    up = f"make up PYTHON={sys.executable}"
    try:
        for name in without_tls:
            earlier = subprocess.check_output(["git", "show", f"{COMMITS[2]}:{name}"], cwd=ROOT)
            (stack.folder / name).write_bytes(earlier)
        stack.run(f"{up} ADDRESS={ADDRESS}")
        old_job, old_model, found = run_a_job_outside(stack, tmp_path / "before")
        assert found == {"Redis's password", "S3's access key", "code", "model"}

        for name in without_tls:
            shutil.copy(ROOT / name, stack.folder / name)
        stack.run("make down")
        stack.run(up)
        new_job, _, found = run_a_job_outside(stack, tmp_path / "after")
        assert found == set()
        file = f"{stack.url('DASHBOARD')}/jobs/{new_job}/trials/1/file?path=model"
        assert fetch(file, stack.setting("NASQ_DASHBOARD_AUTH"))[0] == 200

        (tmp_path / "client").mkdir()
        with closing(Machine(tmp_path / "client")) as machine:
            shutil.copy(tmp_path / "before" / ".env", machine.folder)
            assert "copy its .env again" in machine.nasq("list", status=1).err()
            # Only the address changes in `.env`, and the servers start again with a certificate for it.
            stack.run(f"{up} ADDRESS=127.0.0.3")
            copied = (tmp_path / "after" / ".env").read_text()
            (machine.folder / ".env").write_text(copied.replace(ADDRESS, "127.0.0.3"))
            machine.nasq("download", old_job, "winner")
            assert (machine.folder / "winner" / "model").read_bytes() == old_model
    finally:
        stack.remove()
