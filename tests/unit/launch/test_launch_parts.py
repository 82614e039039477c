"""The launcher's pieces that need no run."""

import os
import socket
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support import until
from trainup.node import protocol
from trainup.node.launch import validation
from trainup.node.launch.context import NodeContext
from trainup.node.launch.group import causes, network
from trainup.node.launch.group.wire import Link
from trainup.node.launch.output import logs, writer
from trainup.node.launch.output.writer import Masker
from trainup.node.launch.remote import launchers, ssh
from trainup.node.launch.workers import environment, processes
from trainup.node.launch.workers.worker_group import WorkerGroup
from trainup.node.store import Execution


@pytest.mark.parametrize("cut", range(1, 19))
def test_a_secret_is_masked_wherever_an_unfinished_line_is_cut(tmp_path, monkeypatch, cut):
    monkeypatch.setattr(writer, "_UNFINISHED_FOR", -1)
    stream = writer.Stream(writer.Log(tmp_path / "log", Masker(["abcabd", "bdxy"]), echo=False))
    text = b"1 abcabd abc bdxy 2"
    for piece in (text[:cut], text[cut:]):
        os.write(stream.writer, piece)
        stream.pump()
    stream.close()

    assert (tmp_path / "log").read_text().strip() == "1 [secret] abc [secret] 2"


def test_logs_are_read_in_pieces_that_split_no_character(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "PIECE", 7)
    text = "一二三四五\nb\nc\n"
    (tmp_path / "log").write_text(text)
    pieces = [logs.read(tmp_path / "log", None, None)]
    while pieces[-1]["more"]:
        pieces.append(logs.read(tmp_path / "log", pieces[-1]["offset"], 1))

    assert "".join(piece["text"] for piece in pieces) == text


@pytest.mark.parametrize("tail", [0, 1, 20_000, 30_000, 40_000])
def test_the_tail_counts_lines(tmp_path, tail):
    lines = [f"line {number}\n" for number in range(30_000)]
    (tmp_path / "log").write_text("".join(lines))

    assert logs.read(tmp_path / "log", None, tail)["text"] == "".join(lines[-tail:] if tail else [])


@pytest.mark.parametrize(
    ("error", "weight"),
    [
        ("RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [192.0.2.1]:5030", causes.ECHO),
        ("RuntimeError: [pair.cc:525] Read error [192.0.2.1]:41: Connection reset by peer", causes.ECHO),
        ("[Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=1)", causes.ECHO),
        ("ConnectionResetError: [Errno 104] Connection reset by peer", causes.ORIGINAL),
        ("torch.OutOfMemoryError: CUDA out of memory.", causes.ORIGINAL),
    ],
)
def test_echoes_are_told_from_causes(error, weight):
    assert causes.failure("Rank 0", [causes.TRACEBACK, '  File "a.py"', error], 0, 1)["weight"] == weight


def test_a_traceback_keeps_its_chain_and_drops_what_was_handled_earlier():
    chain = [
        causes.TRACEBACK,
        "KeyError",
        "",
        "During handling of the above exception:",
        "",
        causes.TRACEBACK,
        "OSError",
    ]

    assert causes.last_traceback([causes.TRACEBACK, "TimeoutError", "step 2", *chain]) == chain


def test_a_message_counts_once_and_only_on_its_own_connection():
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as dialled:
        node, leader = Link(dialled, "token", "node", 0), Link(server.accept()[0], "token", "leader", 0)
        until(lambda: node.receive(0) or node.tell({"n": 1}, 0) or b'{"n": 1}' in _peek(leader))
        line = _peek(leader).splitlines(keepends=True)[-1]
        assert leader.receive(0) == [{"n": 1}]

        dialled.send(line)

        until(lambda: _peek(leader))
        assert (leader.receive(0), leader.problem) == ([], "it belongs to another run")
        leader.close()


def _peek(link):
    try:
        return link.socket.recv(4096, socket.MSG_PEEK)
    except BlockingIOError:
        return b""


def test_ports_are_not_among_those_of_outgoing_connections():
    limits = Path("/proc/sys/net/ipv4/ip_local_port_range")
    low, high = map(int, limits.read_text().split()) if limits.exists() else (49152, 65535)

    assert not any(low <= port <= high for _ in range(20) for port in network.launcher_ports())


def test_open_mpi_gets_the_network_that_holds_all_nodes():
    peers = [{"address": "192.0.2.11"}, {"address": "192.0.2.70"}]

    assert launchers.variables(peers, "eth1")["OMPI_MCA_btl_tcp_if_include"] == "192.0.2.0/25"


@pytest.mark.skipif(bool(ssh.lacking(os.defpath)), reason="needs OpenSSH")
@pytest.mark.parametrize("is_writable", [True, False])
def test_ssh_knows_the_other_nodes_whether_or_not_the_containers_home_can_be_written(tmp_path, is_writable):
    home = tmp_path / "home"
    if not is_writable:
        home.touch()  # which stops root too
    client = ssh.Ssh(tmp_path, os.defpath, "node 0")
    client.account = SimpleNamespace(pw_dir=home)
    peer = {"address": "127.0.0.1", "names": ["alpha"], "port": 2222, "user": "me", "key": client.public_key}

    client.set_up_client([peer], tmp_path / "bin", in_home=True)

    assert "\nport 2222\n" in subprocess.check_output([tmp_path / "bin/ssh", "-G", "node-0"], text=True)
    assert (home / ".ssh/config").exists() == is_writable


def test_an_attempt_that_ends_at_once_has_none_of_the_previous_ones_failures(tmp_path):
    request = {"job": "train", "command": ["./main"], "cwd": str(tmp_path)}
    context = NodeContext(validation.completed(protocol.LaunchRequest(**request)), Execution(tmp_path))
    workers = WorkerGroup(context, 0, writer.Log(tmp_path / "log", Masker([]), echo=False), None)

    def failures_of(attempt):
        workers.start({"attempt": attempt, "port": 0, "peers": [], "sharesInfiniband": False}, "127.0.0.1", "127.0.0.1")
        workers.kill()
        return workers.failures

    assert "cannot start ./main" in failures_of(1)[0]["text"]
    (tmp_path / "main").write_text("#!/bin/sh\n")
    (tmp_path / "main").chmod(0o755)
    assert failures_of(2) == []


def test_processes_are_found_without_proc_as_on_macos(monkeypatch):
    monkeypatch.setattr(processes, "HAS_PROC", False)
    tag = os.urandom(8).hex()
    with subprocess.Popen(["/bin/cat"], stdin=subprocess.PIPE, env={environment.TAG: f"{tag}/1/"}) as cat:
        assert until(lambda: processes.find(tag)) == {cat.pid}
        assert processes.find(f"{tag}/10/") == set()
        assert processes.kill_all(tag) == set()
        assert cat.wait() == -9
