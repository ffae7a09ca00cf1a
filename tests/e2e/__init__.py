"""`rouse run` as a process, on a real API server and a real Redis."""
