"""Logs: one event a line, with ids and never with prompts or secrets."""

import io
import logging
import sys
from logging.handlers import RotatingFileHandler

import structlog
from structlog.typing import Processor

from gatewayd.paths import open_private

LOG_FILE_BYTES = 5 * 1024 * 1024


class _PrivateLogFile(RotatingFileHandler):
    def _open(self) -> io.TextIOWrapper:
        return open(self.baseFilename, "a", encoding="utf-8", opener=open_private)


def configure_logs(file: str | None, level: str) -> None:
    """To a file of bounded size with one older generation, else to stderr. JSON, except on a terminal."""
    handler = _PrivateLogFile(file, maxBytes=LOG_FILE_BYTES, backupCount=1) if file else logging.StreamHandler()
    logging.raiseExceptions = False  # on a full disk, each lost line would print a traceback
    logging.basicConfig(format="%(message)s", level=logging.WARNING, handlers=[handler])
    logging.getLogger("gatewayd").setLevel(level.upper())
    renderer: Processor = structlog.processors.JSONRenderer()
    if file is None and sys.stderr.isatty():
        renderer = structlog.dev.ConsoleRenderer(
            repr_native_str=True, exception_formatter=structlog.dev.plain_traceback
        )
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            renderer,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda: logging.getLogger("gatewayd"),
        cache_logger_on_first_use=True,
    )
