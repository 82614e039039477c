"""Brings a stack up with the code of an earlier release."""

import io
import subprocess
import tarfile
from pathlib import Path

from tests.support import CHECKOUT

from ..cache import cached
from .places import FOR_EVER, Place

# Notes which trainup has run, since the installed one is only a missing variable away.
_MAIN = """import trainup

with open("ran-with", "w") as note:
    note.write(trainup.__file__)
trainup.main()
"""


def library(commit: str) -> Path:
    """A folder for PYTHONPATH."""

    def unpack(folder):
        archive = ["git", "-C", CHECKOUT, "archive", "--prefix=trainup/", f"{commit}:components"]
        with tarfile.open(fileobj=io.BytesIO(subprocess.run(archive, capture_output=True, check=True).stdout)) as tar:
            tar.extractall(folder, filter="tar")

    return cached(f"releases/{commit}", unpack)


def bring_up(place: Place, commit: str) -> dict:
    """The job `ended` has succeeded, and `long` runs. Returns the jobs, and leaves today's code in charge."""
    project = place.project
    long = place.witness("long", FOR_EVER, restarts=1)
    ended = place.under_torchrun("ended", 0, env={"BATCH": "8"}, nodes=1, wait="finished")
    jobs = {"ended": ended, "long": long}
    project.set_jobs(jobs)
    place.add_files()
    project.write("__main__.py", _MAIN)
    project.env["PYTHONPATH"] = str(library(commit))
    try:
        project.up()
        assert ran_with(project) == library(commit) / "trainup"
    finally:
        del project.env["PYTHONPATH"]
    place.wait_for_start("long")
    return jobs


def ran_with(project) -> Path:
    return Path((project.folder / "ran-with").read_text()).parent
