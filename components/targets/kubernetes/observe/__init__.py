"""Reads and stops runs on a cluster. Nothing here imports Pulumi."""
