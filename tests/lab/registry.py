"""A real image registry, stocked by linking cached layers into its storage: no time to push."""

import gzip
import hashlib
import json
import os
import platform
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tests.support import until

from . import packages
from .cache import cached
from .sandbox import Sandbox

_MEDIA = "application/vnd.docker"
_BARE_SYSTEM = "bin", "etc", "root", "tmp"
_C_LIBRARY = ["c.so.6", "m.so.6", "dl.so.2", "rt.so.1", "util.so.1", "pthread.so.0", "resolv.so.2"]
_UNUSED_BY_PYTHON = "include", "conda-meta", "*.a", "share/doc", "share/man", "share/terminfo"


@dataclass(frozen=True)
class Layer:
    blob: Path
    digest: str
    diff_id: str


def _digest(path: Path) -> str:
    with open(path, "rb") as file:
        return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()


def layer(name: str, write_tar: Callable[[Path], object], recipe: str = "") -> Layer:
    """A cached layer. `write_tar(path)` writes its plain tar, and may use that folder freely."""

    def build(folder):
        (folder / "work").mkdir(parents=True)
        tar, blob = folder / "work" / "layer.tar", folder / "layer.tar.gz"
        write_tar(tar)
        # Stored, not compressed: the lab's network is fast and its CPUs are few.
        with open(tar, "rb") as plain, gzip.GzipFile(blob, "wb", 0, mtime=0) as packed:
            shutil.copyfileobj(plain, packed, 1 << 20)
        (folder / "digests").write_text(f"{_digest(blob)} {_digest(tar)}")
        shutil.rmtree(folder / "work")

    folder = cached(f"layers/{name}", build, recipe)
    return Layer(folder / "layer.tar.gz", *(folder / "digests").read_text().split())


