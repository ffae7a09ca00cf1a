"""What Rouse writes to the cluster, and the definitions of its custom resources."""
