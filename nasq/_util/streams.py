"""Write to a terminal or a pipe that may go away, without failing when it does."""

import errno
import io
import os
import stat
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_READER_GONE = (errno.EPIPE, errno.EIO, errno.ECONNRESET)


class _LossyFile(io.FileIO):
    """A file descriptor that drops the data which it cannot write."""

    def __init__(self, descriptor: int, any_error: bool) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self._any_error = any_error

    def write(self, data: "ReadableBuffer", /) -> int:
        try:
            written = super().write(data)
        except OSError as error:
            # On a file, EIO means a broken disk, which must not pass unnoticed.
            if not self._any_error and (error.errno not in _READER_GONE or self._is_regular()):
                raise
            return memoryview(data).nbytes
        if written is None and self._any_error:
            return memoryview(data).nbytes
        return written

    def _is_regular(self) -> bool:
        return stat.S_ISREG(os.fstat(self.fileno()).st_mode)


def lossy(stream: TextIO, *, any_error: bool = False) -> TextIO:
    """Return a stream that writes where `stream` does, and drops its text once the reader is gone.

    With `any_error`, it drops text for any other cause too, such as a full disk. A stream that is no real
    file, as in a notebook, is returned as it is.
    """
    if not isinstance(stream, io.TextIOWrapper):
        return stream
    try:
        file = _LossyFile(stream.fileno(), any_error)
    except (OSError, ValueError):
        return stream
    return io.TextIOWrapper(io.BufferedWriter(file), stream.encoding, stream.errors, line_buffering=True)
