"""Trials of several ranks, scripted through `args`."""

import json
import os
import signal
import socket
import sys
import time
from pathlib import Path

from scripted import wait_for

STREAMS = []  # open for as long as the process lives


def meet(trial):
    """Binds its own port as plainly as can be, and returns once it has heard from the rank before it."""
    places = [(host, int(port)) for host, port in (peer.split(":") for peer in trial.peers)]
    server = socket.socket()
    server.bind(places[trial.rank])
    server.listen()
    while (onward := socket.socket()).connect_ex(places[(trial.rank + 1) % trial.world_size]):
        time.sleep(0.01)
    onward.sendall(json.dumps(trial.params).encode())
    back = server.accept()[0]
    assert json.loads(back.recv(1000)) == trial.params
    STREAMS.extend([onward, back])
    return back


def run(trial):
    meet(trial)
    print(f"rank {trial.rank} of {trial.world_size}")
    (trial.output_dir / f"env-{trial.rank}.json").write_text(json.dumps(dict(os.environ)))
    if trial.args.get("held") == "all" or trial.params["x"] in trial.args.get("held", ()):
        trial.report(waiting=1)
        wait_for(Path(trial.args["gates"], f"{trial.stage}-{trial.params['x']}"))
    trial.report(0, seen_by=trial.rank)
    return trial.params["x"] + 1000 * trial.rank


def fragile(trial):
    """As a framework does, each rank fails as soon as its peer is gone. It waits for its gate until then."""
    back = meet(trial)
    if trial.rank == 0:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit("told in time"))
    saved = trial.checkpoint_dir / f"starts-{trial.rank}"
    starts = int(saved.read_text()) + 1 if saved.exists() else 1
    saved.write_text(str(starts))
    Path(trial.args["gates"], f"pid-{trial.rank}-{starts}").write_text(str(os.getpid()))
    trial.report(starts=starts)
    back.settimeout(0.01)
    gate = Path(trial.args["gates"], f"{trial.stage}-{trial.params['x']}")
    while not gate.exists():
        try:
            if not back.recv(1) and not gate.exists():
                raise ConnectionError("the peer is gone")
        except TimeoutError:
            pass
    return starts


def one_misbehaves(trial):
    """The last rank does as `x` says. The others fail at once in its wake, or else wait for ever."""
    back = meet(trial)
    what = trial.params["x"]
    if trial.rank < trial.world_size - 1:
        while trial.rank or what == "is ignored":
            time.sleep(600)
        back.recv(1)
        raise ConnectionError("the peer is gone")
    if what == "exits":
        sys.exit(3)
    if what == "is killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if what == "rejects":
        trial.reject("too big")
    raise KeyError(what)
