"""Distributed PyTorch training as a Pulumi program."""


def main() -> None:
    """The whole program: reads the stack's `trainup:` settings, prepares the target and runs the jobs."""
    # Here, so that the `trainup` command starts without importing Pulumi.
    import gc

    import pulumi

    # Imports make no garbage, and searching Pulumi's modules for some takes a tenth of the program's time.
    gc.disable()
    from .program import engine

    previous = engine.PreviousState()
    from .program import entry

    gc.freeze()
    gc.enable()
    pulumi.run(lambda: entry.run(previous))
