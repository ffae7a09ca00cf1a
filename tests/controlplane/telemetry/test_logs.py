import json
import logging
import sys
from pathlib import Path

import pytest

from controlplane.telemetry.logs import JsonFormatter, TextFormatter, mask_urls

both_formats = pytest.mark.parametrize("formatter", [JsonFormatter, TextFormatter])


def record(message, *arguments, error=None, **extra):
    try:
        if error:
            raise error
        failure = None
    except Exception:
        failure = sys.exc_info()
    made = logging.getLogger().makeRecord("rouse", logging.INFO, "", 0, message, arguments, failure)
    vars(made).update(extra, created=0.25)
    return made


def test_json_has_the_fields():
    made = record("bound %d", 2, error=KeyError("k"), pods=("a", Path("b")), level=7, use={1: float("nan")})
    entry = json.loads(JsonFormatter().format(made))
    assert entry.pop("exception").endswith("KeyError: 'k'")
    assert entry == {
        "time": "1970-01-01T00:00:00.250Z",
        "level": "info",
        "logger": "rouse",
        "message": "bound 2",
        "pods": ["a", "b"],
        "extra_level": 7,
        "use": {"1": "nan"},
    }


def test_text_quotes_values_that_could_pass_for_more_fields():
    line = TextFormatter().format(record("parked", job="ns/a", why="é full=true", pods=2))
    assert line == '1970-01-01T00:00:00.250Z INFO    rouse: parked job=ns/a why="é full=true" pods=2'


@both_formats
def test_users_text_stays_on_one_inert_line(formatter):
    text = "a\nb\r\x1b[2J\x9b\x7f\u2028\u202e\ud800"
    line = formatter().format(record("pod %s", text, error=ValueError(text), **{text: [text]}))
    assert line.isprintable()
    assert line.count("[2J") == 4


@both_formats
def test_passwords_are_masked_everywhere_even_after_rotation(formatter):
    current = ['old"hunter\\é']
    writer = formatter(lambda: current)
    writer.format(record("started"))
    old, current[0] = current[0], "new-hunter"
    for made in (
        record("%s %r %r", old, old, old.encode()),
        record("failed", error=ValueError(current[0])),
        record("failed", detail={old: [current[0]]}, url="https://me:other-hunter@proxy"),
        record("too few %s %s", old),
    ):
        line = writer.format(made)
        assert "hunter" not in line
        assert "***" in line


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("at redis://:pw@host:1/0 now", "at redis://:***@host:1/0 now"),
        ("'rediss://me:p/w@#:x@host'", "'rediss://me:***@host'"),
        ("unix:///s?password=a&db=1&sentinel_password=b", "unix:///s?password=***&db=1&sentinel_password=***"),
        ("https://host:6443/api from me@example.org", "https://host:6443/api from me@example.org"),
        ("redis://me@host:1", "redis://me@host:1"),
    ],
)
def test_urls(text, masked):
    assert mask_urls(text) == masked
