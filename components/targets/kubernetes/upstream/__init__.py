"""Upstream's manifests: which releases are supported, and how they are fetched and cached."""
