"""Runs that wait on a machine: for earlier jobs, for a slot in their sweep, and for GPUs."""
