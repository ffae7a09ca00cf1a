"""The settings that planning reads."""

from typing import NamedTuple

from controlplane.planning.scores import Placement


class Policy(NamedTuple):
    placement: Placement = "binpack"
    min_run_time: float = 0
    victim_timeout: float = 30
    reserve_after: float = 600
    """With 0, nothing is ever reserved."""
    reservations: int = 4
    max_notice: float = 600
