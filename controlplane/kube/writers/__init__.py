"""Every write to the cluster."""
