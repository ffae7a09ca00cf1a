"""Reads JSON values that follow one another, as `kubectl get -o json` run twice or `jq` leaves them."""

import json
import re
from collections.abc import Iterator
from typing import Any

from watchers.manifests.document import TOO_DEEP, ManifestError
from watchers.manifests.scalars import Bare
from watchers.manifests.yaml_text import read_yaml
from watchers.readers.fields import quote

_SPACE = re.compile(r"[\s\ufeff]*")


class _TwiceError(Exception):
    """A key is given twice. The key is the argument."""


class NotJsonError(ManifestError):
    """It may still be YAML."""


def _mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise _TwiceError(next(key for (key, _), kept in zip(pairs, [*mapping, None], strict=False) if key != kept))
    return mapping


_DECODER = json.JSONDecoder(object_pairs_hook=_mapping, parse_float=Bare, parse_int=Bare, parse_constant=str)


def skip_space(text: str, at: int = 0) -> int:
    match = _SPACE.match(text, at)
    return match.end() if match else at


def read_json(text: str, file: str) -> Iterator[tuple[Any, slice, int]]:
    """Yield each value, its part of the text and its first line."""
    end, counted, line = 0, 0, 1
    while (start := skip_space(text, end)) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise NotJsonError(file, error.lineno, f"is not valid JSON: {error.msg}, in column {error.colno}") from None
        except RecursionError:
            raise ManifestError(file, line, TOO_DEEP) from None
        except _TwiceError as error:
            cause = f"the key {quote(error.args[0])} is given twice"
            raise ManifestError(file, line + _lines_to_fault(text[start:]), cause) from None
        yield value, slice(start, end), line


def _lines_to_fault(text: str) -> int:
    """Count the lines before a repeated key. JSON is YAML too, and only the YAML parser tells where the key is."""
    try:
        next(read_yaml(text, ""))
    except ManifestError as error:
        return max(error.line - 1, 0)
    return 0
