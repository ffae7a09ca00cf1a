"""The objects that describe the network."""

from watchers.readers.asks.parts import Source

SOURCES: tuple[Source, ...] = ()
