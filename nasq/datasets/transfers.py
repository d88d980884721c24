"""Run a few requests to the store at once, with bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Self, TypeVar

_AT_ONCE = 6

_T = TypeVar("_T")
_R = TypeVar("_R")


def map_ahead(function: Callable[[_T], _R], items: Iterable[_T]) -> Iterator[_R]:
    """Like `map`, but work on the next few items in threads. `Executor.map` would take all items at once."""
    running: deque[Future[_R]] = deque()
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) >= _AT_ONCE:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


class Transfers:
    """Runs functions in threads. The `with` block ends when all have, and raises the first one's error."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(_AT_ONCE)
        self._running: set[Future[None]] = set()
        self.is_abandoned = False
        """Whether the block has ended with an error, so that the functions should return soon."""

    def start(self, function: Callable[[], None]) -> None:
        """Wait for a free thread, and start a function in it."""
        self._wait_until_fewer_than(_AT_ONCE)
        self._running.add(self._pool.submit(function))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *details: object) -> None:
        try:
            if not error_type:
                self._wait_until_fewer_than(1)
        finally:
            self.is_abandoned = bool(self._running)
            self._pool.shutdown()

    def _wait_until_fewer_than(self, count: int) -> None:
        while len(self._running) >= count:
            ended, self._running = wait(self._running, return_when=FIRST_COMPLETED)
            for each in ended:
                each.result()
