"""Settings, and what follows from them before any host is dialled."""

from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from pydantic import SecretStr

from trainup.spec.problems import Refusal
from trainup.targets.preparation import prepare
from trainup.targets.profile import notices

CHECKOUT = Path(__file__).parents[3]
HOSTS = {"gpu10": {"address": "192.0.2.10"}, "gpu2": {"address": "192.0.2.2"}}


def prepared(target=None, volumes=None, job=None, **more):
    jobs = {"train": {"script": "payloads/allreduce.py", **(job or {})}}
    config = {"target": {"kind": "hosts", "hosts": HOSTS, **(target or {})}, "volumes": volumes, "jobs": jobs}
    return prepare("demo", "prod", CHECKOUT, config | more)


def rendered(ready):
    return yaml.safe_load(ready.backend.render(ready.runs))


def example(name):
    config = yaml.safe_load((CHECKOUT / "examples" / f"{name}.yaml").read_text())["config"]
    return prepare("demo", "prod", CHECKOUT, {key.removeprefix("trainup:"): value for key, value in config.items()})


def test_the_cpu_hosts_example():
    document = rendered(example("cpu-hosts"))
    assert document["volumes"] == {"data": {"kind": "samba", "server": "node1", "mount": "/data"}}
    job = document["jobs"]["resnet"]
    assert (job["hosts"], job["output"]) == (["node1", "node2", "node3"], "/data/outputs/demo/prod/resnet/1")
    assert job["request"]["args"][:4] == ["--model", "resnet101", "--data", "/data/mnist"]


def test_the_containers_example():
    job = rendered(example("containers"))["jobs"]["mnist"]
    assert job["container"]["image"].startswith("registry.example.com:2443/pytorch/pytorch:")
    assert (len(job["hosts"]), job["request"]["gpus"], job["container"]["shm"]) == (4, 8, 16 << 30)


def test_a_promoted_run_pulls_its_digest_from_the_mirror():
    ready, digest = example("containers"), "sha256:" + "a" * 64
    document = yaml.safe_load(ready.backend.render({"mnist": replace(ready.runs["mnist"], image_digest=digest)}))
    assert document["jobs"]["mnist"]["container"]["image"] == f"registry.example.com:2443/pytorch/pytorch@{digest}"


def test_hosts_are_in_natural_order_and_inherit_what_they_do_not_set():
    hosts = {**HOSTS, "gpu1": {"address": "192.0.2.1", "user": "bob"}}
    fleet = prepared({"hosts": hosts, "defaults": {"user": "ann"}}).backend.fleet
    users = [(name, host.settings.user) for name, host in fleet.hosts.items()]
    assert users == [("gpu1", "bob"), ("gpu2", "ann"), ("gpu10", "ann")]


def test_outputs_go_to_the_first_volume_that_can_be_written():
    export = {"kind": "nfs", "mount": "/a", "server": "192.0.2.9", "path": "/x", "options": "ro"}
    volumes = {"a": export, "b": {"mount": "/b"}, "c": {"mount": "/c"}}
    assert rendered(prepared(volumes=volumes))["jobs"]["train"]["output"].startswith("/b/")
    assert rendered(prepared({"outputs": "c"}, volumes))["jobs"]["train"]["output"].startswith("/c/")


def test_a_rendering_shows_that_nccl_is_held_to_a_network_that_the_settings_name():
    named = {"hosts": {"gpu2": {"address": "192.0.2.2", "trainingAddress": "192.0.2.102"}}}
    assert rendered(prepared(named))["jobs"]["train"]["request"]["keepsNetwork"] is True
    assert rendered(prepared())["jobs"]["train"]["request"]["keepsNetwork"] is False


def test_a_rendering_holds_no_secret():
    secret = SecretStr("planted")
    logins = {"registry.example.com": {"username": "ann", "password": secret}}
    target = {"runtime": "docker", "defaults": {"password": secret}, "docker": {"logins": logins}}
    ready = prepared(target, {"data": {"mount": "/data", "password": secret}}, {"env": {"TOKEN": secret}})
    assert "planted" not in ready.backend.render(ready.runs)
    assert rendered(ready)["jobs"]["train"]["secretEnv"] == ["TOKEN"]


