"""`trainup doctor` on a real cluster."""

import re

import pytest
import yaml

from tests.support import project_in, until

from .. import kube
from .users import inventory

JOB = {"command": ["python3", "-c", "print(1)"], "nodes": 2, "resources": {"cpu": "100m", "memory": "128Mi"}}


@pytest.fixture(scope="module")
def lab():
    with kube.start("operator") as lab:
        # The node's clock is read from its lease, which can come 10 s after the node is ready.
        until(lambda: lab.node.get("leases", "--namespace=kube-node-lease")["items"], 400, interval=0.5)
        yield lab


def doctor(project, code, state="problem"):
    findings = project.trainup("doctor", "--json", code=code, data=True)["findings"]
    print(yaml.safe_dump(findings))
    assert all(each["remedy"] for each in findings if each["state"] not in ("ok", "skipped"))
    return [(each["check"], each["message"]) for each in findings if each["state"] == state]


def test_an_empty_cluster_is_fit_and_stays_empty_and_then_three_faults(lab, tmp_path):
    with project_in(lab, tmp_path, jobs={"train": JOB}) as project:
        before = inventory(lab.node)
        well = doctor(project, 0, "ok")
        assert {("capacity", "train fits"), ("images", "4 images found"), ("clock", "clock")} <= set(well)

        project.set(
            volumes={"data": {"size": "1Gi"}},
            overrides={"train": {"image": "team/absent:1", "resources": {"gpu": 8}}},
        )
        problems = dict(doctor(project, 1))
        assert set(problems) == {"storage", "jobs", "images"}
        assert "no default storage class" in problems["storage"]
        assert "2 pods of 8 nvidia.com/gpu, but no node has any" in problems["jobs"]
        assert "team/absent:1 is missing" in problems["images"]
        assert inventory(lab.node) == before


@pytest.mark.extended
def test_taints_quotas_and_a_silent_cluster(lab, tmp_path):
    node, target = lab.node, lab.config["trainup:target"] | {"namespace": "rationed"}
    node.kubectl("create", "namespace", "rationed")
    node.kubectl("create", "quota", "small", "--namespace=rationed", "--hard=requests.memory=200Mi")
    node.kubectl("taint", "node", "--all", "team=vision:NoSchedule")
    with project_in(lab, tmp_path, jobs={"train": JOB}, target=target) as project:
        try:
            quota, taint = (message for _, message in doctor(project, 1))
            assert "requests.memory" in quota and "1 tainted team" in taint
            project.set(target=target | {"namespace": "free", "jobDefaults": {"tolerations": [{"operator": "Exists"}]}})
            doctor(project, 0)
        finally:
            node.kubectl("taint", "node", "--all", "team-")
        silenced = ["INPUT", "-p", "tcp", "--dport", "6443", "--syn", "-j", "DROP"]
        lab.sandbox.run(["iptables", "-I", *silenced])
        try:
            assert [check for check, _ in doctor(project, 3, "unknown")] == ["access"]
        finally:
            lab.sandbox.run(["iptables", "-D", *silenced])


def as_a_new_user(lab, folder):
    """A kubeconfig for an account with no rights, whose namespace is `team`."""
    lab.node.kubectl("create", "namespace", "team")
    lab.node.kubectl("create", "serviceaccount", "bob", "--namespace=team")
    config = yaml.safe_load(lab.node.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": lab.node.kubectl("create", "token", "bob", "--namespace=team").strip()}
    (folder / "bob.conf").write_text(yaml.safe_dump(config))
    return str(folder / "bob.conf")


def grant(node, name, complaint):
    """Just what the complaint lists."""
    role, place = ("role", ["--namespace=team"]) if "in namespace team" in complaint else ("clusterrole", [])
    for number, (verbs, resource) in enumerate(re.findall(r"[:;] ([a-z, ]+) ([\w./]+?)(?=;|\.$)", complaint)):
        own = f"{name}-{number}"
        node.kubectl("create", role, own, *place, f"--verb={verbs.replace(' ', '')}", f"--resource={resource}")
        node.kubectl("create", f"{role}binding", own, *place, f"--{role}={own}", "--serviceaccount=team:bob")


@pytest.mark.extended
def test_the_rights_that_it_asks_for_are_enough(lab, tmp_path):
    target = lab.config["trainup:target"] | {"namespace": "team", "kubeconfig": as_a_new_user(lab, tmp_path)}
    data = lab.config["trainup:volumes"]["data"] | {"files": {"notes": "notes.txt"}}
    jobs = {"train": JOB | {"wait": "finished"}}
    with (
        project_in(lab, tmp_path, "bobs", jobs, target=target, volumes={"data": data}) as bobs,
        project_in(lab, tmp_path, "admins", volumes=None) as admins,
    ):
        bobs.write("notes.txt", "hello")
        assert any("To install Training Operator" in message for _, message in doctor(bobs, 1))
        admins.up()

        complaints = [message for check, message in doctor(bobs, 1) if check == "permissions"]
        assert len(complaints) == 3 and "pytorchjobs.kubeflow.org" in "".join(complaints)
        for number, complaint in enumerate(complaints):
            grant(lab.node, f"bob-{number}", complaint)
        assert "you may not list nodes" in dict(doctor(bobs, 0, "skipped"))["capacity"]
        bobs.up()
        assert bobs.runs()["train"]["state"] == "succeeded"
        bobs.assert_settled()
        doctor(bobs, 0)
        bobs.destroy()
