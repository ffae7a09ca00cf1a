"""`rouse hold`: keeps jobs from starting, and stops nothing."""

import argparse
from functools import partial

from controlplane.cli import acting

configure = acting.add_flags


def run(options: argparse.Namespace) -> int:
    return acting.act(options, partial(acting.set_hold, held=True))
