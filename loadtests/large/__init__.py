"""`rouse run` on a cluster too large for the sandbox, whose objects and events are replayed to it."""
