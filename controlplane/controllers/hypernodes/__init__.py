"""The controller of HyperNodes, which runs in a replica or by itself."""
