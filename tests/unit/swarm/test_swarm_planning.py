"""What an `up` decides about a swarm, from what its hosts say."""

import pytest

from trainup.node.provision import swarm_gpus
from trainup.spec.problems import Refusal
from trainup.targets.swarm import membership, stack_file

OUT, STOPPED = {"state": "inactive"}, {"state": "stopped"}
JOINED = {"swarm": {"request": {"joins": True}}}


def manager(own, *others):
    return {"state": "active", "id": own, "managers": {own: ""}, "nodes": [own, *others]}


def worker(own, of):
    return {"state": "active", "id": own, "managers": {of: ""}}


def keeps_roster(by):
    return JOINED | {"swarm-roster": {"request": {"by": by, "members": {}}}}


def decide(looks, managers=1, **kept):
    return membership.decide(looks, {host: kept.get(host, {}) for host in looks}, managers)


def test_the_first_host_founds_a_swarm():
    plan = decide(dict.fromkeys("abcd", OUT), managers=3)

    assert (plan.manager, plan.entering, plan.anew) == ("a", tuple("abcd"), frozenset())
    assert plan.roles == {"a": "manager", "b": "manager", "c": "manager", "d": "worker"}


def test_a_new_first_host_does_not_take_over():
    plan = decide({"a": OUT, "b": manager("B")}, b=keeps_roster("b"))

    assert (plan.manager, plan.entering, plan.roles) == ("b", ("a",), {"a": "worker", "b": "manager"})


def test_a_swarm_that_was_found_keeps_its_roles():
    plan = decide({"a": worker("A", "B"), "b": manager("B", "A"), "c": OUT}, managers=3)

    assert (plan.manager, plan.ours, plan.roles) == ("b", {"c"}, {})


def test_a_manager_whose_docker_is_stopped_is_not_replaced():
    plan = decide({"a": worker("A", "B"), "b": STOPPED}, a=JOINED, b=keeps_roster("b"))

    assert (plan.manager, plan.entering) == ("b", ())


def test_our_workers_found_a_new_swarm_when_their_only_manager_is_gone():
    plan = decide({"b": worker("B", "A"), "c": worker("C", "A")}, b=JOINED, c=JOINED)

    assert (plan.manager, plan.anew) == ("b", {"b", "c"})


@pytest.mark.parametrize(
    ("looks", "words"),
    [
        ({"a": manager("A"), "b": manager("B")}, "another swarm than a"),
        ({"a": manager("A"), "b": worker("B", "X")}, "another swarm than a"),
        ({"a": OUT, "b": worker("B", "X")}, "whose manager is not listed"),
        ({"a": {"state": "locked"}}, "docker swarm unlock"),
        ({"a": {"state": "pending", "trouble": "no leader"}}, "no leader"),
    ],
)
def test_no_host_is_taken_out_of_somebody_elses_swarm(looks, words):
    with pytest.raises(Refusal, match=words):
        decide(looks)


def test_gpus_are_not_advertised_twice():
    assert membership.daemon(["GPU-aa-1", "GPU-bb-2"], "GPU", ["GPU=GPU-aa"])["node-generic-resources"] == [
        "GPU=GPU-bb-2"
    ]
    [problem] = membership.other_names("a", "GPU", ["NVIDIA-GPU=GPU-aa", "FPGA=x"], [])
    assert "Set it to NVIDIA-GPU" in str(problem)


def test_an_old_engine_matters_on_managers_and_gpu_hosts_only():
    old = {"version": "20.10.24+dfsg1", "toolkit": None}
    looks = {"manager": old | {"nodes": []}, "idle": old, "gpu": {"version": "26.1.5", "toolkit": ["1.18", "Upgrade."]}}

    assert [each.path for each in membership.unfit_for_gpus(looks, ["gpu"])] == [
        "target.hosts.manager",
        "target.hosts.gpu",
    ]


@pytest.mark.parametrize(
    ("version", "config", "refused"),
    [("1.18.1", "", True), ("1.18.1", 'mode = "legacy"', False), ("1.19.0", "", False)],
)
def test_the_toolkit_that_ignores_reservations_is_noticed(tmp_path, monkeypatch, version, config, refused):
    program = tmp_path / "nvidia-container-runtime"
    program.write_text(f"#!/bin/sh\necho NVIDIA Container Runtime version {version}\n")
    program.chmod(0o755)
    (tmp_path / "config.toml").write_text(config)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(swarm_gpus, "PATH", str(tmp_path / "config.toml"))

    if refused:
        with pytest.raises(swarm_gpus.HostError, match=version):
            swarm_gpus.check_toolkit()
    else:
        assert swarm_gpus.check_toolkit() is None


def test_the_users_own_swarm_resource_keeps_its_place():
    text = 'debug = true\nswarm-resource = "MINE" # note\n[cli]\n'

    assert swarm_gpus.with_names(text, ["MINE", "OURS"]) == 'debug = true\nswarm-resource = "MINE,OURS"\n[cli]\n'


def test_names_and_networks_fit():
    assert stack_file.name("v1." + "x" * 60, "0123abcd") == f"trainup-v1-{'x' * 29}-0123abcd"
    assert [stack_file.prefix_length(nodes) for nodes in (1, 13, 14, 256)] == [27, 27, 26, 22]