def busybox_layer() -> Layer:
    """A shell, the usual small tools and the C library."""

    def write(tar):
        packages.apt("busybox-static")
        root = tar.with_name("root")
        for folder in _BARE_SYSTEM:
            (root / folder).mkdir(parents=True)
        (root / "tmp").chmod(0o1777)
        (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
        (root / "etc/nsswitch.conf").write_text("hosts: files dns\n")
        shutil.copy(shutil.which("busybox"), root / "bin/busybox")
        for tool in set(packages.run(["busybox", "--list"]).split()) - {"busybox"}:
            (root / "bin" / tool).symlink_to("busybox")
        (root / "usr/bin").mkdir(parents=True)
        (root / "usr/bin/env").symlink_to("/bin/busybox")
        libraries = [f"/lib/{platform.machine()}-linux-gnu/lib{name}" for name in _C_LIBRARY]
        loaders = [*Path("/lib64").glob("ld-linux*"), *Path("/lib").glob("ld-linux-aarch64*")]
        packages.run(["cp", "-L", "--parents", "-t", root, *loaders, *libraries])
        packages.run(["tar", "-C", root, "-cf", tar, "."])

    return layer("busybox", write, "1")


def torch_layer() -> Layer:
    prefix = packages.torch_env()

    def write(tar):
        skipped = [f"--exclude={pattern}" for pattern in _UNUSED_BY_PYTHON]
        packages.run(["tar", "-C", "/", *skipped, "-cf", tar, prefix.relative_to("/")])

    return layer("torch", write, f"{prefix} {(prefix / 'conda-meta').stat().st_mtime_ns}")


class Registry:
    """Serves plain HTTP at `address` (IP:PORT) in the sandbox. `settings` extend its config."""

    def __init__(self, sandbox: Sandbox, address: str, **settings):
        packages.apt("docker-registry")
        self.address = address
        host, port = address.split(":")
        folder = sandbox.folder / f"registry-{port}"
        self._storage = folder / "docker/registry/v2"
        self._storage.mkdir(parents=True)
        config = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(folder)}},
            "http": {"addr": address},
            **settings,
        }
        (folder / "config.yml").write_text(json.dumps(config))
        self._sandbox, self._folder = sandbox, folder
        self._listening = ["ss", "-Hltnp", f"src {host} and sport = {port}"]
        self.start()

    def start(self) -> None:
        self._sandbox.spawn(self._folder.name, ["docker-registry", "serve", self._folder / "config.yml"])
        until(lambda: self._sandbox.run(self._listening), 60, what="the registry")

    def stop(self) -> None:
        """Its images stay, and `start` serves them again."""
        [pid] = re.findall(r"pid=(\d+)", self._sandbox.run(self._listening))
        self._sandbox.run(["sh", "-c", 'kill "$0"', pid])
        until(lambda: not self._sandbox.run(self._listening), 60, what="the registry to end")

    def tags(self) -> dict[str, str]:
        """The digest of each path:tag, read from the storage."""
        top = self._storage / "repositories"
        links = top.glob("**/_manifests/tags/*/current/link")
        return {f"{link.parents[4].relative_to(top)}:{link.parents[1].name}": link.read_text() for link in links}

    def manifests(self, path: str) -> set[str]:
        """The digests of all that a repository holds, tagged or not."""
        revisions = self._storage / "repositories" / path / "_manifests/revisions"
        return {link.read_text() for link in revisions.glob("*/*/link")}

    def requests(self, method: str) -> int:
        """How many of that HTTP method it has answered."""
        return (self._sandbox.folder / "log" / f"{self._folder.name}.log").read_text().count(f'] "{method} /v2/')

    def add_for_platforms(self, name: str, layers: list[Layer], **config) -> str:
        """Serve an index of the image for amd64 and arm64, and return the index's digest."""
        path, tag = name.rsplit(":", 1)
        entries = [
            self._entry("distribution.manifest.v2+json", self.add(f"{name}-{cpu}", layers, cpu, **config))
            | {"platform": {"architecture": cpu, "os": "linux"}}
            for cpu in ("amd64", "arm64")
        ]
        kind = f"{_MEDIA}.distribution.manifest.list.v2+json"
        return self._tag(path, tag, {"schemaVersion": 2, "mediaType": kind, "manifests": entries})

    def add(self, name: str, layers: list[Layer], cpu: str | None = None, **config) -> str:
        """Serve an image as `name` (path:tag) and return its digest.

        `config` is the image's own: Env, Cmd, Entrypoint, User and so on.
        """
        path, tag = name.rsplit(":", 1)
        repository = self._storage / "repositories" / path
        description = {
            "architecture": cpu or {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
            "os": "linux",
            "config": config,
            "rootfs": {"type": "layers", "diff_ids": [each.diff_id for each in layers]},
        }
        for each in layers:
            if not (blob := self._blob(each.digest)).exists():
                os.link(each.blob, blob)
        manifest = {
            "schemaVersion": 2,
            "mediaType": f"{_MEDIA}.distribution.manifest.v2+json",
            "config": self._entry("container.image.v1+json", self._store(description)),
            "layers": [self._entry("image.rootfs.diff.tar.gzip", each.digest) for each in layers],
        }
        for entry in [manifest["config"], *manifest["layers"]]:
            _link(repository / "_layers" / entry["digest"].replace(":", "/"), entry["digest"])
        return self._tag(path, tag, manifest)

    def _tag(self, path, tag, manifest):
        repository, digest = self._storage / "repositories" / path, self._store(manifest)
        _link(repository / "_manifests/revisions" / digest.replace(":", "/"), digest)
        _link(repository / "_manifests/tags" / tag / "current", digest)
        return digest

    def add_torch(self, name: str = "pytorch/pytorch:lab", **config) -> str:
        """Serve the lab's torch image and return its digest."""
        defaults = {"Env": [f"PATH={packages.torch_env()}/bin:/bin"], "Cmd": ["python"]}
        return self.add(name, [busybox_layer(), torch_layer()], **{**defaults, **config})

    def _blob(self, digest):
        hexadecimal = digest.removeprefix("sha256:")
        folder = self._storage / "blobs/sha256" / hexadecimal[:2] / hexadecimal
        folder.mkdir(parents=True, exist_ok=True)
        return folder / "data"

    def _store(self, document):
        data = json.dumps(document).encode()
        digest = "sha256:" + hashlib.sha256(data).hexdigest()
        self._blob(digest).write_bytes(data)
        return digest

    def _entry(self, kind, digest):
        size = self._blob(digest).stat().st_size
        return {"mediaType": f"{_MEDIA}.{kind}", "digest": digest, "size": size}


class PrivateRegistry(Registry):
    """Serves TLS from an authority of its own, whose certificate is the file `ca`, and asks for a login."""

    username = "mirror"
    password = "Planted: 7 'of' $diamonds"

    def __init__(self, sandbox: Sandbox, address: str):
        packages.apt("apache2-utils")
        host, port = address.split(":")
        folder = sandbox.folder / f"registry-{port}-keys"
        self.ca, tls = _certificates(folder, f"IP:{host}")
        packages.run(["htpasswd", "-ciB", "-C", "4", folder / "htpasswd", self.username], input=self.password)
        login = {"htpasswd": {"realm": "lab", "path": str(folder / "htpasswd")}}
        super().__init__(sandbox, address, http={"addr": address, "tls": tls}, auth=login)


class Internet(Registry):
    """Answers to the public registries' names on the sandbox's loopback. A program trusts it by `env`."""

    NAMES = "index.docker.io", "ghcr.io", "registry.k8s.io"

    def __init__(self, sandbox: Sandbox):
        folder, address = sandbox.folder / "internet", "127.0.0.1:443"
        ca, tls = _certificates(folder, ",".join(f"DNS:{name}" for name in self.NAMES))
        self.env = {"SSL_CERT_FILE": str(ca)}
        (folder / "hosts").write_text(f"{sandbox.run(['cat', '/etc/hosts'])}\n127.0.0.1 {' '.join(self.NAMES)}\n")
        sandbox.run(["mount", "--bind", folder / "hosts", "/etc/hosts"])
        super().__init__(sandbox, address, http={"addr": address, "tls": tls})


def _certificates(folder: Path, names: str) -> tuple[Path, dict]:
    """A new authority's certificate, and a registry's `tls` settings with one that it has signed."""
    packages.apt("openssl")
    folder.mkdir()
    request = ["openssl", "req", "-x509", "-days", "7", "-nodes", "-newkey", "ec"]
    request += ["-pkeyopt", "ec_paramgen_curve:prime256v1"]
    packages.run([*request, "-subj", f"/CN={folder.name}", "-keyout", "ca.key", "-out", "ca.crt"], cwd=folder)
    signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-subj", "/CN=registry", "-keyout", "tls.key", "-out", "tls.crt"]
    extensions = ["-addext", f"subjectAltName={names}", "-addext", "basicConstraints=critical,CA:FALSE"]
    packages.run([*request, *signed, *extensions], cwd=folder)
    return folder / "ca.crt", {"certificate": str(folder / "tls.crt"), "key": str(folder / "tls.key")}


def _link(folder, digest):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "link").write_text(digest)
