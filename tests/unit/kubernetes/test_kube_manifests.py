import hashlib
import io
import tarfile
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from trainup.spec.problems import Refusal
from trainup.targets.kubernetes.upstream.manifests import FOLDER_VARIABLE, ManifestStore, cache_folder, folder_digest
from trainup.targets.kubernetes.upstream.releases import Manifest, Source

CONTENT = b"apiVersion: v1\nkind: Namespace\nmetadata: {name: a}\n"
MANIFEST = Manifest("a.yaml", Source("org/a", "a.yaml", "c0ffee", hashlib.sha256(CONTENT).hexdigest()), "/a:v1")


@pytest.fixture
def proxy(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv(FOLDER_VARIABLE, raising=False)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(server.content)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.content = [], CONTENT
        server.store = lambda: ManifestStore(proxy=f"http://127.0.0.1:{server.server_port}/")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_a_manifest_comes_through_the_proxy_once_and_again_if_its_copy_is_damaged(proxy):
    assert proxy.store().objects(MANIFEST) == proxy.store().objects(MANIFEST) != []
    assert proxy.asked == ["/https://raw.githubusercontent.com/org/a/c0ffee/a.yaml"]
    (cache_folder() / "a.yaml").write_bytes(CONTENT[:20])
    assert proxy.store().objects(MANIFEST)[0]["kind"] == "Namespace" and len(proxy.asked) == 2


def test_what_a_proxy_has_altered_is_neither_used_nor_cached(proxy):
    proxy.content += b"# more\n"
    with pytest.raises(Refusal, match="is not what org/a published"):
        proxy.store().objects(MANIFEST)
    assert not cache_folder().exists()


def test_an_archive_with_one_file_too_many_is_refused(proxy):
    files = {"manifests/a.yaml": CONTENT}
    source = replace(MANIFEST.source, path="manifests", sha256=folder_digest(files))
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, content in {**files, "manifests/b.yaml": b""}.items():
            member = tarfile.TarInfo(f"a-c0ffee/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    proxy.content = packed.getvalue()
    with pytest.raises(Refusal, match="is not what org/a published"):
        proxy.store().objects(replace(MANIFEST, source=source, overlay="manifests"))


@pytest.mark.parametrize(
    ("text", "complaint"), [("a: [", "is not YAML"), ("<html>", "not a Kubernetes object"), (CONTENT.decode(), "a:v1")]
)
def test_a_wrong_file_in_the_folder_is_refused(tmp_path, text, complaint):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(Refusal, match=complaint):
        ManifestStore(tmp_path).objects(MANIFEST)


def test_a_folder_from_the_environment_is_said_to_come_from_there(tmp_path, monkeypatch):
    monkeypatch.setenv("TRAINUP_MANIFESTS", str(tmp_path))
    with pytest.raises(Refusal, match="TRAINUP_MANIFESTS names this folder"):
        ManifestStore().objects(MANIFEST)
    with pytest.raises(Refusal, match=r"has run\.$"):
        ManifestStore(tmp_path / "from-the-settings").objects(MANIFEST)
