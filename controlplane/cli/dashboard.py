"""`rouse dashboard`: the dashboard in a browser on this machine, with the caller's own rights."""

import argparse
import signal
from typing import TYPE_CHECKING

from controlplane.cli import asking
from controlplane.cli.client.errors import Exit

if TYPE_CHECKING:
    from controlplane.cli.client.rouse import Rouse


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", type=_port, default=0, metavar="N", help="the port on loopback (default: a free one)")
    parser.add_argument("--no-browser", action="store_true", help="only print the address")
    asking.add_connection_flags(parser)


def run(options: argparse.Namespace) -> int:
    import asyncio
    import threading
    import webbrowser

    from controlplane.cli.client.relay import relay

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A script's background command starts with it ignored.

    async def serve(rouse: "Rouse") -> None:
        await rouse.get("summary")  # A refusal reads better here than in a browser.
        async with relay(rouse, options.port) as url:
            print(url, flush=True)
            asking.tell(
                f"relaying the dashboard of {rouse.transport.name}; keep the address to yourself. Ctrl-C ends it"
            )
            if not options.no_browser:
                # Some browsers return only when they are closed.
                threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
            await asyncio.Event().wait()

    asking.ask(asking.caller_of(options), serve)
    return Exit.OK


def _port(text: str) -> int:
    if not (text.isdecimal() and len(text) < 6 and int(text) < 2**16):
        raise argparse.ArgumentTypeError(f"{text!r} is not a port")
    return int(text)
