"""What all tests and the benchmarks share. The lab builds on this package, so nothing here imports the lab."""

from .polling import TimedOut, until
from .processes import descendants, kill_all, kill_family
from .project import BIN, CHECKOUT, UP, Project, clean_environment, project_in

__all__ = [
    "BIN",
    "CHECKOUT",
    "UP",
    "Project",
    "TimedOut",
    "clean_environment",
    "descendants",
    "kill_all",
    "kill_family",
    "project_in",
    "until",
]
