"""Chooses the command, and turns the errors that a user can cause into one line."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

from controlplane.errors import UserError, suggest
from controlplane.telemetry.logs import mask_urls, printable

COMMANDS = {
    "run": "run one replica of the scheduler",
    "crds": "print the CustomResourceDefinitions that Rouse reads, or create the missing ones",
    "topology": "make HyperNodes from node labels, without scheduling anything",
    "simulate": "run manifests or a snapshot through the scheduler on a virtual clock, with no cluster",
    "snapshot": "save what the scheduler reads from a cluster, for simulate",
    "sandbox": "run a local control plane with simulated GPU nodes",
    "demo": "watch gangs bind, park and wake in a sandbox",
}
"""Each is the module of that name in this package, imported only when chosen."""

_WRONG_USE, _INTERRUPTED, _PIPE_CLOSED = 2, 130, 141


class Parser(argparse.ArgumentParser):
    """Takes no abbreviations, and answers a wrong flag or choice with the nearest right one."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        raise UserError(message)

    def parse_all(self, arguments: Sequence[str]) -> argparse.Namespace:
        options, unknown = self.parse_known_args(arguments)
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
        return _WRONG_USE
    return status


def _dispatch(arguments: Sequence[str]) -> int:
    top = _top_parser()
    try:
        chosen = top.parse_all(arguments[:1])
        if chosen.version:
            print("rouse", import_module("importlib.metadata").version("rouse-scheduler"))
            return 0
        if not chosen.command:
            top.print_help(sys.stderr)
            return _WRONG_USE
        command = import_module(f"controlplane.cli.{chosen.command}")
        parser = Parser(prog=f"rouse {chosen.command}", description=COMMANDS[chosen.command])
        command.configure(parser)
        options = parser.parse_all(arguments[1:])
    except SystemExit:  # How argparse ends --help.
        return 0
    return int(command.run(options))


def _top_parser() -> Parser:
    listing = "\n".join(f"  {name:<10}{summary}" for name, summary in COMMANDS.items())
    parser = Parser(
        prog="rouse",
        usage="rouse COMMAND [FLAG ...]",
        description=f"A batch and AI scheduler for Kubernetes.\n\ncommands:\n{listing}",
        epilog="rouse COMMAND --help lists a command's flags.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", nargs="?", choices=COMMANDS, help=argparse.SUPPRESS)
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    return parser


def _caused_by_user(error: Exception) -> bool:
    if isinstance(error, UserError):
        return True
    from watchers.api.credentials import CredentialsError  # Slow to import, so only once something has failed.

    return isinstance(error, CredentialsError)
