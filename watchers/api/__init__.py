"""Raw JSON over HTTP to the Kubernetes API server."""
