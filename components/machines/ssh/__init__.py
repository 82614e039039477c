"""Reaches hosts with the system's ssh, and tells pulumi-command how to do the same."""
