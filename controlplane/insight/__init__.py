"""Answers about the cluster and its jobs. They read a view, and need no server."""
