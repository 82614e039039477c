"""Machines reached over SSH, on which jobs run as processes or in containers."""
