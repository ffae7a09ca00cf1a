"""Resource policies and bursting."""

from cache.view.changes import Journal
from cache.view.footprint import Footprint
from cache.view.nodes import NodeTable


class Units:
    def __init__(self, journal: Journal, nodes: NodeTable) -> None:
        self._journal, self._nodes = journal, nodes

    def charge(self, footprint: Footprint, sign: int) -> None:
        """Called for each footprint that has an ask or an allotment of any kind. `sign` may be a number of pods."""
