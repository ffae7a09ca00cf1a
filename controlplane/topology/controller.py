"""Discovers HyperNodes from node labels, and keeps their status."""

from controlplane.context import Context


class HyperNodes:
    def __init__(self, context: Context) -> None:
        self._context = context

    async def run(self) -> None:
        """Until it is cancelled."""
