"""An API server in memory, for the simulator, what-if, load tests and tests."""
