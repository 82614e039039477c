"""What happens to a run when things around it die or change."""

import pytest

from tests.support import until

from . import checks, start
from .checks import FOR_EVER, probe
from .host import USER

OUTPUTS = "/data/outputs/trainup/lab"


@pytest.fixture(scope="module")
def lab():
    with start("containers") as lab:
        yield lab


@pytest.fixture
def project(project, lab, request):
    """Its jobs run as processes, unless the test asks for containers."""
    if getattr(request, "param", "process") == "process":
        checks.use_processes(project)
    lab.hosts["h1"].run(["rm", "-rf", "/data"])
    for host in lab.hosts.values():
        host.run(["rm", "-rf", f"/home/{USER}/.trainup"])
    return project


@pytest.mark.parametrize("project", ["process", pytest.param("docker", marks=pytest.mark.extended)], indirect=True)
def test_a_run_outlives_pulumi_and_ssh_and_resumes_after_a_rank_dies(lab, project):
    h1, h2, _ = lab.hosts.values()
    checks.add_mnist(project, steps=1_000_000, restarts=1)

    def newest():
        names = (each.stem for each in h1.path(f"{OUTPUTS}/mnist/1/checkpoints").glob("*.pt"))
        return max(names, default=None)

    def ranks():
        return [checks.pids(host, "-u classifier.py") for host in lab.hosts.values()]

    project.kill_up_when(newest)
    first = ranks()
    assert [len(each) for each in first] == [1, 1, 1]
    for host in lab.hosts.values():
        checks.kill(host, checks.pids(host, f"sshd: {USER}"))
    reached = newest()
    until(lambda: newest() != reached, 120, what="a further checkpoint")
    project.jobs["mnist"]["wait"] = "started"
    project.up()
    assert (project.runs()["mnist"]["state"], ranks()) == ("running", first)

    checks.kill(h2, first[1])
    log = h1.path(project.runs()["mnist"]["logs"]) / "node-0.log"
    until(lambda: "resumed from step" in log.read_text(), 180, what="the run to resume")
    assert all(len(now) == 1 and now != before for now, before in zip(ranks(), first, strict=True))
    assert "resumed from step" in project.trainup("logs", "mnist")
    project.destroy()
    assert ranks() == [[], [], []]
    assert "stopped by SIGTERM" in log.read_text()


def test_a_running_job_is_left_alone_or_protected(lab, project):
    h1, h2, h3 = lab.hosts.values()
    project.use_hosts("h1", "h2")
    project.jobs["long"] = probe(FOR_EVER, "${volumes.data}", nodes=2, env={"TOKEN": project.secret("first token")})
    project.write("set/one", "as the job read it")
    project.volumes["data"]["files"] = {"set": "set"}
    project.up()
    checks.seen(h1, f"{OUTPUTS}/long/1", 2)
    running = [checks.pids(host, "probe.py") for host in (h1, h2)]

    # A new host, file, key and secret, and an edit, all in one go.
    project.write("set/two", "")
    project.use_hosts("h1", "h2", "h3")
    project.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "new_key")
    project.target["defaults"]["key"] = "new_key"
    keys = f"/home/{USER}/.ssh/authorized_keys"
    old_keys = h1.read(keys)
    project.jobs["long"] |= {"run": 2, "env": {"TOKEN": project.secret("second token")}}
    project.jobs["other"] = probe(wait="finished")
    try:
        for host in lab.hosts.values():
            host.as_user(["tee", keys], input=(project.folder / "new_key.pub").read_text())
        assert "held back" in project.up()
        assert checks.seen(h3, f"{OUTPUTS}/other/1", 1)[0]["host"] == "h3"
        project.assert_settled()

        project.write("set/one", "changed")
        project.volumes["data"]["share"] = "renamed"
        said = project.refused_early()
        assert "would replace /data/set/one on h1" in said
        assert "would mount the volume data anew on h2" in said
        del project.volumes["data"]["share"]
        second = project.target["hosts"].pop("h2")
        assert "the job long was last seen running there" in project.refused_early()
        project.target["hosts"]["h2"] = second
        assert [checks.pids(host, "probe.py") for host in (h1, h2)] == running

        project.jobs["long"] |= {"interrupt": True, "resume": True}
        project.up()
        notes = checks.seen(h1, f"{OUTPUTS}/long/1", 4)
        assert [note["secretLength"] for note in notes] == [11, 12, 11, 12]
        assert h1.path(f"{OUTPUTS}/long/1/terminated-1").exists()
        assert h3.as_user(["cat", "/data/set/one", "/data/set/two"]) == "changed"
        checks.assert_nowhere(project, "first token", "second token")
        project.destroy()
    finally:
        for host in lab.hosts.values():
            host.as_user(["tee", keys], input=old_keys)


def test_an_up_that_is_killed_halfway_converges(lab, project):
    h1, h2, _ = lab.hosts.values()
    project.use_hosts("h1", "h2")
    before = checks.inventories(lab)
    project.jobs["long"] = probe(FOR_EVER, nodes=2)
    project.kill_up_when(lambda: "trainup" in h1.path("/etc/samba/smb.conf").read_text())
    project.kill_up_when(lambda: any(h2.path(f"/home/{USER}/.trainup").glob("*/*/*/runs/long/1/record.json")))
    project.up()
    assert (project.runs()["long"]["state"], project.runs()["long"]["output"]) == ("running", f"{OUTPUTS}/long/1")
    assert len(checks.seen(h1, f"{OUTPUTS}/long/1", 2)) == 2
    project.assert_settled()
    project.destroy()
    assert checks.inventories(lab) == before


def test_upgrading_trainup_replaces_nothing(lab, project):
    h1 = lab.hosts["h1"]
    project.use_hosts("h1")
    project.jobs["long"] = probe(FOR_EVER)
    project.up()
    commands, running = project.commands(), checks.pids(h1, "probe.py")
    checks.use_a_later_release(project)
    assert "1 updated" in project.up()
    assert (project.commands(), checks.pids(h1, "probe.py")) == (commands, running)
    project.destroy()
    assert h1.path(f"{OUTPUTS}/long/1/terminated-0").exists()


def test_a_lost_host_is_unknown_until_it_is_abandoned(lab, project):
    h1, _, h3 = lab.hosts.values()
    before = checks.inventories(lab)
    project.jobs["long"] = probe(FOR_EVER, nodes=3, stopGrace="2s")
    project.jobs["alone"] = probe(FOR_EVER, hosts=["h3"])
    project.up()
    h3.stop()
    said = project.attempt("trainup", "status").stdout
    assert "unknown" in said
    assert f"{h3.address} does not answer" in " ".join(said.split())
    assert "abandon: true" in project.refused_early()
    project.target["hosts"]["h3"]["abandon"] = True
    project.up()
    project.jobs["long"] |= {"nodes": 2, "interrupt": True}
    project.up()
    assert len(checks.seen(h1, f"{OUTPUTS}/long/2", 2)) == 2
    assert project.runs()["alone"]["state"] == "failed"
    project.destroy()
    assert project.commands() == {}
    assert checks.inventories(lab) == {line for line in before if not line.startswith("h3")}
