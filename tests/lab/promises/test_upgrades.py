"""A stack that an earlier release has brought up, under today's code. It needs the repository's history."""

import os
import time

import pytest

from tests.releases import STORED, stored
from tests.support import CHECKOUT

from . import places, released

pytestmark = pytest.mark.extended


def ids(project):
    return {each["urn"]: each.get("id") for each in project.resources()}


@pytest.mark.parametrize(("kind", "release"), STORED)
def test_an_upgrade_leaves_a_running_job_alone_and_in_hand(kind, release, tmp_path):
    with places.start(kind, tmp_path) as place:
        project, before = place.project, place.inventory()
        jobs = released.bring_up(place, release)
        runs, resources, processes, starts = project.runs(), ids(project), place.processes(), place.starts()
        assert list(processes.values()) == ["long"] * 2

        for job, state in ("ended", "succeeded"), ("long", "running"):
            status = project.status(job)
            runs[job] |= {key: status[key] for key in ("cwd", "stale")}
            assert (status["state"], {key: status[key] for key in runs[job]}) == (state, runs[job])
        assert "ended has begun on node 0" in project.trainup("logs", "ended")
        assert "long has begun on node 1" in project.trainup("logs", "long")
        assert stored.harm_in_preview(project) == []
        project.up()
        assert released.ran_with(project) == CHECKOUT / "components"
        project.assert_settled()
        for run in runs.values() if kind == "local" else ():
            # Its folders have moved to the project's store, and their old paths lead there.
            run |= {key: os.path.realpath(run[key]) for key in ("output", "cwd", "logs")}
        assert (project.runs(), place.processes(), place.starts()) == (runs, processes, starts)
        assert ids(project).items() >= resources.items()

        # A new run starts beside the old launcher's.
        project.set_jobs(jobs | {"ended": place.witness("again", 0, wait="finished")})
        project.up()
        assert (project.runs()["ended"]["metrics"], place.processes()) == ({"name": "again"}, processes)

        # So does one with no release, whose record the old containers read too.
        if not place.is_cluster:
            project.write("set/nothing.py", "")
            loose = {"script": "${volumes.data}/set/nothing.py", "wait": "finished", **place.job_settings}
            project.set_jobs(jobs | {"ended": loose})
            project.up()
            time.sleep(2)
            assert place.processes() == processes

        project.trainup("stop", "long")
        assert (project.status("long")["state"], place.processes()) == ("stopped", {})
        assert len(list(place.output_of("long").glob("saved.*"))) == 2
        project.destroy()
        place.assert_inventory(before)
