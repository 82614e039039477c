"""The waiter in a cluster when things go less smoothly than in tests/lab/promises, and at the limit of trials."""

import json
import random

from tests.support import until
from tests.support.jobs import shell

from ..promises import places

place = places.fixture(["trainer"], in_ci=())


def gate(name):
    return shell(f"until [ -e /data/set/{name} ]; do sleep 0.2; done", wait="queued", stopGrace=1)


def kubectl(place, *words):
    return place.lab.node.kubectl(*words, "--all-namespaces")


def test_up_brings_back_a_deleted_waiter_and_trials_share_large_code(place):
    project = place.project
    project.write("code/count.sh", 'wc -c < noise > "$TRAINUP_OUTPUT/size"')
    (project.folder / "code/noise").write_bytes(random.Random(1).randbytes(5 << 20))
    trials = {"command": "sh count.sh ${matrix.n}", "code": "code", "matrix": {"n": [1, 2]}, "after": "first"}
    project.set_jobs({"first": gate("one-more"), "t": {**trials, "wait": "queued"}})
    project.up()

    kubectl(place, "delete", "jobs", "--selector=trainup/part=warden", "--cascade=foreground")
    place.volume_file("set/one-more").touch()
    until(lambda: "pulumi up" in project.attempt("trainup", "status").stdout, 90, interval=2)
    project.up()
    project.trainup("wait", "--timeout", "3m")

    assert [each.read_text().strip() for each in place.find("size")] == [str(5 << 20)] * 2


def test_a_waiting_job_becomes_a_sweep_and_a_job_again(place):
    project, job = place.project, {"command": "true", "after": "first", "wait": "queued"}
    sweep = {**job, "command": "true ${matrix.n}", "matrix": {"n": [1, 2]}}
    for name, before, after in (("two", job, sweep), ("three", sweep, job)):
        project.set_jobs({"first": gate(name), name: before})
        project.up()
        project.set_jobs({"first": gate(name), name: after})
        project.up()

        place.volume_file(f"set/{name}").touch()
        project.trainup("wait", "--timeout", "3m")


def test_five_hundred_trials_are_queued_stopped_and_remembered(place):
    project = place.project
    matrix = {"batch_size": [16, 32, 64, 128, 256], "seed": list(range(100))}
    trial = {"command": "true ${matrix.batch_size} ${matrix.seed}", "matrix": matrix, "parallel": 2, "after": "first"}
    project.set_jobs({"first": gate("never"), "many": {**trial, "wait": "queued"}})

    project.verbose = True
    project.up()
    found = project.trainup("status", "many", "--json", data=True)
    assert [each["state"] for each in found.values()] == ["queued"] * 500
    project.assert_settled()
    project.trainup("stop", "many")
    project.destroy()

    assert len(project.trainup("history", "many", "--json", data=True)) == 500
    [claim] = json.loads(kubectl(place, "get", "pvc", "-ojson"))["items"]
    # The manual promises room for 2,000.
    assert len(json.dumps(claim["metadata"]["annotations"])) < (256 << 10) * 500 / 2000
