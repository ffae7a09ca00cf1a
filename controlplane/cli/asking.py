"""What the commands that ask a running Rouse have in common: kubectl's flags, and the connection."""

import argparse
import logging
import os
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import urlsplit

from controlplane.cli.client.caller import USUAL_HOMES, WAYS, ClientOptions
from controlplane.cli.client.errors import NotFound, Refused, Unanswered, Unreachable
from controlplane.runtime.errors import UserError
from controlplane.runtime.settings import values
from controlplane.telemetry.logs import mask_urls, printable
from watchers.api.protocol import Api, ApiError

if TYPE_CHECKING:
    from controlplane.cli.client.rouse import Rouse

T = TypeVar("T")

FORMATS = ("json", "yaml", "wide", "name")


def add_output_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", choices=FORMATS, help="for programs, or with more detail")


def add_namespace_flag(parser: argparse.ArgumentParser, *, or_all: bool = False, meaning: str = "") -> None:
    meaning = meaning or "the namespace (default: the context's)"
    parser.add_argument("-n", "--namespace", type=_checked(values.parse_namespace), metavar="NAME", help=meaning)
    if or_all:
        parser.add_argument("-A", "--all-namespaces", action="store_true", help="every namespace that you may see")


def add_table_flags(parser: argparse.ArgumentParser) -> None:
    add_output_flag(parser)
    _add_headers_flag(parser)


def add_report_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", choices=("json", "yaml", "csv"), help="for programs and spreadsheets")
    _add_headers_flag(parser)


def _add_headers_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--no-headers", action="store_true", help="leave out the table's first line")


def add_connection_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reaching Rouse")

    def add(flag: str, metavar: str, parse: Callable[[str], object], meaning: str, variable: str = "") -> None:
        default = os.environ.get(variable, "").strip() or None
        meaning += f" (or ${variable})" if variable else ""
        group.add_argument(flag, metavar=metavar, type=_checked(parse, variable), default=default, help=meaning)

    add("--kubeconfig", "FILE", Path, "the kubeconfig, if not kubectl's", "ROUSE_KUBECONFIG")
    add("--context", "NAME", str, "the kubeconfig's context, if not its current one", "ROUSE_CONTEXT")
    add(
        "--rouse-namespace",
        "NAME",
        values.parse_namespace,
        "where Rouse runs, if not in rouse or kube-system",
        "ROUSE_NAMESPACE",
    )
    add("--instance", "NAME", values.parse_instance, "which Rouse, if there are several", "ROUSE_INSTANCE")
    add("--url", "URL", _parse_url, "ask this address, and search for no other", "ROUSE_URL")
    add("--token", "TOKEN", _parse_token, "the token to show Rouse, if not the kubeconfig's")
    add("--request-timeout", "DURATION", values.duration_from(0.1), "how long to wait for each answer (default: 30s)")
    group.add_argument("--insecure-send-token", action="store_true", help="send the token even to an http:// URL")
    group.add_argument("--via", choices=WAYS, help="try only this way to find Rouse")
    group.add_argument(
        "--scheduler-name",
        action="append",
        type=_checked(values.parse_scheduler_name),
        metavar="NAME",
        help="whose pods a local dry run plans; may be repeated (default: the instance, or else rouse)",
    )


def add_cluster_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags of a command that asks only the API server, with the caller's own rights."""
    for flag, metavar, meaning in (
        ("kubeconfig", "FILE", "the kubeconfig, if not kubectl's"),
        ("context", "NAME", "the kubeconfig's context, if not its current one"),
    ):
        default = os.environ.get(f"ROUSE_{flag.upper()}", "").strip() or None
        parser.add_argument(
            f"--{flag}", metavar=metavar, type=Path if metavar == "FILE" else str, default=default, help=meaning
        )


def with_cluster(options: argparse.Namespace, work: Callable[[Api], Awaitable[T]]) -> T:
    import asyncio

    from watchers.api.client import connect  # Slow to import.

    async def connected() -> T:
        async with connect(options.kubeconfig, options.context) as api:
            return await work(api)

    try:
        return asyncio.run(connected())
    except ApiError as error:
        failure = {401: Refused, 403: Refused, 404: NotFound, 0: Unreachable}.get(error.status, Unanswered)
        raise failure(error.message) from None


def caller_of(options: argparse.Namespace) -> ClientOptions:
    return ClientOptions(
        kubeconfig=options.kubeconfig,
        context=options.context,
        url="" if options.via else options.url or "",
        token=options.token or "",
        insecure_send_token=options.insecure_send_token,
        homes=(options.rouse_namespace,) if options.rouse_namespace else USUAL_HOMES,
        instance=options.instance or "",
        ways=(options.via,) if options.via else WAYS,
        scheduler_names=tuple(options.scheduler_name or ()),
        timeout=options.request_timeout or 30.0,
    )


def namespace_of(options: argparse.Namespace) -> str:
    """Return the namespace that the flags choose, or the empty string for all of them."""
    if getattr(options, "all_namespaces", False):
        return ""
    return str(options.namespace or caller_of(options).usual_namespace)


def tell(text: str) -> None:
    sys.stdout.flush()
    print(f"rouse: {printable(mask_urls(text))}", file=sys.stderr)


def ask(caller: ClientOptions, question: Callable[["Rouse"], Awaitable[T]], tell: Callable[[str], None] = tell) -> T:
    import asyncio

    from controlplane.cli.client.finding import find_rouse  # Slow to import, and a mistake should be reported at once.

    async def asked() -> T:
        async with find_rouse(caller, tell) as rouse:
            return await question(rouse)

    # What a dry run logs is for operators.
    logging.getLogger().addHandler(logging.NullHandler())
    return asyncio.run(asked())


def _checked(parse: Callable[[str], T], variable: str = "") -> Callable[[str], T]:
    def checked(text: str) -> T:
        try:
            return parse(text)
        except ValueError as error:
            if variable and text == os.environ.get(variable, "").strip():
                raise UserError(f"{variable}: {error}") from None
            raise argparse.ArgumentTypeError(str(error)) from None

    return checked


def _parse_url(text: str) -> str:
    parts = urlsplit(text)
    if parts.username or parts.password:
        raise ValueError("it must hold no user name or password")
    plain = text.isascii() and text.isprintable() and not set(" ?#\\").intersection(text)
    if not plain or parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError(f"{text!r} is not a URL such as http://127.0.0.1:8080")
    return text


def _parse_token(text: str) -> str:
    if not (text.isascii() and text.isprintable()):
        raise ValueError("it has characters that cannot be sent in a header")
    return text.strip()
