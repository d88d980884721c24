"""Time a LiteRT file on a device, with one ssh command that leaves nothing there."""

import re
import shlex
import subprocess
from pathlib import Path

LONGEST_SECONDS = 120


def time_over_ssh(file, ssh, python):
    """Return the file's latency in milliseconds. `ssh` is a list of ssh's options and the destination."""
    script = Path(__file__).with_name("on_device.py").read_text()
    options = ["-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=20"]  # nobody is there to type a password
    command = ["ssh", *options, *ssh, f"{python} -c {shlex.quote(script)}"]
    try:
        done = subprocess.run(command, input=file.read_bytes(), capture_output=True, timeout=LONGEST_SECONDS)
    except subprocess.TimeoutExpired:
        raise RuntimeError(f"{ssh[-1]} did not time the file within {LONGEST_SECONDS} s") from None
    found = re.search(rb"latency_ms=(\S+)", done.stdout)  # a login script may print lines too
    if done.returncode != 0 or found is None:
        errors = done.stderr.decode(errors="replace").strip() or f"exit status {done.returncode}"
        print(errors)
        raise RuntimeError(f"{ssh[-1]} did not time the file: {errors.splitlines()[-1]}")
    return float(found.group(1))
