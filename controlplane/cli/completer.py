"""What could come next on a command line, in the form that kubectl reads from a plugin: lines, then a directive."""

import argparse
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from controlplane.cli.main import COMMANDS, command_first, command_parser
from controlplane.telemetry.logs import printable

if TYPE_CHECKING:
    from controlplane.cli.client.rouse import Rouse

Offers = Mapping[str, str]
"""Words, with their descriptions."""

_FILES, _NO_FILES = ":0", ":4"
_PATHS = ("FILE", "PATH", "FOLDER", "DIR")
_PATIENCE = 3.0
# A shell puts the word on the line as it is.
_HARMLESS = re.compile(r"[-\w./@+]+", re.ASCII)


def complete(arguments: Sequence[str]) -> int:
    *before, word = arguments or [""]
    try:
        offers = _offers(before, word)
    except Exception:  # A Tab is no place for an error, whatever it is.
        offers = {}
    typed = word.partition("=")[2] if _has_value(word) else word
    for offer, meaning in (offers or {}).items():
        if offer.startswith(typed) and _HARMLESS.fullmatch(offer):
            print(f"{offer}\t{printable(meaning)}" if meaning else offer)
    print(_FILES if offers is None else _NO_FILES)
    return 0


def _has_value(word: str) -> bool:
    return word.startswith("-") and "=" in word


def _offers(before: list[str], word: str) -> Offers | None:
    """Return the completions of the word, or None for the names of files."""
    command, *before = command_first(before) or [""]
    if command not in COMMANDS:
        command, before = "", [command, *before] if command else []
    parser = command_parser(command or "why")  # Its flags are those that may precede a command.
    flags = {flag: action for action in parser._actions for flag in action.option_strings}
    if _has_value(word):
        before = [*before, word.partition("=")[0]]
    if before and (action := flags.get(before[-1])) and action.nargs != 0:
        return _values(action, parser, before[:-1], word)
    if word.startswith("-"):
        return {flag: action.help or "" for flag, action in flags.items() if flag.startswith("--")}
    if not command:
        return COMMANDS
    positional = next((action for action in parser._actions if not action.option_strings), None)
    return _values(positional, parser, before, word) if positional else {}


def _values(action: argparse.Action, parser: argparse.ArgumentParser, before: list[str], word: str) -> Offers | None:
    if action.choices:
        return dict.fromkeys(map(str, action.choices), "")
    if action.metavar in _PATHS:
        return None
    if action.dest not in ("context", "namespace", "job", "queue", "reason") or "--url" not in parser.format_usage():
        return {}
    from controlplane.cli import asking
    from watchers.api.credentials import Kubeconfig

    options, _ = parser.parse_known_intermixed_args(before)
    caller = asking.caller_of(options)
    if action.dest == "context":
        return dict.fromkeys(source.contexts(), "") if isinstance(source := caller.source, Kubeconfig) else {}
    # A dry run takes too long for a Tab.
    caller = replace(caller, ways=tuple(way for way in caller.ways if way != "local"), timeout=_PATIENCE)
    return asking.ask(caller, lambda rouse: _names(rouse, action.dest, options, word), tell=lambda _: None)


async def _names(rouse: "Rouse", subject: str, options: argparse.Namespace, word: str) -> Offers:
    from controlplane.cli import asking
    from controlplane.cli.display.words import reference

    if subject == "queue":
        return {queue["name"]: queue["kind"] for queue in (await rouse.list("queues", "id"))["items"]}
    if subject == "reason":
        return {each["reason"]: each.get("summary") or "" for each in (await rouse.get("summary"))["reasons"]}
    if subject == "namespace":
        return {job["namespace"]: "" for job in (await rouse.get("jobs", limit="1000"))["items"]}
    kind, slash, name = word.partition("/")
    if options.job and "/" not in options.job[0]:
        kind, name = options.job[0], word
    listed = await rouse.get("jobs", namespace=asking.namespace_of(options), search=name, limit="1000")
    jobs = [(job, job.get("reason") or job["state"]) for job in listed["items"]]
    if not slash and not (options.job and "/" not in options.job[0]):
        return {reference(job): state for job, state in jobs}
    lead = kind + slash if slash else ""
    return {lead + job["name"]: state for job, state in jobs if _may_spell(kind, job["kind"])}


def _may_spell(typed: str, kind: str) -> bool:
    return typed.lower().partition(".")[0] in (kind.lower(), f"{kind.lower()}s")
