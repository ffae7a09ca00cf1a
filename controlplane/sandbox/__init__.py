"""A real control plane on loopback, shared by `rouse sandbox`, the demo, the tests and the load tests."""
