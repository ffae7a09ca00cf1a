"""The nodes: what each offers, what runs on it, and its place in the network."""
