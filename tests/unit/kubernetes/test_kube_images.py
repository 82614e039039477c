"""Which images a stack needs, and the digests in a new run's pods."""

from dataclasses import replace

import pytest
from kube_fixtures import named, surveyed, write_manifests

from trainup.spec.problems import Refusal
from trainup.targets.kubernetes.objects import containers
from trainup.targets.kubernetes.plan import jobs
from trainup.targets.kubernetes.plan.blueprint import Blueprint
from trainup.targets.kubernetes.plan.images import ClusterImages, is_pinned_in
from trainup.targets.preparation import prepare

DIGEST = "sha256:" + "a" * 64
IMAGE, SIDECAR = "example.com/team/torch:1", "example.com/library/redis:latest"


@pytest.fixture
def prepared(tmp_path):
    write_manifests(tmp_path)

    def build(controller, mirrored=True, pull_secrets=(), patch=None, **container):
        own = {"name": "node" if controller == "trainer" else "pytorch", **container}
        settings = {"controller": controller, "podPatch": {"containers": [own, {"name": "cache", "image": "redis"}]}}
        settings["patch"] = patch or {}
        config = {
            "target": {"kind": "kubernetes", "manifests": {"folder": "."}, "trainer": {}, "operator": {}}
            | {"pullSecrets": list(pull_secrets)},
            "jobs": {"a": {"command": "true", "nodes": 2, "image": "team/torch:1", "kubernetes": settings}},
            "mirrors": {"*": "example.com"} if mirrored else {},
        }
        return prepare("demo", "dev", tmp_path, config)

    return build


def images_of(ready, *cached):
    node = named("Node", "a", status={"images": [{"names": names} for names in cached]})
    site = ready.backend.site.without_mirrors(offline=True)
    vars(site).update(mirrors=ready.backend.site.mirrors)
    submission = jobs.submission(Blueprint(site, {}), ready.runs["a"], 1)
    images = ClusterImages(Blueprint(surveyed(site, node), {}))
    return images, submission, lambda pins: images.pin(submission, replace(ready.runs["a"], pins=pins))


def test_the_list_has_every_rendered_image_and_the_hidden_ones(prepared):
    ready = prepared("trainer")
    needs = {need.source: need for need in ready.profile.images(ready.runs)}
    assert set(needs) == {
        *("docker.io/team/torch:1", "docker.io/library/redis:latest", "docker.io/library/busybox:1.37"),
        *("docker.io/library/busybox:latest", "registry.k8s.io/jobset/jobset:v0.10.1"),
        "ghcr.io/kubeflow/trainer/trainer-controller-manager:v2.1.0",
        *("docker.io/pytorch/pytorch:2.7.1", "ghcr.io/kubeflow/trainer/torchtune-trainer:v2.1.0"),
        *("docker.io/kubeflow/training-operator:v1-9e52eb7", "docker.io/library/alpine:3.10"),
        "docker.io/kubeflow/kubectl-delivery:latest",
    }
    assert [need.pulled for need in needs.values() if need.jobs] == [IMAGE, SIDECAR]


@pytest.mark.parametrize("controller", ["trainer", "operator"])
def test_every_container_of_a_run_is_pinned_once(prepared, controller):
    _, plain, pin = images_of(prepared(controller), [IMAGE, "example.com/team/torch@sha256:" + "b" * 64])

    pinned, warnings = pin({IMAGE: DIGEST, SIDECAR: DIGEST})

    found = {each["image"] for each in containers([pinned.record.workload, *pinned.support])}
    assert (found, warnings) == ({f"{IMAGE}@{DIGEST}", f"example.com/library/redis@{DIGEST}"}, [])
    assert [is_pinned_in(each.record.workload, ["example.com"]) for each in (plain, pinned)] == [False, True]


def test_an_image_from_a_train_jobs_patch_is_mirrored_and_pinned(prepared):
    ready = prepared("trainer", patch={"spec": {"trainer": {"image": "quay.io/team/other:1"}}})
    wanted = [need.pulled for need in ready.profile.images(ready.runs) if need.jobs]

    pinned, _ = images_of(ready)[2](dict.fromkeys(wanted, DIGEST))

    assert pinned.record.workload["spec"]["trainer"]["image"] == f"example.com/team/other:1@{DIGEST}"


@pytest.mark.parametrize(("cached", "container"), [([[IMAGE]], {}), ([], {"imagePullPolicy": "Never"})])
def test_an_image_that_was_loaded_by_hand_keeps_its_tag(prepared, cached, container):
    images, plain, pin = images_of(prepared("trainer", **container), *cached)

    pinned, [warning] = pin({IMAGE: DIGEST})

    assert "not pinned" in warning.message and pinned == plain
    assert images.may_have(IMAGE) is bool(cached)


def test_the_short_names_of_dockers_nodes_are_understood(prepared):
    images, _, pin = images_of(prepared("operator", mirrored=False), ["team/torch:1"], ["<none>:<none>"])

    assert images.may_have("docker.io/team/torch:1")
    assert len(pin({"docker.io/team/torch:1": DIGEST})[1]) == 1


def test_a_patch_with_a_bad_name_is_refused(prepared):
    ready = prepared("operator", mirrored=False, image="Redis:7")
    with pytest.raises(Refusal, match="Redis:7"):
        ready.profile.images(ready.runs)


@pytest.mark.parametrize("secrets", [[], ["mine"]])
def test_pods_with_pull_secrets_may_see_more_than_this_machine(prepared, secrets):
    ready = prepared("operator", pull_secrets=secrets)

    assert images_of(ready)[0].has_logins_of_its_own(ready.runs["a"]) is bool(secrets)
