"""List and watch: one informer for each kind, CRD discovery, and kinds that cannot be read."""
