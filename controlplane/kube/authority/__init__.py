"""The certificate authority that the replicas share, and the certificates that they serve under."""
