"""What is allocated within a node: devices, GPU cards, CPUs and places in resource policies."""
