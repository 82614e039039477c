"""The parts of `trainup doctor` that need no lab. Listeners here are on loopback."""

import json
import socket
from contextlib import closing
from decimal import Decimal

import pytest

from trainup.cli import doctor as command
from trainup.node.provision import links
from trainup.spec.problems import Refusal
from trainup.targets.checks import machine
from trainup.targets.checks.findings import HERE, Place, Report
from trainup.targets.hosts.checks import network
from trainup.targets.hosts.checks.network import Ports
from trainup.targets.kubernetes.checks import capacity

H1 = Place("h1")


@pytest.fixture
def listeners():
    with closing(links.Listeners("the token", 60)) as listening:
        yield listening


def dial(port, token, protocol="tcp"):
    call = {"address": "127.0.0.1", "port": port, "protocol": protocol, "secrets": {"token": token}}
    return links.dial({"calls": [call], "seconds": 0})["results"][0]


def answer_to(port, shown):
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(shown)
        return connection.recv(1)


def test_a_listener_takes_each_credential_once_and_no_other(listeners):
    port, credential = listeners.open("127.0.0.1", "tcp", 0), links.credential("the token")
    assert dial(port, "another token")["failed"] == "small"
    assert [bool(answer_to(port, credential)) for _ in range(2)] == [True, False]
    assert dial(port, "the token")["bitsPerSecond"] > 0
    assert dial(listeners.open("127.0.0.1", "udp", 0), "the token", "udp") == {}
    listeners.close()
    assert dial(port, "the token") == {"failed": "connect", "reason": "connection refused"}


def test_a_listener_that_is_forgotten_ends_by_itself():
    forgotten = links.Listeners("the token", 0.05)
    port = forgotten.open("127.0.0.1", "tcp", 0)
    forgotten._threads[0].join(30)
    assert dial(port, "the token")["failed"] == "connect"


@pytest.mark.parametrize(("count", "each"), [(1, 0), (2, 1), (16, 15), (17, 4), (256, 4)])
def test_pairs_are_sampled_past_16_hosts_and_no_host_is_left_out(count, each):
    hosts = [f"h{number}" for number in range(count)]
    rounds = network.rounds(hosts)
    assert all(sorted(pairs.values()) == sorted(hosts) for pairs in rounds)
    assert len({(a, b) for pairs in rounds for a, b in pairs.items() if a != b}) == count * each


def test_one_slow_host_of_three_stands_out():
    speeds = {"a": {"b": 10**10, "c": 10**8}, "b": {"a": 10**10, "c": 10**8}, "c": {"a": 10**8, "b": None}}
    assert [each.message.split(" at ")[0] for each in network.slow_links(speeds)] == [
        *["It sends to c"] * 2,
        "It sends to a",
    ]


@pytest.mark.parametrize(
    ("offsets", "wrong"),
    [
        ({"a": (0.1, 0), "b": (-30, 0)}, {"b": "warning"}),
        ({"a": (900, 0), "b": (900, 0)}, {HERE: "problem"}),
        ({"a": (900, 0)}, {"a": "problem"}),
        ({"a": (5, 4)}, {}),
    ],
)
def test_the_clock_that_disagrees_with_most_is_wrong(offsets, wrong):
    assert {each.where: each.state for each in machine.clocks(offsets) if each.state != "ok"} == wrong


@pytest.mark.parametrize(
    ("seen", "state"),
    [
        ({}, "ok"),
        ({"cards": 8}, "warning"),
        ({"complaint": ["nvidia-smi fails: No devices were found", "Reboot."], "cards": 1}, "problem"),
        ({"names": ["A"], "cuda": 0}, "ok"),
        ({"names": ["A"], "cuda": 802}, "problem"),
    ],
)
def test_drivers(seen, state):
    nothing = {"cards": 0, "names": [], "driver": "570", "complaint": None, "cuda": None}
    assert list(machine.gpus(H1, nothing | seen))[-1].state == state


@pytest.mark.parametrize(("swarm", "states"), [("active", ["ok"]), ("inactive", ["problem", "problem"])])
def test_a_swarms_ports_are_its_own_only_once_the_host_is_in_it(swarm, states):
    seen = {"portOwners": {"udp/4789": "", "tcp/7946": "dockerd", "tcp/445": "smbd"}, "docker": {"swarm": swarm}}
    assert [each.state for each in Ports(seen, serves_share=True, swarm=True).findings(H1)] == states


