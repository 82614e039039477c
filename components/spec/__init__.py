"""The settings as frozen models. Nothing here does I/O or knows Pulumi."""
