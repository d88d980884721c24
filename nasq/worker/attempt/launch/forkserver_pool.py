"""Start a slot's fork servers, and keep them for its next trials."""

import logging
import sys
from collections.abc import Callable, Collection, Hashable
from dataclasses import replace
from functools import partial
from pathlib import Path

from nasq.guard.forkserver_client import ForkServer, Unforkable
from nasq.worker.attempt.launch.processes import Program

log = logging.getLogger(__name__)

_MAX_SERVERS = 4
_MAX_CAUSES = 64
_PRELOAD_TIMEOUT_LEASES = 4
_IDLE_LEASES = 2
_TORCH_COMPILER = "torch._dynamo"
"""PyTorch imports this when the first optimizer is made, and it takes as long as PyTorch itself."""


class ForkServerPool:
    """A cache of fork servers. When it is full, the least recently used one is stopped.

    Each slot has its own cache, which is empty until it runs a trial.
    """

    def __init__(self, lease_seconds: float, grace: float) -> None:
        self._lease_seconds, self._grace = lease_seconds, grace
        self._servers: dict[Hashable, ForkServer] = {}  # oldest first
        self._cold_start_causes: dict[Hashable, str] = {}

    def attach(
        self,
        program: Program,
        modules: list[str],
        code: Path,
        per_attempt: Collection[str],
        write: Callable[[bytes], None],
        check: Callable[[], None],
    ) -> Program:
        """Return a copy of `program` that will be forked from a server that has already imported `modules`.

        The fork server is started if needed. If forking is not safe, return `program` unchanged, so that it
        starts as a new process, and pass the reason to `write`.

        `per_attempt` names the environment variables that may differ between the trials of one fork server.
        While a server starts, `write` gets its output, and `check` is called and may raise.
        """
        shared = dict(program.env)
        own = {name: shared.pop(name) for name in per_attempt if name in shared}
        key = (program.command[0], code, bool(own["CUDA_VISIBLE_DEVICES"]), *modules, *shared.items())

        def on_output(printed: bytes) -> None:
            write(printed)
            check()

        fork_server = self._take(key)
        if not fork_server and key not in self._cold_start_causes:
            # With the trial's GPUs visible, an import that opens one is detected. Without the NASQ_
            # variables of the attempt, an import that reads the trial's parameters fails.
            env = shared | {name: value for name, value in own.items() if not name.startswith("NASQ_")}
            try:
                fork_server = self._start(program.command[0], modules, code, env, on_output)
            except Unforkable as cause:
                log.warning("Trials of job %s start cold, since %s", shared["NASQ_JOB_ID"], cause)
                self._cold_start_causes[key] = str(cause)
                if len(self._cold_start_causes) > _MAX_CAUSES:
                    oldest = next(iter(self._cold_start_causes))
                    del self._cold_start_causes[oldest]
        if not fork_server:
            if modules:
                write(f"nasq: cold start, since {self._cold_start_causes[key]}\n".encode(errors="replace"))
            return program
        self._servers[key] = fork_server
        return replace(program, env=own, fork_server=fork_server)

    def _take(self, key: Hashable) -> ForkServer | None:
        """Stop the servers that are no longer usable. Then remove and return the one for a key, if any."""
        for stale in [each for each, fork_server in self._servers.items() if not fork_server.is_usable()]:
            self._servers.pop(stale).stop()
        return self._servers.pop(key, None)

    def _start(
        self,
        python: str,
        modules: list[str],
        code: Path,
        env: dict[str, str],
        on_output: Callable[[bytes], None],
    ) -> ForkServer:
        if sys.platform != "linux":
            raise Unforkable("only Linux shows whether a fork is safe")
        while len(self._servers) >= _MAX_SERVERS:
            oldest = next(iter(self._servers))
            self._servers.pop(oldest).stop()
        start = partial(
            ForkServer,
            python,
            cwd=code,
            env=env,
            grace=self._grace,
            preload_timeout=_PRELOAD_TIMEOUT_LEASES * self._lease_seconds,
            idle_timeout=_IDLE_LEASES * self._lease_seconds,
            on_output=on_output,
        )
        to_preload = list(modules)
        if "torch" in modules:
            to_preload.append(_TORCH_COMPILER)
        try:
            return start(to_preload)
        except Unforkable as cause:
            if _TORCH_COMPILER not in str(cause):
                raise
            return start(modules)
