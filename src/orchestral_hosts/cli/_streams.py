"""Keeps a closed terminal or pipe from breaking the code that prints to it, which may be inside a paid call."""

import io
import sys
from typing import Any


def outlive_readers() -> None:
    """From now on, discard standard output and standard error once their reader has gone."""
    if sys.platform == "win32":  # its console is not a plain file
        return
    if sys.stdout is sys.__stdout__:
        sys.stdout = _reopen(sys.stdout)
    if sys.stderr is sys.__stderr__:
        sys.stderr = _reopen(sys.stderr)


def _reopen(stream: Any) -> Any:
    if not isinstance(stream, io.TextIOWrapper):
        return stream
    stream.flush()
    raw = _DiscardingFile(stream.fileno())
    return io.TextIOWrapper(
        raw if stream.write_through else io.BufferedWriter(raw),
        stream.encoding,
        stream.errors,
        line_buffering=stream.line_buffering,
        write_through=stream.write_through,
    )


class _DiscardingFile(io.FileIO):
    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self._was_terminal = self.isatty()

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if self._was_terminal or isinstance(error, BrokenPipeError):
                return len(data)
            raise
