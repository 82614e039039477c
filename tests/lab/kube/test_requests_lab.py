"""How requests get to a cluster through the real kubectl, seen by a server that has a path in its address."""

import json
import os
import signal
import socket
import stat
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support import descendants, project_in, until
from tests.support.jobs import is_alive
from trainup.targets.kubernetes import proxy
from trainup.targets.kubernetes.cluster import Cluster
from trainup.targets.kubernetes.kubectl import ForbiddenError, KubectlError, UnreachableError

from .. import kube
from . import node, users

PREFIX = "/k8s/clusters/c-1"
PODS = f"{PREFIX}/api/v1/namespaces/a/pods"
REASONS = {401: "Unauthorized", 403: "Forbidden", 404: "NotFound", 429: "TooManyRequests"}


def kubeconfig(path, server, **user):
    context = {"name": "lab", "context": {"cluster": "lab", "user": "me"}}
    clusters = [{"name": "lab", "cluster": {"server": server}}]
    logins = [{"name": "me", "user": user}]
    path.write_text(
        json.dumps({"current-context": "lab", "contexts": [context], "clusters": clusters, "users": logins})
    )
    return str(path)


class Gateway(BaseHTTPRequestHandler):
    def answer(self):
        path = self.path.partition("?")[0]
        self.server.asked.append((self.command, path))
        code = {f"{PODS}/there": 200, f"{PODS}/theirs": 403}.get(path, 404)
        code = self.server.first.pop(0) if self.server.first else code
        failure = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "reason": REASONS.get(code)}
        self.send_response(code)
        self.send_header("Content-Type", "application/json")
        if code == 429:
            self.send_header("Retry-After", "0")
        self.end_headers()
        self.wfile.write(json.dumps({"kind": "Pod"} if code == 200 else failure | {"message": "no"}).encode())

    do_GET = do_DELETE = do_PATCH = answer


@pytest.fixture
def gateway(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(node.install()), prepend=os.pathsep)
    monkeypatch.setenv("HOME", str(tmp_path))
    with ThreadingHTTPServer(("127.0.0.1", 0), Gateway) as server:
        server.asked, server.first = [], []
        server.kubeconfig = kubeconfig(tmp_path / "config", f"http://127.0.0.1:{server.server_port}{PREFIX}")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_requests_keep_the_servers_path(gateway):
    cluster = Cluster(gateway.kubeconfig)

    assert cluster.get("Pod", "there", "a") == {"kind": "Pod"}
    assert cluster.get("Pod", "gone", "a") is None
    cluster.delete("Pod", "gone", "a")

    assert gateway.asked == [("GET", f"{PODS}/there"), ("GET", f"{PODS}/gone"), ("DELETE", f"{PODS}/gone")]
    with pytest.raises(ForbiddenError, match="administrator"):
        cluster.get("Pod", "theirs", "a")


def test_a_busy_server_is_asked_again_and_an_old_login_is_renewed_once(gateway):
    cluster = Cluster(gateway.kubeconfig)
    for first in ([429, 429], [401]):
        gateway.first = first
        assert cluster.get("Pod", "there", "a") == {"kind": "Pod"} and not first
    gateway.first = [401, 401]
    with pytest.raises(KubectlError, match="must be logged in"):
        cluster.get("Pod", "there", "a")


def test_a_refusal_after_a_while_is_tried_again_with_a_new_kubectl(gateway, monkeypatch):
    cluster = Cluster(gateway.kubeconfig)
    cluster.read("/version")
    gateway.first = [403]
    with pytest.raises(ForbiddenError):
        cluster.read("/version")
    monkeypatch.setattr(proxy, "_LOGIN_SECONDS", 0)
    gateway.first, earlier = [403, 200], cluster.api._process
    assert cluster.read("/version") == {"kind": "Pod"} and cluster.api._process is not earlier


def test_a_login_that_waits_for_the_user_is_quoted_and_ended(gateway, tmp_path):
    words = ["-c", 'echo Please visit example.com >&2; echo $$ > "$0"; exec sleep 100', str(noted := tmp_path / "pid")]
    login = {"apiVersion": "client.authentication.k8s.io/v1beta1", "command": "sh", "args": words}
    cluster = Cluster(kubeconfig(tmp_path / "other", f"https://127.0.0.1:{gateway.server_port}", exec=login))
    with pytest.raises(UnreachableError, match="Please visit"):
        cluster.api.request("GET", "/version", seconds=3)
    until(lambda: not is_alive(int(noted.read_text())), 30)


def test_a_server_that_is_off_or_silent_is_unreachable(gateway, tmp_path):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        cluster = Cluster(kubeconfig(tmp_path / "other", f"http://127.0.0.1:{server.getsockname()[1]}"))
        with pytest.raises(UnreachableError, match="connection refused"):
            cluster.read("/version")
        server.listen()
        with pytest.raises(UnreachableError, match="has not answered"):
            cluster.api.request("GET", "/version", seconds=0.2)


def test_the_proxy_is_private_and_ends_with_a_killed_trainup_even_behind_a_wrapper(gateway, tmp_path, monkeypatch):
    (wrapper := tmp_path / "kubectl").write_text(f'#!/bin/sh\n{node.install()}/kubectl "$@"\nexit $?\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    program = (
        "import sys; from trainup.targets.kubernetes.cluster import Cluster; lab = Cluster(sys.argv[1]); "
        "lab.read('/version'); print(lab.api._process._socket, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen([sys.executable, "-c", program, gateway.kubeconfig], **pipes) as process:
        folder, family = os.path.dirname(process.stdout.readline()), descendants(process.pid)
        assert stat.S_IMODE(os.stat(folder).st_mode) == 0o700 and len(family) == 3
        os.killpg(process.pid, signal.SIGKILL)
        until(lambda: not any(map(is_alive, family)) and not os.path.exists(folder), 30)


@pytest.mark.extended
def test_a_stack_lives_behind_a_gateway(tmp_path):
    with kube.start("operator") as lab:
        before = users.inventory(lab.node)
        serve = ["kubectl", "proxy", "--port=8001", f"--api-prefix={PREFIX}/", "--disable-filter"]
        lab.sandbox.spawn("gateway", serve, env=lab.environment())
        target = lab.config["trainup:target"] | {
            "kubeconfig": kubeconfig(tmp_path / "config", f"http://127.0.0.1:8001{PREFIX}")
        }
        jobs = {"hello": {"command": "echo hello", "nodes": 2, "image": lab.image, "wait": "finished"}}
        with project_in(lab, tmp_path, jobs=jobs, target=target) as project:
            project.up()
            assert project.status("hello")["state"] == "succeeded" and "hello" in project.trainup("logs", "hello")
            project.assert_settled()
            project.destroy()
        users.assert_only_data_is_left(lab.node, before, "demo-dev")
