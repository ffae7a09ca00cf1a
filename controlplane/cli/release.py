"""`rouse release`: lets jobs that are on hold start."""

import argparse
from functools import partial

from controlplane.cli import acting

configure = acting.add_flags


def run(options: argparse.Namespace) -> int:
    return acting.act(options, partial(acting.set_hold, held=False))
