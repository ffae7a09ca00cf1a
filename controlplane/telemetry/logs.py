"""Structured logs on standard error: one line a record, whatever its text holds, and never a password."""

import json
import logging
import math
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from types import TracebackType

MASK = "***"

Secrets = Callable[[], Iterable[str]]
"""The passwords now in force. It is asked for each record, because a password file may change."""

_USER = re.compile(r"://[^/:]*:")
_PASSWORD_OPTION = re.compile(r"([?&]\w*password=)[^\s&]+", re.IGNORECASE)
_BARE_WORD = re.compile(r"[-\w./:@+*]+", re.ASCII)
_NOT_EXTRA = {*vars(logging.makeLogRecord({})), "message", "asctime"}
_OWN_KEYS = ("time", "level", "logger", "message", "exception")
_DEEPEST = 6


def mask_urls(text: str) -> str:
    if "://" not in text:
        return text
    return _PASSWORD_OPTION.sub(rf"\g<1>{MASK}", re.sub(r"\S+", _mask_word, text))


def _mask_word(word: re.Match[str]) -> str:
    # Up to the last @, since people leave / and @ unescaped in passwords.
    before, _, host = word[0].rpartition("@")
    user = _USER.search(before)
    return f"{before[: user.end()]}{MASK}@{host}" if user else word[0]


def printable(text: str) -> str:
    """Return the text with line breaks, terminal escapes and invisible characters spelt out."""
    return text if text.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


class JsonFormatter(logging.Formatter):
    def __init__(self, secrets: Secrets = tuple) -> None:
        super().__init__()
        self._secrets = secrets
        self._hidden: list[str] = []

    def format(self, record: logging.LogRecord) -> str:
        self._learn_secrets()
        entry: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")[:-6] + "Z",
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": self._mask(_message(record)),
        }
        for key, value in vars(record).items():
            if key not in _NOT_EXTRA:
                entry[f"extra_{key}" if key in _OWN_KEYS else str(key)] = self._plain(value)
        if record.exc_info and record.exc_info[0]:
            entry["exception"] = self._mask(self.formatException(record.exc_info))
        return self._line(entry)

    def _line(self, entry: dict[str, object]) -> str:
        return json.dumps(entry, separators=(",", ":"))

    def _learn_secrets(self) -> None:
        """Add the current passwords to those hidden, longest first, so that one inside another leaves no remainder."""
        for secret in self._secrets():
            if secret and secret not in self._hidden:
                spellings = {secret, repr(secret)[1:-1], repr(secret.encode(errors="replace"))[2:-1]}
                self._hidden = sorted({*self._hidden, *spellings}, key=len, reverse=True)

    def _mask(self, text: str) -> str:
        for secret in self._hidden:
            text = text.replace(secret, MASK)
        return mask_urls(text)

    def _plain(self, value: object, depth: int = 0) -> object:
        """Return the value in JSON's types, masked."""
        if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
            return value
        if depth < _DEEPEST and isinstance(value, Mapping):
            return {self._mask(str(key)): self._plain(item, depth + 1) for key, item in value.items()}
        if depth < _DEEPEST and type(value) in (list, tuple, set, frozenset) and isinstance(value, Iterable):
            return [self._plain(item, depth + 1) for item in value]
        return self._mask(str(value))


class TextFormatter(JsonFormatter):
    def _line(self, entry: dict[str, object]) -> str:
        time, level, logger, message = (str(entry.pop(key)) for key in _OWN_KEYS[:4])
        fields = "".join(f" {key}={_word(value)}" for key, value in entry.items())
        return printable(f"{time} {level.upper():<7} {logger}: {message}{fields}")


def _word(value: object) -> str:
    if isinstance(value, str) and _BARE_WORD.fullmatch(value):
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _message(record: logging.LogRecord) -> str:
    try:
        return record.getMessage()
    except (TypeError, ValueError, KeyError):
        # Left to itself, logging would print the arguments unmasked.
        return f"{record.msg} {record.args!r}"


def configure_logging(level: str = "info", log_format: str = "json", secrets: Secrets = tuple) -> None:
    """Send every record, warning and uncaught exception of this process through one formatter."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter({"json": JsonFormatter, "text": TextFormatter}[log_format](secrets))
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)
    logging.captureWarnings(True)
    sys.excepthook = _log_uncaught


def _log_uncaught(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    logging.getLogger("rouse").critical("stopped by an unexpected error", exc_info=(kind, error, trace))
