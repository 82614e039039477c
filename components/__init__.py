"""Distributed PyTorch training as a Pulumi program."""


def main() -> None:
    """The whole program: reads the stack's `trainup:` settings, prepares the target and runs the jobs."""
    from .program import entry  # Here, so that the `trainup` command starts without importing Pulumi.

    entry.run()
