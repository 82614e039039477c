"""Real faults in a cluster, each of which `up` or `status` must name. `pytest -s` shows how long that took."""

import time

import pytest

from tests.support import UP, project_in
from trainup.targets.kubernetes.observe.pods import seconds

from .. import kube, naming
from .users import on_volume, pods_of, versions

pytestmark = pytest.mark.extended
NAMESPACE = "training"
QUIET = {"command": ["python", "-c", "import time; time.sleep(3600)"], "stopGrace": "1s", "interrupt": True}


@pytest.fixture(scope="module", params=["operator", "trainer"])
def lab(request):
    with kube.start(request.param) as started:
        yield started


@pytest.fixture(scope="module")
def project(lab, tmp_path_factory):
    target = lab.config["trainup:target"] | {"namespace": NAMESPACE, "pendingTimeout": "20s"}
    with project_in(lab, tmp_path_factory.mktemp("faults"), target=target) as made:
        made.up()
        yield made


def up_names(lab, project, fault, words, **job):
    """The time counts from the last step that the job got to: `up`, its pods, or their launchers."""
    name = fault.replace(" ", "-")
    project.set_jobs({name: QUIET | job})
    began, process = time.time(), project.start("pulumi", "--non-interactive", *UP)
    said, when = naming.heard(process, words)
    made = [seconds(pod["metadata"]["creationTimestamp"]) for pod in pods_of(lab.node, name, NAMESPACE)]
    launched = [each.stat().st_mtime for each in on_volume(lab, "/data").glob(f"**/{name}/*/logs/*.starts")]
    print(said)
    naming.report(fault, when - max([began, *made, *launched]))
    assert process.returncode != 0
    return said


def test_an_unschedulable_pod(lab, project):
    said = up_names(lab, project, "unschedulable pod", "Insufficient cpu", resources={"cpu": 4000})

    assert "Lower the job's resources" in said


def test_a_missing_image(lab, project):
    said = up_names(lab, project, "missing image", "team/nothing:1", image="team/nothing:1")

    assert "Check" in said


def test_a_failed_check_spends_no_restart(lab, project):
    job = {"nodes": 2, "restarts": 2, "wait": "finished", "env": {"GLOO_SOCKET_IFNAME": "lo"}}
    job |= {"command": None, "script": "code/train.py"}
    project.write("code/train.py", "")

    up_names(lab, project, "wrong interface", "GLOO_SOCKET_IFNAME=lo makes", **job)

    status = project.trainup("status", "--json", code=1, data=True)["wrong-interface"]
    assert (status["state"], status["attempt"]) == ("failed", 1)


def test_a_tiny_shm_and_a_stall(lab, project):
    def status():
        return project.trainup("status", "quiet")

    talks = {"command": ["python", "-uc", "import time; print(*range(200), sep='\\n'); time.sleep(3600)"]}
    project.set_jobs({"quiet": QUIET | talks | {"nodes": 2, "resources": {"shm": "1Mi"}, "stallAfter": "40s"}})
    project.up()
    began, before = time.time(), versions(lab.node, NAMESPACE)

    naming.report("a tiny shm", naming.asked(status, "/dev/shm has only 1 MiB free")[1] - began)
    naming.asked(status, "running, stalled for")
    assert project.status("quiet")["stalled"]
    assert "199" in project.trainup("logs", "quiet") and "/dev/shm has only 1 MiB free" in status()
    inside = project.trainup("shell", "quiet", "1", "-c", "pwd; exit 7", code=7)
    assert project.status("quiet")["cwd"] in inside
    assert versions(lab.node, NAMESPACE) == before
    project.trainup("stop", "quiet")


def test_a_stall_restarts_the_group(project):
    stalls_once = "import os, time; mark = os.environ['TRAINUP_OUTPUT'] + '/' + os.environ['PET_NODE_RANK']\n"
    stalls_once += "os.path.exists(mark) or (os.mkdir(mark), time.sleep(3600))"
    job = {"command": ["python", "-c", stalls_once], "nodes": 2, "restarts": 1, "wait": "finished"}
    project.set_jobs({"again": job | {"stallAfter": "5s", "onStall": "restart"}})

    project.up()

    assert project.status("again")["attempt"] == 2


def test_earlier_executions_are_listed_and_read(project):
    says = "import os, sys; print('said', sys.argv[1]); "
    says += "open(os.environ['TRAINUP_OUTPUT'] + '/metrics.json', 'w').write('{\"n\": %s}' % sys.argv[1])"
    for number in "123":
        project.set_jobs({"thrice": {"command": ["python", "-c", says, number], "wait": "finished"}})
        project.up()

    found = project.trainup("status", "thrice:1", "thrice:2", "--json", data=True)

    assert [(each["state"], each["metrics"]) for each in found.values()] == [("succeeded", {"n": n}) for n in (1, 2)]
    assert "said 1" in project.trainup("logs", "thrice:1")
