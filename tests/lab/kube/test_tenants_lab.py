"""A cluster that an administrator has set up, and users who have rights in one namespace of it."""

import json
from contextlib import contextmanager

import pytest
import yaml

from tests.support import UP, project_in, until
from trainup.targets.kubernetes.objects import key

from .. import kube
from . import add_ons
from .users import pods_of

pytestmark = pytest.mark.extended
NAMESPACE = "team"
TRAINERS_ROLE = ("ClusterRole", "", "kubeflow-trainer-controller-manager")
COPIES = """
import json, os, pathlib
if os.environ["PET_NODE_RANK"] == "0":
    read = pathlib.Path("/data/notes/note").read_text()
    pathlib.Path(os.environ["TRAINUP_OUTPUT"], "metrics.json").write_text(json.dumps({"read": read}))
"""
JOB = {"command": ["python", "-c", COPIES], "nodes": 2, "wait": "finished"}


@pytest.fixture(scope="module")
def lab():
    with kube.start("trainer", [*kube.CONTROLLERS["trainer"], *kube.CONTROLLERS["operator"]]) as started:
        yield started


@pytest.fixture(scope="module")
def platform(lab, tmp_path_factory):
    target = lab.config["trainup:target"] | {"operator": {}}
    with project_in(lab, tmp_path_factory.mktemp("platform"), "platform", target=target, volumes={}) as project:
        project.up()
        lab.node.kubectl("create", "namespace", NAMESPACE)
        yield project


@pytest.fixture(scope="module")
def storage(lab):
    return add_ons.add_storage(lab)


@contextmanager
def project_of(lab, folder, user, role):
    kubeconfig = add_ons.add_user(lab, user, NAMESPACE, role)
    target = {"kind": "kubernetes", "namespace": NAMESPACE, "trainer": {}, "operator": {}}
    volumes = {"data": {"mount": "/data", "size": "1Gi", "files": {"notes": "notes"}}}
    with project_in(lab, folder, user, target=target, volumes=volumes) as project:
        project.env["KUBECONFIG"] = str(kubeconfig)
        project.write("notes/note", "uploaded")
        project.run("kubectl", "get", "nodes", code=1)
        yield project


@pytest.fixture(scope="module")
def owner(lab, platform, storage, tmp_path_factory):
    with project_of(lab, tmp_path_factory.mktemp("owner"), "owner", "admin") as project:
        yield project


def test_the_owner_of_a_namespace_trains_on_a_volume_that_has_only_a_size(lab, storage, owner):
    owner.set_jobs({"train": JOB | {"restarts": 1}})

    assert "you lack in namespace" not in " ".join(owner.trainup("doctor").split())
    said = owner.up()

    assert "you may not read the cluster's runtimes" in said and "warden" not in said
    run = owner.runs()["train"]
    assert (run["state"], run["metrics"]) == ("succeeded", {"read": "uploaded"})
    (volume,) = storage.glob("*_team_*")
    assert (volume / run["output"].removeprefix("/data/") / "metrics.json").exists()
    owner.assert_settled()


def test_a_user_who_may_not_make_roles_gets_the_run_without_its_warden(lab, platform, storage, tmp_path):
    with project_of(lab, tmp_path, "editor", "edit") as editor:
        editor.set_jobs({"train": JOB | {"restarts": 1}})

        assert "To restart a run whose machine is lost, you lack" in " ".join(editor.trainup("doctor").split())
        assert "the cluster refuses the run's warden" in editor.up()

        assert editor.runs()["train"]["state"] == "succeeded"
        editor.destroy()
    assert "editor" not in lab.node.kubectl("get", "trainjobs,jobs,serviceaccounts", "-n", NAMESPACE, "-oyaml")


def test_a_pipeline_waits_in_the_cluster_for_an_owner_and_in_up_for_a_user_who_may_not_make_roles(lab, owner, tmp_path):
    first = {"command": ["sh", "-c", 'sleep 5; touch "$TRAINUP_OUTPUT/made"'], "wait": "queued"}
    jobs = {"first": first, "second": {"command": "test -f ${jobs.first.output}/made", "wait": "queued"}}
    owner.set_jobs(jobs)
    owner.up()
    owner.trainup("wait", "--timeout", "3m")

    with project_of(lab, tmp_path, "author", "edit") as author:
        author.set_jobs(jobs)
        assert "queued, but it cannot wait for other jobs on the target" in author.refused()
        author.set(overrides={"second": {"wait": "finished"}})
        author.up()
        assert author.runs()["second"]["state"] == "succeeded"
        author.destroy()


def test_a_gang_can_have_a_priority_class(lab, platform, owner):
    kubectl = lab.node.kubectl
    kubectl("create", "clusterrole", "runtimes", "--verb=list", "--resource=clustertrainingruntimes")
    kubectl("create", "clusterrolebinding", "runtimes", "--clusterrole=runtimes", "--user=owner")
    kubectl("create", "priorityclass", "urgent", "--value=1000")
    role = next(each for each in kube.upstream("trainer-manager-v2.1.0.yaml") if key(each) == TRAINERS_ROLE)
    kubectl("patch", "clusterrole", key(role).name, "--type=merge", "-p", json.dumps({"rules": role["rules"]}))
    owner.set_jobs({"urgent": JOB | {"kubernetes": {"podPatch": {"priorityClassName": "urgent"}}}})
    assert "may not read priority classes" in owner.refused()

    platform.up()
    # Trainer asks for them again within a minute.
    until(lambda: owner.attempt("pulumi", "--non-interactive", *UP).returncode == 0, 180)

    (group,) = lab.node.get("podgroups", f"--namespace={NAMESPACE}")["items"]
    assert group["spec"]["priorityClassName"] == "urgent"


def test_jobs_end_in_a_namespace_whose_pods_get_a_sidecar(lab, owner):
    add_ons.add_mesh(lab)
    lab.node.kubectl("label", "namespace", NAMESPACE, "istio-injection=enabled")
    trial = ["run", "trial", "--image=none", f"--namespace={NAMESPACE}", "--dry-run=server", "-oyaml"]
    until(lambda: "istio-proxy" in lab.node.kubectl(*trial), 60, interval=1)
    kinds = ("trainer", "operator")
    owner.set_jobs({each: JOB | {"wait": "started", "kubernetes": {"controller": each}} for each in kinds})

    owner.up()

    for each in kinds:
        assert {len(pod["spec"]["containers"]) for pod in pods_of(lab.node, each, NAMESPACE)} == {1}
    owner.trainup("wait", *kinds)


def test_volcanos_critical_pods_are_admitted_where_that_takes_a_quota(lab, tmp_path):
    """Its images are not to be had, so only the objects that lead to its pods are created."""
    with project_in(lab, tmp_path, target={"kind": "kubernetes", "volcano": {}}) as project:
        rendered = yaml.safe_load_all(project.trainup("render"))
    kinds = ("Namespace", "ServiceAccount", "ResourceQuota", "Deployment", "Job")
    lab.node.apply(*[each for each in rendered if each["kind"] in kinds and "volcano-system" in str(each["metadata"])])

    def priorities():
        return [pod["spec"]["priorityClassName"] for pod in lab.node.get("pods", "-n", "volcano-system")["items"]]

    until(lambda: priorities() == ["system-cluster-critical"] * 4, 60, interval=1, what="Volcano's pods")
