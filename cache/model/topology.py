"""How near to each other the pods of a job must or should be."""

from typing import NamedTuple


class Layout(NamedTuple):
    """Of a gang."""
