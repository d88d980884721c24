"""SIGTERM is held back only between a report and its checkpoint. Each case runs in a process of its own."""

import signal
import subprocess
import sys
from textwrap import dedent

import pytest

START = """
import os, signal, time
from nasq.runtime.held_signals import HeldSignals
signals = HeldSignals()
def terminate(): os.kill(os.getpid(), signal.SIGTERM)
"""
KILLED = -signal.SIGTERM
CASES = {
    "until the release": ("signals.hold(); terminate(); print('saved'); signals.release()", KILLED, "saved"),
    "for a limited time": ("signals.hold(0.1); terminate(); time.sleep(60)", KILLED, ""),
    "not after that time": ("signals.hold(0); terminate(); print('late')", KILLED, ""),
    "longer once the save begins": (
        "signals.hold(1); terminate(); signals.hold(); time.sleep(1.1); print('saved'); signals.release()",
        KILLED,
        "saved",
    ),
    "from the trial's own handler too": (
        """
        signal.signal(signal.SIGTERM, lambda *_: print('handled'))
        signals.hold(); terminate(); print('saved'); signals.release(); terminate()
        """,
        0,
        "saved handled handled",
    ),
    "not from a handler that is set meanwhile": (
        """
        signals.hold()
        signal.signal(signal.SIGTERM, lambda *_: print('handled'))
        signals.release(); terminate()
        """,
        0,
        "handled",
    ),
    "not in a forked child": (
        """
        signals.hold()
        if not os.fork():
            terminate(); os._exit(0)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
        """,
        0,
        str(KILLED),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_sigterm_is_held_back(case):
    code, status, printed = CASES[case]
    ended = subprocess.run([sys.executable, "-uc", START + dedent(code)], capture_output=True, text=True)
    assert (ended.returncode, ended.stdout.split(), ended.stderr) == (status, printed.split(), "")
