"""Settings to Kubernetes objects, as plain data. Nothing here reads a cluster."""
