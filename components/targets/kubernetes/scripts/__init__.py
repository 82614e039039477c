"""Shell programs. They run in pods, whose image may be as small as BusyBox."""

from pathlib import Path


def script(name: str) -> list[str]:
    """The command that runs NAME.sh. Its arguments go after it, and so stay text."""
    return ["sh", "-c", Path(__file__).with_name(f"{name}.sh").read_text(), name]
