"""Choosing a template for a trial, among those that its slot keeps."""

import logging
import sys
from collections.abc import Callable, Collection, Hashable
from dataclasses import replace
from pathlib import Path

from nasq.guard.forkserver_client import ForkServer, Unforkable
from nasq.worker.attempt.monitor import Program

log = logging.getLogger(__name__)

_TEMPLATES_KEPT = 4
_CAUSES_KEPT = 64
_PATIENCE_LEASES = 4
_IDLE_LEASES = 2


class ForkServerPool:
    """Each pool process has its own, from when it first runs a trial."""

    def __init__(self, lease_seconds: float, grace: float) -> None:
        self._lease, self._grace = lease_seconds, grace
        self._servers: dict[Hashable, ForkServer] = {}  # oldest first
        self._causes: dict[Hashable, str] = {}

    def attach(
        self,
        program: Program,
        modules: list[str],
        code: Path,
        per_attempt: Collection[str],
        write: Callable[[bytes], None],
        check: Callable[[], None],
    ) -> Program:
        """The program as a fork if it can be one, and otherwise as it is, with the cause given to `write`.

        `per_attempt` names the variables that may differ between the trials of one template.
        """
        own = {name: value for name, value in program.env.items() if name in per_attempt}
        shared = {name: value for name, value in program.env.items() if name not in own}
        key = (program.command[0], code, bool(own["CUDA_VISIBLE_DEVICES"]), *modules, *shared.items())

        def meanwhile(printed: bytes) -> None:
            write(printed)
            check()

        fork_server = self._take(key)
        if not fork_server and key not in self._causes:
            # An import that touches the trial's GPUs then shows, and one that asks for the trial fails.
            env = shared | {name: value for name, value in own.items() if not name.startswith("NASQ_")}
            try:
                fork_server = self._start(program.command[0], modules, code, env, meanwhile)
            except Unforkable as cause:
                log.warning("Trials of job %s start cold, since %s", shared["NASQ_JOB_ID"], cause)
                self._causes = dict([*self._causes.items(), (key, str(cause))][-_CAUSES_KEPT:])
        if not fork_server:
            if modules:
                write(f"nasq: cold start, since {self._causes[key]}\n".encode(errors="replace"))
            return program
        self._servers[key] = fork_server
        return replace(program, env=own, fork_server=fork_server)

    def _take(self, key: Hashable) -> ForkServer | None:
        for stale in [each for each, fork_server in self._servers.items() if not fork_server.is_usable()]:
            self._servers.pop(stale).dismiss()
        return self._servers.pop(key, None)

    def _start(
        self,
        python: str,
        modules: list[str],
        code: Path,
        env: dict[str, str],
        meanwhile: Callable[[bytes], None],
    ) -> ForkServer:
        if sys.platform != "linux":
            raise Unforkable("only Linux shows whether a fork is safe")
        while len(self._servers) >= _TEMPLATES_KEPT:
            self._servers.pop(next(iter(self._servers))).dismiss()
        return ForkServer(
            python,
            modules,
            cwd=code,
            env=env,
            grace=self._grace,
            patience=_PATIENCE_LEASES * self._lease,
            idle=_IDLE_LEASES * self._lease,
            meanwhile=meanwhile,
        )
