"""Turns what users already have into `trainup:` settings. Nothing that is read here is ever run."""
