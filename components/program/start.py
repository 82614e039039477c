"""The program's first lines, in the order that starts it fastest."""

import gc


def main() -> None:
    """The whole program: reads the stack's `trainup:` settings, prepares the target and runs the jobs."""
    import pulumi

    # Imports make no garbage, and searching Pulumi's modules for some takes a tenth of the program's time.
    gc.disable()
    from . import engine

    previous = engine.previous_state()
    from . import entry

    gc.freeze()
    gc.enable()
    pulumi.run(lambda: entry.run(previous))