@pytest.mark.parametrize(
    ("registry", "remedy"),
    [
        ("r.example.com", """--secret --path 'trainup:target.docker.logins["r.example.com"].password'"""),
        ("r.example.com:2443", "`pulumi config set --secret spare`"),
    ],
)
def test_a_login_without_its_password_says_how_to_set_one(registry, remedy):
    with pytest.raises(Refusal, match="password: it is missing") as refused:
        prepared({"runtime": "docker", "docker": {"logins": {registry: {"username": "ann"}}}})
    assert remedy in str(refused.value)


def test_settings_that_a_runtime_has_no_use_for_are_reported():
    job = {"image": "torch", "requirements": "payloads/requirements.txt"}
    for runtime, expected in ("process", ["Not used on hosts: image"]), ("docker", []):
        profile = prepared({"runtime": runtime}, job=job).profile
        assert [each.partition(" (")[0] for each in notices(profile.stack.settings, profile.limits)] == expected


def test_a_job_that_leaves_its_command_to_a_runtime_is_refused():
    with pytest.raises(Refusal, match="nothing to run, since hosts has no Trainer runtimes"):
        prepared({}, job={"script": None, "kubernetes": {"runtime": "owls"}})


def one_host(**settings):
    return {"target": {"hosts": {"a": {"address": "192.0.2.1", **settings}}}}


def volume(**settings):
    return {"volumes": {"data": {"mount": "/data", **settings}}}


@pytest.mark.parametrize(
    ("settings", "path", "words"),
    [
        ({"target": {"hosts": {}}}, "target.hosts", "1 to 256 hosts"),
        (one_host(address="ann@192.0.2.1"), "target.hosts.a.address", "settings of their own"),
        (one_host(address="-oProxyCommand=x"), "target.hosts.a.address", "bare name"),
        (one_host(hostKey="SHA256:abc"), "target.hosts.a.hostKey", "ssh_host_ed25519_key.pub"),
        (one_host(pasword="x"), "target.hosts.a.pasword", "Did you mean password?"),
        (one_host(password="two\nlines"), "target.hosts.a.password", "one line"),
        ({"target": {"docker": {"addressPool": "10.0.0.0/8"}}}, "target.docker", "runtime: docker"),
        ({"target": {"docker": {"addressPool": "10.0.0.0/24"}}}, "target.docker.addressPool", "/22"),
        ({"target": {"runtime": "docker", "defaults": {"python": "/p"}}}, "target", "Python of their image"),
        ({"target": {"runtime": "docker"}, "job": {"image": "Not An Image"}}, "jobs.train.image", "not an image"),
        ({"target": {"outputs": "dta"}, **volume()}, "target.outputs", "Did you mean data?"),
        (volume(mount="/etc/data"), "volumes.data.mount", "belongs to the system"),
        (volume(mount="/data\n[evil]"), "volumes.data.mount", "control characters"),
        (volume(server="gpu3"), "volumes.data.server", "kind: smb"),
        (volume(kind="nfs"), "volumes.data", "Add server and path"),
        (volume(kind="shared", guest=True), "volumes.data", "has no guest"),
        (volume(options="password=x"), "volumes.data.options", "no password"),
        (volume(share="global"), "volumes.data", "cannot serve"),
        (volume(files={"mnist": "nowhere"}), "volumes.data.files.mnist", "does not exist"),
        ({"volumes": {"a": {"mount": "/a"}, "b": {"mount": "/a/b"}}}, "volumes.b.mount", "within the volume a"),
        ({"job": {"hosts": ["gpu3"]}}, "jobs.train.hosts", "Did you mean gpu2?"),
        ({"job": {"hosts": ["gpu2", "gpu2"]}}, "jobs.train.hosts", "twice"),
        ({"job": {"hosts": ["gpu2"], "nodes": 2}}, "jobs.train.hosts", "nodes is 2"),
        ({"job": {"nodes": 3}}, "jobs.train.nodes", "3, but the target has 2 hosts (gpu2, gpu10)"),
    ],
)
def test_mistakes(settings, path, words):
    with pytest.raises(Refusal) as refused:
        prepared(**settings)
    [problem] = refused.value.problems
    assert problem.path.startswith(path)
    assert words in str(problem)
