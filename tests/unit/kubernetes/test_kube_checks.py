"""What is refused for the sake of data and runs, given what a cluster holds."""

import json
import sys
from types import SimpleNamespace

import pytest
from kube_fixtures import OWNER, named, surveyed

from trainup.spec.job import Job
from trainup.spec.kubernetes import Target, Volume
from trainup.spec.problems import Refusal
from trainup.targets.kubernetes import survey
from trainup.targets.kubernetes.cluster import Cluster, found_again
from trainup.targets.kubernetes.objects import merge
from trainup.targets.kubernetes.plan import harm, platform, volumes
from trainup.targets.kubernetes.resources import hooks
from trainup.targets.kubernetes.site import Site

NODES = [named("Node", "a"), named("Node", "b")]


def site_with(*objects, **target):
    return surveyed(Site(OWNER, Target(**target)), *objects)


def claim(size="10Gi", owner=OWNER):
    spec = {"accessModes": ["ReadWriteMany"], "storageClassName": "fast", "resources": {"requests": {"storage": size}}}
    found = named("PersistentVolumeClaim", OWNER.claim("data"), namespace="demo-dev", spec=spec)
    return {**(owner.mark(found) if owner else found), "status": {"phase": "Bound"}}


def storage_class(expands):
    return named("StorageClass", "fast", "storage.k8s.io/v1", allowVolumeExpansion=expands)


@pytest.mark.parametrize(
    ("held", "volume", "complaint"),
    [
        ([], {}, "no default storage class"),
        ([storage_class(True)], {"storageClass": "slow"}, "one of fast"),
        ([claim(), storage_class(True)], {"size": "5Gi"}, "cannot shrink"),
        ([claim(), storage_class(False)], {"size": "20Gi"}, "does not let a claim grow"),
        ([claim()], {"storageClass": "slow"}, "cannot be changed to 'slow'"),
        ([claim()], {"accessMode": "ReadWriteOnce"}, "cannot be changed"),
        ([claim(owner=None)], {}, "was not made by this stack"),
        ([], {"existingClaim": "theirs"}, "has no claim theirs"),
        ([], {"smb": {"source": "//192.0.2.1/a", "username": "a", "password": "b"}}, "csi-driver-smb"),
    ],
)
def test_a_volume_that_would_be_lost_or_never_bind_is_refused(held, volume, complaint):
    with pytest.raises(Refusal) as refused:
        volumes.objects(site_with(*held), "data", Volume(**volume))
    assert complaint in str(refused.value)


@pytest.mark.parametrize(("volume", "size"), [({"size": "20Gi"}, "20Gi"), ({}, "10Gi")])
def test_a_claim_grows_only_when_asked_to(volume, size):
    (wanted,) = volumes.objects(site_with(claim(), storage_class(True)), "data", Volume(**volume))
    assert wanted["spec"]["resources"]["requests"]["storage"] == size


@pytest.mark.parametrize(
    ("machines", "job", "refused"),
    [
        (2, {"nodes": 2}, True),
        (2, {"nodes": 1}, False),
        (2, {"nodes": 2, "hosts": "a"}, False),
        (1, {"nodes": 2}, False),
    ],
)
def test_a_read_write_once_claim_is_refused_across_machines(machines, job, refused):
    run = SimpleNamespace(name="train", job=Job(command="true", **job))
    found = volumes.sharing_problems(site_with(*NODES[:machines]), "data", Volume(accessMode="ReadWriteOnce"), [run])
    assert bool(list(found)) is refused


@pytest.mark.parametrize(
    ("before", "complaint"), [({"uid": "other"}, "is another"), ({"namespace": "old"}, "runs and data are in old")]
)
def test_a_stack_does_not_move_to_another_cluster_or_namespace(before, complaint):
    site = site_with()
    site.survey.identity = {"uid": "one", "server": "https://192.0.2.2"}
    same = {"uid": "one", "server": "https://192.0.2.1", "context": "old", "namespace": "demo-dev"}
    harm.refuse_a_move(site, [{"type": harm.CLUSTER_TYPE, "outputs": same}])
    with pytest.raises(Refusal, match=complaint):
        harm.refuse_a_move(site, [{"type": harm.CLUSTER_TYPE, "outputs": same | before}])


def test_destroy_touches_no_other_cluster_that_has_the_contexts_name(monkeypatch):
    monkeypatch.setattr(Cluster, "identity", lambda _: {"uid": "other", "server": "https://192.0.2.1"})
    stored = {"kubeconfig": "", "context": "default", "uid": "one", "server": "https://192.0.2.1"}
    monkeypatch.setattr(sys, "tracebacklimit", None, raising=False)
    with pytest.raises(hooks.Refused, match="is another"):
        hooks.NamespaceProvider().delete("demo", stored)


def test_a_hook_finds_its_cluster_under_another_name_and_asks_no_stranger(monkeypatch):
    servers = {"default": "https://192.0.2.1", "production": "https://192.0.2.2", "mine": "https://192.0.2.3"}
    config = {
        "clusters": [{"name": name, "cluster": {"server": server}} for name, server in servers.items()],
        "contexts": [{"name": name, "context": {"cluster": name}} for name in servers],
    }
    asked = []
    monkeypatch.setattr(Cluster, "run", lambda *_: json.dumps(config))
    monkeypatch.setattr(Cluster, "identity", lambda self: asked.append(self.context) or {"uid": self.context})
    stored = {"kubeconfig": "/gone", "context": "default", "uid": "mine", "server": servers["mine"]}
    assert (found_again(stored), asked) == (Cluster(None, "mine"), ["default", "mine"])
    with pytest.raises(Refusal, match="is another"):
        found_again(stored | {"uid": "deleted"})


def test_a_kubeconfig_that_the_state_names_and_that_is_gone_is_explained(tmp_path):
    def state(path):
        urn = f"urn:pulumi:dev::demo::{harm.CLUSTER_TYPE}$pulumi:providers:kubernetes::cluster"
        return [{"type": "pulumi:providers:kubernetes", "urn": urn, "inputs": {"kubeconfig": path}}]

    with pytest.raises(Refusal, match="Put an empty file there"):
        harm.refuse_a_lost_kubeconfig(site_with(), state(str(tmp_path / "config")))
    (tmp_path / "config").touch()
    harm.refuse_a_lost_kubeconfig(site_with(), state(str(tmp_path / "config")) + state(""))


def test_a_controller_is_not_removed_from_under_a_running_job():
    site = site_with(operator={})
    site.survey.definitions = {platform.TRAINER.definition: OWNER.tag}
    running = {"mnist": SimpleNamespace(native=SimpleNamespace(kind="TrainJob"), is_damaged=False)}
    (problem,) = harm.to_running_jobs(site, running)
    assert "would take Kubeflow Trainer from mnist" in problem.message


def test_drift_is_a_declared_field_that_differs_and_not_what_the_cluster_adds():
    wanted = named("Thing", "a", spec={"cpu": "0.5", "ports": [{"port": 1}]})
    first = survey.revision(wanted, None)
    additions = {"cpu": "500m", "ports": [{"port": 1, "protocol": "TCP"}], "more": 1}
    live = merge(wanted, {"metadata": {"annotations": {survey.REVISION: first.value}}, "spec": additions})
    assert first.missing and survey.revision(wanted, live) == survey.Revision(first.value, due=False)
    edited = survey.revision(wanted, merge(live, {"spec": {"ports": [{"port": 2}]}}))
    assert edited.changed_field == "spec.ports[0].port" and edited.value != first.value
