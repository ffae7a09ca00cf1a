"""Copies in Redis of what a replica knows, for its peers and its successors."""
