"""Distributed PyTorch training as a Pulumi program."""


def main() -> None:
    """The whole program: reads the stack's `trainup:` settings, prepares the target and runs the jobs."""
    # Here, so that the `trainup` command starts without importing Pulumi.
    import pulumi

    from .program import entry

    pulumi.run(entry.run)
