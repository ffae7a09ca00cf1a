"""Benchmarks and chaos runs on the sandbox."""
