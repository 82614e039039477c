"""Reads and changes the host that it runs on. Standard library only, Python 3.8 or newer."""
