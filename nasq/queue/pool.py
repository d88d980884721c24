"""A variant of Celery's prefork pool that always forks, and stops the worker if no process can start."""

import mmap
import os
from collections.abc import Callable
from typing import Any

import billiard
from celery.concurrency.asynpool import AsynPool, ResultHandler, Worker
from celery.concurrency.prefork import TaskPool
from celery.worker import state

_STARTS_PER_SLOT = 3
_CAUSE_BYTES = 1000


class _ResumingResultHandler(ResultHandler):  # type: ignore[misc]
    """Goes on reading a pool process's half-read result after a reconnection to Redis.

    Celery keeps the unfinished read only in its event loop, which it resets when the connection breaks. It
    would then take the rest of the result for the start of the next one, and lose the slot or crash.
    """

    def _recv_message(self, add_reader: Callable[..., None], fd: int, callback: Callable[..., None]) -> Any:
        process = self.fileno_to_outq[fd]
        read = getattr(process, "result_read", None)
        if not (read and read.gi_suspended):
            read = process.result_read = super()._recv_message(add_reader, fd, callback)
        return read


class _PoolProcess(Worker):  # type: ignore[misc]
    """Ends at once. Celery's would first wait a second for a signal that a stopping worker never sends."""

    def _do_exit(self, pid: int, exitcode: int | None, exc: Exception | None = None) -> None:
        if exitcode is None:
            exitcode = int(exc is not None)
        try:
            self.on_exit(pid, exitcode)
        finally:
            os._exit(exitcode)


class SlotStarts:
    """Stops the worker when its pool processes keep dying at startup. Celery would replace them for ever.

    It counts the forks since a pool process last started successfully, and gives up at a limit.
    """

    def __init__(self, slots: int) -> None:
        self.failure: str | None = None
        """Why no pool process can start. It is set when the worker gives up, and is None until then."""
        self._limit = _STARTS_PER_SLOT * slots
        self._unanswered = 0
        self._started = mmap.mmap(-1, 1)  # both are written by the pool's processes
        self._cause = mmap.mmap(-1, _CAUSE_BYTES)

    def pool_class(self) -> type:
        """Return the value for Celery's `pool` option."""
        # Slots inherit their tasks and shared memory. On macOS billiard would spawn them, whatever
        # Celery's own setting says.
        billiard.set_start_method("fork", force=True)
        starts = self

        class CountingPool(AsynPool):  # type: ignore[misc]
            ResultHandler = _ResumingResultHandler
            Worker = _PoolProcess

            def __init__(self, *arguments: Any, initializer: Callable[..., None], **options: Any) -> None:
                super().__init__(*arguments, initializer=starts._reporting(initializer), **options)

            def register_with_event_loop(self, hub: Any) -> None:
                super().register_with_event_loop(hub)
                # Celery gives a task to the first idle process of this list. In a fixed order, the slots that
                # have warm fork servers are used again, and the spare ones start none.
                give_tasks = hub.consolidate_callback
                hub.consolidate_callback = lambda ready: give_tasks(sorted(ready))

            def _create_worker_process(self, index: int) -> Any:
                starts._count_fork()
                try:
                    return super()._create_worker_process(index)
                except Exception as error:
                    starts.failure = _describe(error)
                    raise

        class SlotPool(TaskPool):  # type: ignore[misc]
            Pool = CountingPool
            _pool: Any

            def did_start_ok(self) -> bool:
                return True  # Celery's own test sees only the earliest deaths, and gives no cause

            def on_stop(self) -> None:
                if self._pool is not None and not state.reserved_requests:
                    # Celery would keep its timers running on a thread, which takes half a second to end.
                    self._pool.close()
                    self._pool.join()
                    self._pool = None
                super().on_stop()

        return SlotPool

    def _count_fork(self) -> None:
        if self._started[0]:
            self._started[0] = self._unanswered = 0
        self._unanswered += 1
        if self._unanswered > self._limit:
            cause = self._cause[:].rstrip(b"\0").decode(errors="replace")
            self.failure = cause or "its process ends as soon as it is forked"
            state.should_stop = 1

    def _reporting(self, initializer: Callable[..., None]) -> Callable[..., None]:
        def initialize(*arguments: Any) -> None:
            try:
                initializer(*arguments)
            except BaseException as error:
                cause = _describe(error).encode(errors="replace")
                self._cause[:] = cause[:_CAUSE_BYTES].ljust(_CAUSE_BYTES, b"\0")
                raise
            self._started[0] = 1

        return initialize


def _describe(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())
