"""Chooses the command, and turns the errors that a user can cause into one line."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from controlplane.cli.client.errors import Exit, Unanswered
from controlplane.runtime.errors import UserError, suggest
from controlplane.telemetry.logs import mask_urls, printable

COMMANDS = {
    "run": "run one replica of the scheduler",
    "crds": "print the CustomResourceDefinitions that Rouse reads, or create the missing ones",
    "why": "say why a job waits, what would start it, and when",
    "what-if": "say whether manifests would start, where, and whom they would evict",
    "jobs": "list the waiting jobs in their order, then the running ones",
    "queues": "draw the queue tree, with use, borrowing and shares",
    "nodes": "list the nodes, with their GPUs and use",
    "usage": "report the hours that queues and users have used, and the budgets",
    "history": "list the jobs that have finished",
    "hold": "keep waiting jobs from starting",
    "release": "let jobs that are on hold start",
    "move": "move waiting jobs to another queue",
    "priority": "give jobs another priority class",
    "cancel": "delete jobs, with their pods",
    "book": "book nodes for maintenance, or for a queue",
    "bookings": "list the bookings, and whom they would evict",
    "dashboard": "open the dashboard in a browser",
    "topology": "make HyperNodes from node labels, without scheduling anything",
    "simulate": "run manifests or a snapshot through the scheduler on a virtual clock, with no cluster",
    "snapshot": "save what the scheduler reads from a cluster, for simulate",
    "doctor": "say what it takes to move over from Kueue or Volcano, and check an installed Rouse",
    "uninstall": "remove what stopped replicas leave in a cluster, and name the work that is left waiting",
    "sandbox": "run a local control plane with simulated GPU nodes",
    "demo": "take a tour in a sandbox: gangs, queues, why, what-if, the simulator, traces and the dashboard",
    "completion": "print the completion script for bash, zsh or fish",
}
"""Each is the module of that name in this package, imported only when chosen."""

_INTERRUPTED, _PIPE_CLOSED = 130, 141
_SWITCHES = ("-A", "--all-namespaces", "--no-headers", "--insecure-send-token", "-h", "--help", "--version")
"""Any other flag ahead of the command has a value."""


class Parser(argparse.ArgumentParser):
    """Takes no abbreviations, and answers a wrong flag or choice with the nearest right one."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        raise UserError(message)

    def parse_all(self, arguments: Sequence[str]) -> argparse.Namespace:
        options, unknown = self.parse_known_intermixed_args(arguments)
        if not unknown:
            return options
        if not unknown[0].startswith("-"):
            raise UserError(f"unexpected argument {unknown[0]!r}; see {self.prog} --help")
        flag = unknown[0].partition("=")[0]
        flags = (known for known in self._option_string_actions if known.startswith("--"))
        raise UserError(f"unknown flag {flag}; {suggest(flag, flags)}")

    def _check_value(self, action: argparse.Action, value: object) -> None:
        if action.choices is not None and value not in action.choices:
            flag = "/".join(action.option_strings)
            wrong = f"{flag}: {value!r} is not a choice" if flag else f"unknown {action.dest} {value!r}"
            raise UserError(f"{wrong}; {suggest(str(value), map(str, action.choices))}")


def main(argv: Sequence[str] | None = None) -> int:
    try:
        status = _dispatch(sys.argv[1:] if argv is None else argv)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except Exception as error:
        if not _caused_by_user(error):
            raise
        print(f"rouse: {printable(mask_urls(str(error)))}", file=sys.stderr)
        if not isinstance(error, Unanswered):
            return Exit.WRONG_USE
        for detail in error.details:
            print(f"  {printable(mask_urls(detail))}", file=sys.stderr)
        return error.status
    return status


def command_first(arguments: Sequence[str]) -> list[str]:
    """Move the command ahead of its flags. As for kubectl, a command's flags may stand before it."""
    index = 0
    while index < len(arguments) and (flag := arguments[index]).startswith("-"):
        joined = "=" in flag or (len(flag) > 2 and not flag.startswith("--"))
        index += 1 if joined or flag in _SWITCHES else 2
    if index >= len(arguments) or "--version" in arguments[:index]:
        return list(arguments)
    return [arguments[index], *arguments[:index], *arguments[index + 1 :]]


def command_parser(command: str) -> Parser:
    parser = Parser(prog=f"{_program()} {command}", description=COMMANDS[command])
    _module(command).configure(parser)
    return parser


def _module(command: str) -> ModuleType:
    return import_module(f"controlplane.cli.{command.replace('-', '_')}")


def _program() -> str:
    return "kubectl rouse" if Path(sys.argv[0]).stem == "kubectl-rouse" else "rouse"


def _dispatch(arguments: Sequence[str]) -> int:
    if arguments and arguments[0] == "__complete":
        return int(_module("completer").complete(arguments[1:]))
    top, arguments = _top_parser(), command_first(arguments)
    if arguments[:1] == ["help"]:
        arguments = [*arguments[1:2], "--help"]
    try:
        if arguments and arguments[0].partition("=")[0] in ("-n", "-A", "--namespace", "--context", "--kubeconfig"):
            arguments = []  # An alias, with no command after it.
        chosen = top.parse_all(arguments[:1])
        if chosen.version:
            print("rouse", import_module("importlib.metadata").version("rouse-scheduler"))
            return 0
        if not chosen.command:
            top.print_help(sys.stderr)
            return Exit.WRONG_USE
        options = command_parser(chosen.command).parse_all(arguments[1:])
    except SystemExit:  # How argparse ends --help.
        return 0
    return int(_module(chosen.command).run(options))


def _top_parser() -> Parser:
    listing = "\n".join(f"  {name:<12}{summary}" for name, summary in COMMANDS.items())
    parser = Parser(
        prog=_program(),
        usage="%(prog)s COMMAND [FLAG ...]",
        description=f"A batch and AI scheduler for Kubernetes.\n\ncommands:\n{listing}",
        epilog="%(prog)s COMMAND --help lists a command's flags.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", nargs="?", choices=COMMANDS, help=argparse.SUPPRESS)
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    return parser


def _caused_by_user(error: Exception) -> bool:
    if isinstance(error, UserError):
        return True
    from watchers.api.credentials import CredentialsError  # Slow to import, so only once something has failed.
    from watchers.manifests import ManifestError

    return isinstance(error, CredentialsError | ManifestError)
