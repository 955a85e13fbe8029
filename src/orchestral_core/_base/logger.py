"""Logging for problems that cannot be reported as an exception or a job event."""

import logging
from typing import Protocol


class DiagnosticsLogger(Protocol):
    """Receives warnings about patterns, and errors raised by your application's callbacks."""

    def warn(self, message: str, detail: object = None) -> None: ...
    def error(self, message: str, detail: object = None) -> None: ...


class _StandardLogger:
    def warn(self, message: str, detail: object = None) -> None:
        self._log(logging.WARNING, message, detail)

    def error(self, message: str, detail: object = None) -> None:
        self._log(logging.ERROR, message, detail)

    def _log(self, level: int, message: str, detail: object) -> None:
        logging.getLogger("orchestral").log(level, "%s", message if detail is None else f"{message}\n{detail}")


class _SilentLogger:
    def warn(self, message: str, detail: object = None) -> None:
        pass

    def error(self, message: str, detail: object = None) -> None:
        pass


console_diagnostics_logger: DiagnosticsLogger = _StandardLogger()
"""The default logger. It writes to the standard `logging` logger named `orchestral`."""

silent_diagnostics_logger: DiagnosticsLogger = _SilentLogger()
"""A logger that discards every message."""
