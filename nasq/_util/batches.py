"""Collect items for a short time, to handle them together on a thread."""

import threading
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

_T = TypeVar("_T")


class Batches(Generic[_T]):
    """Calls `handle` with a batch of items, `seconds` after the first of them was added."""

    def __init__(self, handle: Callable[[list[_T]], None], seconds: float) -> None:
        self._handle = handle
        self._seconds = seconds
        self._items: list[_T] = []
        self._adding = threading.Lock()
        self._handling = threading.Lock()

    def add(self, items: Iterable[_T]) -> None:
        with self._adding:
            if not self._items:
                timer = threading.Timer(self._seconds, self.flush)
                timer.daemon = True
                timer.start()
            self._items += items

    def flush(self) -> None:
        """Handle the waiting items on this thread, after any batch that is being handled."""
        with self._handling:
            with self._adding:
                items, self._items = self._items, []
            if items:
                self._handle(items)
