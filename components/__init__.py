"""Distributed PyTorch training as a Pulumi program."""
