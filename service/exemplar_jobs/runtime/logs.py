"""Structured logging: one JSON object per line, on standard error.

Only ids, codes and numbers are logged. An exception's message may quote user data, so only its type
and traceback are logged.
"""

import errno
import logging
import sys
import threading
import traceback
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

# Limits on the size of a log entry, as after infinite recursion.
MAX_CHAINED_ERRORS = 10
MAX_FRAMES = 100

_logger = logging.getLogger("exemplar")


def log(event: str, level: int = logging.INFO, **fields: object) -> None:
    if _logger.isEnabledFor(level):
        # `Logger.log` would walk the stack for a file name and line number, which are not logged.
        extra = {"fields": fields}
        _logger.handle(_logger.makeRecord(_logger.name, level, "", 0, event, (), None, extra=extra))


def describe_error(error: BaseException) -> dict[str, Any]:
    """Return log fields for `error`. `trace` lists it and its causes, outermost frame first."""
    description: dict[str, Any] = {"error": type(error).__name__}
    if frames := _format_frames(error):
        description["raised_at"] = frames[-1].partition(" ")[0].rpartition("/")[2]
    description["trace"] = [
        {
            "error": type(chained_error).__name__,
            **_get_errno_field(chained_error),
            "at": _format_frames(chained_error),
        }
        for chained_error in _list_chained_errors(error)
    ]
    return description


def _list_chained_errors(error: BaseException) -> list[BaseException]:
    errors = [error]
    for chained_error in errors:
        members = chained_error.exceptions if isinstance(chained_error, BaseExceptionGroup) else ()
        for cause in (chained_error.__cause__ or chained_error.__context__, *members):
            if cause is not None and cause not in errors and len(errors) < MAX_CHAINED_ERRORS:
                errors.append(cause)
    return errors


def _format_frames(error: BaseException) -> list[str]:
    return [
        f"{'/'.join(Path(frame.f_code.co_filename).parts[-2:])}:{line} {frame.f_code.co_name}"
        for frame, line in traceback.walk_tb(error.__traceback__)
    ][-MAX_FRAMES:]


def _get_errno_field(error: BaseException) -> dict[str, str]:
    is_known = isinstance(error, OSError) and error.errno in errno.errorcode
    return {"errno": errno.errorcode[error.errno]} if is_known else {}  # type: ignore[attr-defined]


def _log_uncaught(error: BaseException | None) -> None:
    if error is not None and not isinstance(error, SystemExit):
        log("uncaught_error", logging.ERROR, **describe_error(error))


class _JsonFormatter(logging.Formatter):
    def __init__(self, role: str) -> None:
        super().__init__()
        self._role = role

    def format(self, record: logging.LogRecord) -> str:
        error = record.exc_info and record.exc_info[1]
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "role": self._role,
            "pid": record.process,
            # A library's message is logged without its arguments, which may be users' data.
            "event": str(record.msg).partition("\n")[0],
            **getattr(record, "fields", {"logger": record.name}),
            **(describe_error(error) if error else {}),
        }
        return msgspec.json.encode(line).decode()


def configure_logs(role: str, level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter(role))
    handler.addFilter(lambda record: record.name == "exemplar" or record.levelno > logging.INFO)
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    _logger.setLevel(level.upper())
    # Python's own hooks would print the message.
    sys.excepthook = lambda _, error, __: _log_uncaught(error)
    threading.excepthook = lambda details: _log_uncaught(details.exc_value)
