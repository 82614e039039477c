"""How requests get to a cluster through the real kubectl, seen by a server that has a path in its address."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support import project_in
from trainup.targets.kubernetes.cluster import Cluster
from trainup.targets.kubernetes.kubectl import ForbiddenError

from .. import kube
from . import node, users

PREFIX = "/k8s/clusters/c-1"
PODS = f"{PREFIX}/api/v1/namespaces/a/pods"
REASONS = {403: "Forbidden", 404: "NotFound"}


def kubeconfig(path, server):
    context = {"name": "lab", "context": {"cluster": "lab"}}
    clusters = [{"name": "lab", "cluster": {"server": server}}]
    path.write_text(json.dumps({"current-context": "lab", "contexts": [context], "clusters": clusters}))
    return str(path)


class Gateway(BaseHTTPRequestHandler):
    def answer(self):
        path = self.path.partition("?")[0]
        self.server.asked.append((self.command, path))
        code = {f"{PODS}/there": 200, f"{PODS}/theirs": 403}.get(path, 404)
        failure = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "reason": REASONS.get(code)}
        self.send_response(code)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"kind": "Pod"} if code == 200 else failure | {"message": "no"}).encode())

    do_GET = do_DELETE = do_PATCH = answer


@pytest.fixture
def gateway(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(node.install()), prepend=os.pathsep)
    monkeypatch.setenv("HOME", str(tmp_path))
    with ThreadingHTTPServer(("127.0.0.1", 0), Gateway) as server:
        server.asked = []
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
