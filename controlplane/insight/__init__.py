"""Answers about the cluster and its jobs. They read a state, and need no server."""