def node(name, gpus=8, **spec):
    allocatable = {"cpu": "64", "memory": "512Gi", "pods": "110", "nvidia.com/gpu": str(gpus)}
    status = {"allocatable": allocatable, "conditions": [{"type": "Ready", "status": "True"}]}
    return {"kind": "Node", "metadata": {"name": name, "labels": {"name": name}}, "spec": spec, "status": status}


def pod(gpus, **spec):
    return {"containers": [{"resources": {"limits": {"nvidia.com/gpu": gpus}}}], **spec}


TAINTED = node("b", taints=[{"key": "gpu", "value": "yes", "effect": "NoSchedule"}])


@pytest.mark.parametrize(
    ("wanted", "second", "busy", "state"),
    [
        (pod(8), node("b"), 0, "ok"),
        (pod(8), node("b"), 1, "warning"),
        (pod(5), node("b", 4), 0, "problem"),
        (pod(4), node("b", 0), 0, "ok"),
        (pod(8), node("b", unschedulable=True), 0, "problem"),
        (pod(8, nodeSelector={"name": "a"}), node("b"), 0, "problem"),
        (pod(8), TAINTED, 0, "problem"),
        (pod(8), node("b", taints=[{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]), 0, "warning"),
        (pod(8, tolerations=[{"key": "gpu", "value": "no"}]), TAINTED, 0, "problem"),
        (pod(8, tolerations=[{"key": "gpu", "value": "yes"}]), TAINTED, 0, "ok"),
    ],
)
def test_two_pods_fit_node_by_node(wanted, second, busy, state):
    nodes = [node("a"), second]
    left = capacity.free(nodes, [{"spec": pod(busy, nodeName="a")}])
    assert capacity.of_nodes("train", 2, wanted, nodes, left).state == state


@pytest.mark.parametrize(("most", "used", "states"), [(16, 0, []), (16, 1, ["warning"]), (15, 0, ["problem"])])
def test_a_quota_must_hold_all_pods(most, used, states):
    entry = "requests.nvidia.com/gpu"
    quota = {"metadata": {"name": "q"}, "spec": {"hard": {entry: most}}, "status": {"used": {entry: used}}}
    assert [each.state for each in capacity.of_quotas("train", 2, pod(8), [quota])] == states


def test_an_init_container_counts_only_where_it_asks_for_more():
    first = {"resources": {"requests": {"cpu": "2", "nvidia.com/gpu": "1"}}}
    assert capacity.requests(pod(4, initContainers=[first])) == {"pods": 1, "cpu": Decimal(2), "nvidia.com/gpu": 4}


def test_a_large_fleet_takes_a_line_for_each_host_and_a_hosts_words_stay_text(capsys):
    hosts = [f"h{number}" for number in range(40)]
    findings = [Place(host).ok(check, check) for host in hosts for check in ("ssh", "sudo")]
    findings.append(H1.problem("drivers", "[red]\x1b[2Jfails", "Reboot."))
    bandwidth = {host: {pairs[host]: 10**9 for pairs in network.rounds(hosts)} for host in hosts}
    report = Report(findings, hosts, bandwidth)
    command.show_tables(report)
    printed = capsys.readouterr().out
    assert "[red][2Jfails" in printed and "h1 1.00, h13 1.00, h20 1.00, h39 1.00" in printed
    assert len(printed.splitlines()) < 90 and printed.endswith("1 problem.\n")
    data = json.loads(json.dumps(command.as_data(report)))
    assert (data["state"], data["hosts"]["h1"], data["hosts"]["h2"]) == ("problem", "problem", "ok")


@pytest.mark.parametrize(
    ("project", "stack", "expected"),
    [
        ("", "config:\n  trainup:target: {kind: local}\n" * 2, "Pulumi.dev.yaml has config twice, on lines 1 and 3."),
        ("config:\n  x: &x [*x, {a: 1,\n    a: 2}]\n", "", "Pulumi.yaml has a twice, on lines 3 and 4."),
    ],
)
def test_a_repeated_key_is_refused_as_pulumi_would(tmp_path, monkeypatch, project, stack, expected):
    (tmp_path / "Pulumi.yaml").write_text(f"name: demo\n{project}")
    (tmp_path / "Pulumi.dev.yaml").write_text(stack)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(Refusal) as refused:
        command.show("dev", as_json=False, measure=False)
    assert [problem.message for problem in refused.value.problems] == [expected]
