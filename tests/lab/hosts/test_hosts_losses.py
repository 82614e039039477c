"""Hosts that do not come back, or cannot bring a run back."""

import pytest

from tests.support import until

from . import checks, start
from .checks import FOR_EVER, probe
from .host import USER

OUTPUTS = "/data/outputs/trainup/lab"
pytestmark = pytest.mark.extended


@pytest.fixture(scope="module")
def lab():
    with start("containers") as started:
        yield started


@pytest.fixture(autouse=True)
def switched_on(lab, project):
    yield
    for host in lab.hosts.values():
        if not host.pid:
            host.start()


def test_a_host_without_systemd_is_named_once_and_its_run_says_what_ended_it(lab, project):
    checks.use_processes(project)
    project.volumes.clear()
    project.jobs = {name: probe(FOR_EVER, hosts=["h3"], restarts=2) for name in ("one", "two")}

    said = " ".join(project.up().partition("Diagnostics:")[2].split())

    assert said.count("a run does not survive a reboot of h3: it has no systemd.") == 1
    assert "reboot" not in project.assert_settled()

    assert not list(lab.hosts["h3"].path("/home").rglob("saved.json"))
    lab.hosts["h3"].stop()
    lab.hosts["h3"].start()
    assert project.status("one")["cause"].startswith("A reboot of h3 has ended the run.")


def test_a_user_with_docker_and_no_sudo_has_a_unit_of_their_own(lab, project):
    h1 = lab.hosts["h1"]
    h1.write("/etc/docker/daemon.json", '{"insecure-registries": ["10.88.0.1:5000"]}')
    h1.service("docker", "restart")
    before = checks.inventories(lab)
    project.use_hosts("h1")
    project.volumes.clear()
    project.target["defaults"]["sudo"] = False
    project.jobs["job"] = probe(FOR_EVER, restarts=2)
    assert "reboot" not in project.up()
    output = project.runs()["job"]["output"]
    assert list(h1.path(f"/home/{USER}/.config/systemd/user").glob("trainup-job-1-*.service"))

    checks.seen(h1, output, 1)
    h1.stop()
    h1.start()
    checks.seen(h1, output, 2)
    h1.run(["docker", "kill", h1.run(["docker", "ps", "-q"]).strip()])
    checks.seen(h1, output, 3)
    h1.run(["docker", "stop", h1.run(["docker", "ps", "-q"]).strip()])

    until(lambda: not h1.run(["docker", "ps", "-aq"]), 60, what="the container to go")
    assert (project.status("job")["state"], project.status("job")["attempt"]) == ("stopped", 3)
    project.destroy()
    assert checks.inventories(lab) == before


def test_jobs_go_on_in_their_folders_without_an_abandoned_host_which_then_keeps_out(lab, project):
    h1, h2, _ = lab.hosts.values()
    checks.use_processes(project)
    project.jobs["pair"] = probe(FOR_EVER, nodes=2, hosts=["h1", "h2"], restarts=3, resume=True)
    project.jobs["alone"] = probe(FOR_EVER, hosts=["h2"], restarts=3)
    project.jobs["left"] = probe(FOR_EVER, nodes=2, hosts=["h1", "h2"], restarts=3)
    project.up()
    checks.seen(h1, f"{OUTPUTS}/pair/1", 2)
    checks.seen(h1, f"{OUTPUTS}/alone/1", 1)
    h2.stop()

    project.target["hosts"]["h2"]["abandon"] = True
    del project.jobs["pair"]["hosts"], project.jobs["alone"]["hosts"]
    project.jobs["alone"]["resume"] = True
    said = " ".join(project.up().split())

    assert "jobs.left: its run failed earlier, and is not started again. Its host h2 was abandoned." in said
    assert [note["host"] for note in checks.seen(h1, f"{OUTPUTS}/pair/1", 4)] == ["h1", "h1", "h2", "h3"]
    assert {job: (run["state"], run["output"]) for job, run in project.runs().items()} == {
        "pair": ("running", f"{OUTPUTS}/pair/1"),
        "alone": ("running", f"{OUTPUTS}/alone/1"),
        "left": ("failed", f"{OUTPUTS}/left/1"),
    }
    assert not list(h1.path("/home").glob("**/runs/left/*/scratch"))
    assert all(list(h1.path(f"/data/cwd/trainup/lab/{job}/1").glob(".trainup-ended-*.json")) for job in project.jobs)
    project.assert_settled()

    h2.start()
    # The share no longer lets it in.
    logs = [next(h2.path("/home").glob(f"**/runs/{job}/1/logs/node-*.log")) for job in project.jobs]
    until(lambda: all("waits for /data to be mounted" in log.read_text() for log in logs), what="h2 to try")
    assert len(checks.seen(h1, f"{OUTPUTS}/alone/1", 2)) == 2 and not checks.pids(h2, "probe.py")
