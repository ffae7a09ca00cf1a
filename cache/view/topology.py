"""The network's tree."""

from cache.view.changes import Journal
from cache.view.nodes import NodeTable


class Topology:
    def __init__(self, journal: Journal, nodes: NodeTable) -> None:
        self._journal, self._nodes = journal, nodes
