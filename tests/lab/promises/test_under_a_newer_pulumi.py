"""On targets with providers, a recent Pulumi takes a stack over, and refreshes and destroys with the program."""

import pytest

from trainup.project import REAL_PULUMI

from .. import newer_pulumi
from ..hosts.test_hosts_own_program import START
from . import places

pytestmark = pytest.mark.extended
place = places.fixture(("cpu-hosts", "operator"), in_ci=())


def test_it_changes_nothing_until_it_destroys(place):
    project, before = place.project, place.inventory()
    project.env.pop(REAL_PULUMI, None)
    project.set_jobs({"long": place.witness("long", places.FOR_EVER)})
    project.up()
    place.wait_for_start("long")
    running, starts = place.processes(), place.starts()

    project.env[REAL_PULUMI] = str(newer_pulumi.cli())
    project.assert_settled()
    project.set_jobs({"long": place.witness("edited", 0, interrupt=True), "new": place.witness("new", 0)})
    project.pulumi("refresh", "--yes", "--skip-preview", "--run-program")
    assert place.processes() == running
    project.pulumi("destroy", "--yes", "--skip-preview", "--run-program")
    assert place.starts() == starts and not project.resources()
    place.assert_inventory(before)


@pytest.mark.parametrize("place", ["cpu-hosts"], indirect=True)
@pytest.mark.parametrize("operation", ["refresh", "destroy"])
def test_a_machine_alone_is_not_set_up(place, operation):
    project = place.project
    project.env[REAL_PULUMI] = str(newer_pulumi.cli())
    project.write("__main__.py", "")
    project.up()
    before = place.inventory()
    machine = 'trainup.Machine("h1", trainup.MachineArgs(Host(user="alice", **written["hosts"]["h1"])))'
    project.write("__main__.py", f"{START}{machine}\nprint('the program ran')\n")
    assert "the program ran" in project.pulumi(operation, "--yes", "--skip-preview", "--run-program")
    assert place.inventory() == before
