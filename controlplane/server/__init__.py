"""The process around a replica: signals, the web server and metrics."""
