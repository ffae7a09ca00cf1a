"""`rouse demo`: a tour of Rouse in a sandbox."""

import argparse

from controlplane.cli.demo.show import show
from controlplane.sandbox.interrupts import run_until_interrupted


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--stay", action="store_true", help="keep the cluster up afterwards, until Ctrl-C")


def run(options: argparse.Namespace) -> int:
    run_until_interrupted(show(stay=options.stay))
    return 0
